"""Point Zones: ZoneEnv's layout, with the Point robot of Safety-Gymnasium in closed form.

It follows DeepLTL's Zones (github.com/mathiasj33/deep-ltl), without the accelerometer.
"""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.arrays import Array
from dfarl.worlds.protocol import require_unbatched
from dfarl.worlds.robots import (
    TURN_RATE,
    clip_control,
    compute_lidar,
    get_heading,
    rotate_to_robot,
    wrap_angle,
)
from dfarl.worlds.zone_env import EDGE, Robot, ZoneEnv

SUBSTEP_COUNT, SUBSTEP = 10, 0.002
GEAR, MAX_FORCE = 0.3, 0.05
LINEAR_DAMPING, ANGULAR_DAMPING = 0.01, 0.005
# MuJoCo integrates damping implicitly, which adds it to the mass and the inertia.
MASS = 0.0051887902 + LINEAR_DAMPING * SUBSTEP
INERTIA = 2.84218275e-5 + ANGULAR_DAMPING * SUBSTEP
FIRST_MOMENT = 1e-4  # of the mass about the hinge, along the heading


@dataclasses.dataclass(frozen=True)
class PointZones(ZoneEnv):
    """The robot has more momentum than ZoneEnv's. `control[1]` holds its turn rate over 3."""

    alphabet: ClassVar = ("blue", "green", "magenta", "yellow")

    @property
    def channels(self) -> tuple[str, ...] | None:
        return self.alphabet if type(self).observe is PointZones.observe else None

    def step(self, key: jax.Array, robot: Robot, action: Array) -> tuple[Robot, jax.Array]:
        require_unbatched(robot.position)
        thrust, turn = clip_control(action)

        def integrate(_: Array, motion: tuple[Array, ...]) -> tuple[Array, ...]:
            position, velocity, angle, rate = motion
            heading = get_heading(angle)
            normal = jnp.stack([-heading[1], heading[0]])
            drive = GEAR * jnp.clip(thrust, -MAX_FORCE, MAX_FORCE) + FIRST_MOMENT * rate**2
            force = drive * heading - LINEAR_DAMPING * velocity
            torque = GEAR * jnp.clip(turn - GEAR * rate, -MAX_FORCE, MAX_FORCE)
            torque -= ANGULAR_DAMPING * rate + FIRST_MOMENT * (normal * force).sum() / MASS
            rate_change = torque / (INERTIA - FIRST_MOMENT**2 / MASS)
            velocity += SUBSTEP * (force - FIRST_MOMENT * normal * rate_change) / MASS
            rate += SUBSTEP * rate_change
            return position + SUBSTEP * velocity, velocity, angle + SUBSTEP * rate, rate

        first = robot.position, robot.velocity, robot.angle, TURN_RATE * robot.control[1]
        position, velocity, angle, rate = jax.lax.fori_loop(0, SUBSTEP_COUNT, integrate, first)
        control = jnp.stack([thrust, rate / TURN_RATE])
        moved = Robot(robot.centres, robot.present, position, velocity, wrap_angle(angle), control)
        return moved, (jnp.abs(position) > EDGE).any()

    def observe(self, robot: Robot) -> dict[str, jax.Array]:
        """The "lidar" [bins, colours], and the "motion": velocity, turn rate, compass and walls.

        A wall reading is exp(-distance) ahead, to the left, behind and to the right.
        """
        require_unbatched(robot.position)
        rays = get_heading(robot.angle + np.float32(np.arange(4) * np.pi / 2)).T
        gaps = (EDGE - jnp.sign(rays) * robot.position) / jnp.maximum(jnp.abs(rays), 1e-6)
        motion = [
            rotate_to_robot(robot.velocity, robot.angle),
            robot.control[1:],
            get_heading(robot.angle),
            jnp.exp(-jnp.maximum(gaps.min(1), 0)),
        ]
        return {
            "lidar": compute_lidar(robot.centres - robot.position, robot.angle),
            "motion": jnp.concatenate(motion),
        }
