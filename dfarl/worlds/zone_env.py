"""ZoneEnv: a robot that thrusts and turns among coloured zones, which it senses by lidar.

Its constants are those of StructLTL (github.com/mathiasj33/structltl).
"""

__lazy_modules__ = ["dfarl.worlds.drawing", "matplotlib.axes"]

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.axes import Axes

from dfarl.automata.arrays import Array
from dfarl.errors import DfarlError, require_integer
from dfarl.worlds.drawing import draw_discs, draw_robot
from dfarl.worlds.protocol import MAX_HORIZON, FrameUpdater, World, require_unbatched
from dfarl.worlds.records import read_fields
from dfarl.worlds.robots import (
    clip_control,
    compute_lidar,
    move_robot,
    rotate_to_robot,
    sample_layout,
)

COLOURS = ("red", "green", "purple", "yellow")
GREEN, PURPLE = COLOURS.index("green"), COLOURS.index("purple")
RADIUS, SPACING, SPAWN_EDGE, EDGE = 0.4, 1.1, 1.95, 3.3


class Robot(NamedTuple):
    """Zone centres [colours, 2, 2], which colours are still there, and the robot's last control."""

    centres: Array
    present: Array
    position: Array
    velocity: Array
    angle: Array
    control: Array


@dataclasses.dataclass(frozen=True)
class ZoneEnv:
    """An action is (thrust, turn). A colour holds while the robot is inside one of its zones."""

    horizon: int = 1000

    alphabet: ClassVar = COLOURS
    action_low: ClassVar = (-1.0, -1.0)
    action_high: ClassVar = (1.0, 1.0)

    def __post_init__(self) -> None:
        require_integer("horizon", self.horizon, 1, MAX_HORIZON)

    @property
    def channels(self) -> tuple[str, ...] | None:
        return COLOURS if type(self).observe is ZoneEnv.observe else None

    def reset(self, key: jax.Array) -> Robot:
        angle_key, key = jax.random.split(key)
        points = sample_layout(key, (2 * len(COLOURS) + 1, 2), (-SPAWN_EDGE, SPAWN_EDGE), SPACING)
        angle = jax.random.uniform(angle_key, (), jnp.float32, -np.pi, np.pi)
        return jax.tree.map(jnp.asarray, _make_initial_state(points[:-1], points[-1], angle))

    def step(self, key: jax.Array, robot: Robot, action: Array) -> tuple[Robot, jax.Array]:
        require_unbatched(robot.position)
        control = clip_control(action)
        position, velocity, angle = move_robot(robot.position, robot.velocity, robot.angle, control)
        moved = robot._replace(position=position, velocity=velocity, angle=angle, control=control)
        return moved, (jnp.abs(position) > EDGE).any()

    def observe(self, robot: Robot) -> dict[str, jax.Array]:
        """The "lidar" [bins, colours], and the "motion": acceleration, turn rate and velocity.

        All are measured from the robot's heading.
        """
        require_unbatched(robot.position)
        return {
            "lidar": compute_lidar(robot.centres - robot.position, robot.angle) * robot.present,
            "motion": jnp.append(robot.control, rotate_to_robot(robot.velocity, robot.angle)),
        }

    def label(self, robot: Robot) -> jax.Array:
        require_unbatched(robot.position)
        return jnp.append(_is_inside_zone(robot) & robot.present, True).argmax()

    def write_start(self, robot: Robot) -> dict[str, Any]:
        zones = dict(zip(self.alphabet, np.asarray(robot.centres).tolist(), strict=True))
        place = {"position": np.asarray(robot.position).tolist(), "angle": float(robot.angle)}
        return {"start": place | {"zones": zones}}

    def read_start(self, case: Mapping[str, Any]) -> tuple[World, Robot]:
        shapes = {"position": (2,), "angle": (), "zones": dict.fromkeys(self.alphabet, (2, 2))}
        position, angle, zones = read_fields(case.get("start"), shapes)
        centres = np.array(zones)
        gaps = np.linalg.norm(centres[:, :, None, None] - centres, axis=-1).min((1, 3))
        if (gaps + np.eye(len(COLOURS)) < 2 * RADIUS).any() or (abs(position) > EDGE).any():
            raise DfarlError(
                "zones of different colours overlap, or the start is outside the arena"
            )
        return self, _make_initial_state(centres, position, angle)

    def draw(self, axes: Axes, robots: Robot) -> FrameUpdater:
        discs = [
            draw_discs(axes, [(name, x, y, RADIUS) for x, y in pair])
            for name, pair in zip(self.alphabet, robots.centres[0], strict=True)
        ]
        axes.set(xlim=(-EDGE, EDGE), ylim=(-EDGE, EDGE))
        robot = draw_robot(axes, robots.position, robots.angle)

        def update_frame(step: int) -> list[Any]:
            for artist in discs[GREEN]:
                artist.set_visible(robots.present[step, GREEN])
            return [*discs[GREEN], *robot(step)]

        return update_frame


@dataclasses.dataclass(frozen=True)
class ZoneEnvNM(ZoneEnv):
    """Touching purple removes both green zones for good."""

    def step(self, key: jax.Array, robot: Robot, action: Array) -> tuple[Robot, jax.Array]:
        robot, ended = super().step(key, robot, action)
        removed = _is_inside_zone(robot)[PURPLE] & (np.arange(len(COLOURS)) == GREEN)
        return robot._replace(present=robot.present & ~removed), ended


def _is_inside_zone(robot: Robot) -> jax.Array:
    return (jnp.linalg.norm(robot.centres - robot.position, axis=-1) < RADIUS).any(-1)


def _make_initial_state(centres: Array, position: Array, angle: Array) -> Robot:
    zero, present = np.zeros(2, np.float32), np.ones(len(COLOURS), bool)
    return Robot(centres.reshape(len(COLOURS), 2, 2), present, position, zero, angle, zero)
