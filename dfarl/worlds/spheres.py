"""Spheres: a point in a box of coloured spheres.

It is a kinematic model of FrankaZoneEnv in Jaxolotl (github.com/mathiasj33/jaxolotl), with no arm.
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
from dfarl.worlds.drawing import draw_spheres
from dfarl.worlds.protocol import MAX_HORIZON, FrameUpdater, World, require_unbatched
from dfarl.worlds.records import read_fields
from dfarl.worlds.robots import sample_layout

BOX = np.array([0.52, 0.64, 0.48], np.float32)
STRIDE, RADIUS = 0.02, 0.07


class SpheresState(NamedTuple):
    """`position` is float32[3], and `centres` float32[colours, 3]."""

    position: Array
    centres: Array


@dataclasses.dataclass(frozen=True)
class Spheres:
    """An action is a displacement in units of 0.02. Colour `ci` holds inside sphere i."""

    color_count: int = 8
    horizon: int = 200

    action_low: ClassVar = (-1.0, -1.0, -1.0)
    action_high: ClassVar = (1.0, 1.0, 1.0)

    def __post_init__(self) -> None:
        require_integer("color_count", self.color_count, 4, 16)
        require_integer("horizon", self.horizon, 1, MAX_HORIZON)

    @property
    def alphabet(self) -> tuple[str, ...]:
        return tuple(f"c{index}" for index in range(self.color_count))

    @property
    def channels(self) -> tuple[str, ...] | None:
        return self.alphabet if type(self).observe is Spheres.observe else None

    def reset(self, key: jax.Array) -> SpheresState:
        margins = np.float32([*[RADIUS] * self.color_count, 0])[:, None, None]
        points = sample_layout(key, (len(margins), 3), (margins, BOX - margins), 2 * RADIUS)
        return SpheresState(points[-1], points[:-1])

    def step(
        self, key: jax.Array, state: SpheresState, action: Array
    ) -> tuple[SpheresState, Array]:
        require_unbatched(state.position)
        if np.shape(action) != (3,):
            raise DfarlError(f"an action is [x, y, z], not of the shape {np.shape(action)}")
        displacement = STRIDE * jnp.clip(jnp.asarray(action, jnp.float32), -1, 1)
        return state._replace(position=jnp.clip(state.position + displacement, 0, BOX)), jnp.bool_(
            False
        )

    def observe(self, state: SpheresState) -> dict[str, jax.Array]:
        """The "position" [3], and the "spheres" [4, colours]: each one's offset and distance."""
        require_unbatched(state.position)
        offsets = (state.centres - state.position).T
        spheres = jnp.vstack([offsets, jnp.linalg.norm(offsets, axis=0)])
        return {"position": jnp.asarray(state.position), "spheres": spheres}

    def label(self, state: SpheresState) -> jax.Array:
        return jnp.append(self._is_inside(state), True).argmax()

    def write_start(self, state: SpheresState) -> dict[str, Any]:
        return {"start": {name: np.asarray(x).tolist() for name, x in state._asdict().items()}}

    def read_start(self, case: Mapping[str, Any]) -> tuple[World, SpheresState]:
        shapes = {"position": (3,), "centres": (self.color_count, 3)}
        state = SpheresState(*read_fields(case.get("start"), shapes))
        gaps = np.linalg.norm(state.centres[:, None] - state.centres, axis=-1)
        is_outside = (state.position < 0) | (state.position > BOX)
        if (gaps + np.eye(len(gaps)) < 2 * RADIUS - 1e-6).any() or is_outside.any():
            raise DfarlError("two spheres overlap, or the start is outside the box")
        return self, state

    def draw(self, axes: Axes, states: SpheresState) -> FrameUpdater:
        axes.set(xlim=(0, BOX[0]), ylim=(0, BOX[1]))
        return draw_spheres(axes, self.alphabet, states.centres[0], RADIUS, states.position)

    def _is_inside(self, state: SpheresState) -> jax.Array:
        require_unbatched(state.position)
        return jnp.linalg.norm(state.centres - state.position, axis=-1) < RADIUS
