"""Which cells of a map are blank, such that every cell can be reached across blank cells.

Only 1.4% of random 7x7 maps are valid, and far fewer larger ones, so rejection would be slow or
never end. Instead a Markov chain moves one letter at a time and refuses moves that break validity.
Its proposals are symmetric, so it is uniform over the valid layouts that it can reach. A set of
cells is a Python integer with one bit a cell.
"""

import functools
import random
from collections.abc import Callable

import numpy as np

from dfarl.errors import DfarlError

type Dilation = Callable[[int], int]


@functools.cache
def sample_valid_layouts(size: int, num_filled: int, wrap: bool = True) -> np.ndarray:
    """Orders of the cells whose first `num_filled` may be filled: int16[layouts, cells]."""
    rng, grow, cells = random.Random(0), _make_dilation(size, wrap), size * size
    needed = min(
        (_find_dominating_set(rng, grow, cells) for _ in range(1 + 4096 // cells)),
        key=int.bit_count,
    )
    if num_filled > cells - needed.bit_count():
        raise DfarlError(
            f"found no {size}x{size} map with {num_filled} letters and walls in which every cell "
            f"can be reached across blank cells; there can be {cells - needed.bit_count()} at most"
        )
    order = sorted(rng.sample(range(cells), cells), key=lambda cell: needed >> cell & 1)
    blank = sum(1 << cell for cell in order[num_filled:])

    def move_letters(attempts: int) -> list[int]:
        nonlocal blank
        for _ in range(attempts):
            source, target = rng.randrange(num_filled), rng.randrange(num_filled, cells)
            proposal = blank ^ (1 << order[source]) ^ (1 << order[target])
            if _is_valid(grow, proposal, cells):
                blank, order[source], order[target] = proposal, order[target], order[source]
        return order.copy()

    move_letters(20 * num_filled)
    return np.array([move_letters(32) for _ in range(max(64, 50_000 // max(cells, 49)))], np.int16)


def _make_dilation(size: int, wrap: bool) -> Dilation:
    """Return a function that adds to a set of cells their neighbours."""
    cells = size * size
    everything, left = (1 << cells) - 1, sum(1 << cell for cell in range(0, cells, size))
    right, goal_distances = left << size - 1, cells - size

    def grow(bits: int) -> int:
        inner = bits << size | bits >> size | (bits & ~right) << 1 | (bits & ~left) >> 1
        across = (
            bits << goal_distances
            | bits >> goal_distances
            | (bits & right) >> size - 1
            | (bits & left) << size - 1
        )
        return (bits | inner | across * wrap) & everything

    return grow


def _is_valid(grow: Dilation, blank: int, cells: int) -> bool:
    """Return whether the blank cells touch every cell and are connected."""
    if grow(blank).bit_count() < cells:
        return False
    reached, before = blank & -blank, 0
    while reached != before:
        reached, before = grow(reached) & blank, reached
    return reached == blank


def _find_dominating_set(rng: random.Random, grow: Dilation, cells: int) -> int:
    """Return a small valid set of blank cells, grown greedily."""
    around = [(1 << cell, grow(1 << cell)) for cell in rng.sample(range(cells), cells)]
    blank, touched = around[0]
    while touched.bit_count() < cells:
        edge = (pair for pair in around if pair[0] & touched)
        cell, neighbours = max(edge, key=lambda pair: (pair[1] | touched).bit_count())
        blank, touched = blank | cell, touched | neighbours
    return blank
