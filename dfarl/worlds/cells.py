"""How an agent moves among cells. Every map is a torus; one that does not wrap has a wall seam."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.arrays import Array

MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)], np.int32)
MOVE_NAMES = ("up", "down", "left", "right")
WALL = -1


class GridState(NamedTuple):
    """Each cell's symbol or `WALL`, int8[rows, columns], and the agent's (row, column)."""

    cells: Array
    position: Array


def add_wall_border(cells: Array) -> Array:
    """`cells` with a last row and column of walls, which stop the edges from wrapping."""
    xp = jnp if isinstance(cells, jax.Array) else np
    return xp.pad(cells, (0, 1), constant_values=WALL)


def move_agent(state: GridState, action: Array, walled: bool) -> GridState:
    cells = jnp.asarray(state.cells)
    position = (state.position + jnp.asarray(MOVES)[action]) % np.array(cells.shape, np.int32)
    if walled:
        position = jnp.where(cells[*position] == WALL, state.position, position)
    return state._replace(position=position)


def build_view(state: GridState, letters: int, walled: bool) -> jax.Array:
    """The cells centred on the agent, with a channel for each letter, the agent and any walls."""
    shape = np.array(state.cells.shape, np.int32)
    corner = (state.position - shape // 2) % shape
    observed = jax.lax.dynamic_slice(jnp.tile(state.cells, (2, 2)), corner, shape.tolist())
    # Looking up each cell's row of channels is four times faster than comparing.
    kinds = np.zeros((2, letters + 2, letters + 1 + walled), np.float32)
    kinds[:, 1:-1, :letters], kinds[1, :, letters] = np.eye(letters), 1
    kinds[:, 0, letters + 1 :] = 1
    first = np.full(shape, -WALL, np.int32)
    first[*(shape // 2)] += letters + 2
    rows = jnp.asarray(kinds.reshape(-1, kinds.shape[-1]))
    return rows.at[observed + first].get(mode="promise_in_bounds")


def gather_successor_values(values: jax.Array, cells: Array) -> list[jax.Array]:
    """For each move, `values` [..., rows, columns] at the cell that it leads to from each cell."""

    def shifted(array: Array, move: np.ndarray) -> jax.Array:
        return jnp.roll(array, tuple(-move), (-2, -1))

    return [jnp.where(shifted(cells, m) == WALL, values, shifted(values, m)) for m in MOVES]
