"""Conveyor: two one-way corridors that differ only in their last letter.

It is ConveyorWorldSimple in Jaxolotl (github.com/mathiasj33/jaxolotl).
"""

__lazy_modules__ = ["dfarl.worlds.drawing", "matplotlib.axes"]

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.axes import Axes

from dfarl.automata.arrays import Array
from dfarl.automata.dfa import require_indices
from dfarl.errors import DfarlError, require_integer
from dfarl.worlds.drawing import draw_column
from dfarl.worlds.protocol import FrameUpdater, World
from dfarl.worlds.records import read_array

MAX_LENGTH = 128
ROW_CHANGES = np.array([-1, 1, 0, 0], np.int32)


@dataclasses.dataclass(frozen=True)
class Conveyor:
    """The state is the row, from 0 to 2 `length`, and the start is in the middle.

    The cell i steps from the start shows `pi`, but the lowest shows `p(length + 1)`. A move that
    is sideways, or back towards the start, stays.
    """

    length: int = 8

    num_actions: ClassVar = len(ROW_CHANGES)
    action_names: ClassVar = ("up", "down", "left", "right")

    def __post_init__(self) -> None:
        require_integer("length", self.length, 1, MAX_LENGTH)

    @property
    def horizon(self) -> int:
        return max(50, 4 * self.length)

    @property
    def alphabet(self) -> tuple[str, ...]:
        return tuple(f"p{number}" for number in range(1, self.length + 2))

    def reset(self, key: jax.Array) -> jax.Array:
        return jnp.int32(self.length)

    def step(self, key: jax.Array, row: jax.Array, action: Array) -> tuple[jax.Array, jax.Array]:
        require_indices("an action", action, self.num_actions)
        change = jnp.asarray(ROW_CHANGES)[action]
        is_outward = change * (row - self.length) >= 0
        return jnp.clip(row + change * is_outward, 0, 2 * self.length), jnp.bool_(False)

    def observe(self, row: jax.Array) -> jax.Array:
        return jnp.asarray(row, jnp.float32)[None]

    def label(self, row: Array) -> jax.Array:
        index = jnp.abs(row - self.length) - 1 + (row == 2 * self.length)
        return jnp.where(row == self.length, self.length + 1, index)

    def write_start(self, row: Array) -> dict[str, Any]:
        return {"start": {"row": int(row)}}

    def read_start(self, case: Mapping[str, Any]) -> tuple[World, Array]:
        start = case.get("start", {"row": self.length})
        if not isinstance(start, dict) or start.keys() != {"row"}:
            raise DfarlError('the "start" needs an object with the key row')
        row = read_array(start["row"], (), np.int32, "row")
        require_integer("the start row", int(row), 0, 2 * self.length)
        return self, row

    def draw(self, axes: Axes, rows: Array) -> FrameUpdater:
        symbols = self.label(np.arange(2 * self.length + 1)).tolist()
        return draw_column(axes, [(*self.alphabet, "")[symbol] for symbol in symbols], rows)
