"""A point robot with momentum, among coloured circular zones in a walled plane."""

__lazy_modules__ = ["dfarl.worlds.drawing", "matplotlib.axes"]

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.axes import Axes

from dfarl.automata.dfa import require_indices
from dfarl.errors import require_integer
from dfarl.worlds.cells import MOVE_NAMES, MOVES
from dfarl.worlds.drawing import draw_discs, draw_trail
from dfarl.worlds.protocol import MAX_HORIZON, FrameUpdater, require_unbatched

RADIUS = 0.16  # the plane runs from -1 to 1 on both axes
THRUST, DRAG = 0.1, 0.5  # top speed is 0.2 a step, so the robot cannot jump a zone
PLOTS = 4  # each zone, and the start, lies in its own plot of a 4 x 4 division of the plane
RAYS = 16


class ZonesState(NamedTuple):
    """Zone centres, float32[colours, 2, 2], and the robot's position and velocity, float32[2].

    As on the grid, coordinates run down and then right.
    """

    centres: jax.Array
    position: jax.Array
    velocity: jax.Array


@dataclasses.dataclass(frozen=True)
class ZonesWorld:
    """Two zones of each colour, placed anew each episode. Actions thrust along an axis."""

    horizon: int = 100

    alphabet: ClassVar = ("blue", "orange", "green", "red")
    action_names: ClassVar = MOVE_NAMES
    num_actions: ClassVar = 4
    momentary: ClassVar = True

    def __post_init__(self) -> None:
        require_integer("horizon", self.horizon, 1, MAX_HORIZON)

    @property
    def channels(self) -> tuple[str, ...] | None:
        return self.alphabet if type(self).observe is ZonesWorld.observe else None

    def horizon_for(self, stages: float) -> int:
        return max(self.horizon, round(self.horizon * stages / 7))

    def reset(self, key: jax.Array) -> ZonesState:
        noise = jax.random.uniform(key, (PLOTS**2, 3), jnp.float32)
        count = 2 * len(self.alphabet) + 1
        plots = jnp.stack(jnp.divmod(jnp.argsort(noise[:, 0])[:count], PLOTS), -1).astype(
            jnp.float32
        )
        points = (2 * plots + 1) / PLOTS - 1 + (2 * noise[:count, 1:] - 1) * (1 / PLOTS - RADIUS)
        return ZonesState(points[1:].reshape(-1, 2, 2), points[0], jnp.zeros(2, jnp.float32))

    def step(
        self, key: jax.Array, state: ZonesState, action: jax.Array
    ) -> tuple[ZonesState, jax.Array]:
        require_unbatched(state.position)
        require_indices("an action", action, len(MOVES))
        velocity = (1 - DRAG) * state.velocity + THRUST * jnp.asarray(MOVES, jnp.float32)[action]
        position = jnp.clip(state.position + velocity, -1, 1)
        return ZonesState(state.centres, position, position - state.position), jnp.bool_(False)

    def observe(self, state: ZonesState) -> jax.Array:
        """float32[rays, colours + 2]: along each ray, nearness of each colour and wall, and speed.

        A zone fades out over one ray beyond its edge, so none hides between rays. From inside, it
        fills every ray.
        """
        require_unbatched(state.position)
        angles = np.linspace(0, 2 * np.pi, RAYS, endpoint=False, dtype=np.float32)
        rays = np.stack([np.cos(angles), np.sin(angles)], -1)
        offsets = state.centres - state.position
        ranges = jnp.linalg.norm(offsets, axis=-1)
        nearness = jnp.exp(-2 * jnp.maximum(ranges - RADIUS, 0))
        turn = (jnp.arctan2(offsets[..., 1], offsets[..., 0]) - angles[:, None, None]) / (2 * np.pi)
        half_width = jnp.where(ranges <= RADIUS, 0.5, RADIUS / ranges / (2 * np.pi))
        beam = jnp.clip(1 - RAYS * (jnp.abs(turn - jnp.round(turn)) - half_width), 0, 1)
        wall = ((1 - np.sign(rays) * state.position) / np.maximum(np.abs(rays), 1e-6)).min(-1)
        speed = (rays * state.velocity).sum(-1) * DRAG / THRUST
        return jnp.column_stack([2 * (beam * nearness).max(-1), jnp.exp(-4 * wall), speed / 2])

    def label(self, state: ZonesState) -> jax.Array:
        """Return the colour of the zone that the last step entered.

        Staying inside reads as blank. Otherwise "reach red, then avoid red" would reject at once.
        """
        require_unbatched(state.position)

        def inside(position: jax.Array) -> jax.Array:
            return jnp.linalg.norm(state.centres - position, axis=-1) <= RADIUS

        entered = inside(state.position) & ~inside(state.position - state.velocity)
        return jnp.append(entered.any(-1), True).argmax()

    def draw(self, axes: Axes, states: ZonesState) -> FrameUpdater:
        zones = zip(self.alphabet, states.centres[0], strict=True)
        draw_discs(axes, [(name, x, y, RADIUS) for name, pair in zones for y, x in pair])
        axes.set(xlim=(-1, 1), ylim=(1, -1))
        return draw_trail(axes, list(np.asarray(states.position)[:, None, ::-1]))
