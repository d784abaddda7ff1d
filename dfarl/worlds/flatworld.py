"""FlatWorld: a point in a square of overlapping coloured discs.

Its constants are those of DeepLTL (github.com/mathiasj33/deep-ltl).
"""

__lazy_modules__ = ["dfarl.worlds.drawing", "matplotlib.axes"]

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.axes import Axes

from dfarl.automata.alphabet import as_alphabet, resolve_alphabet
from dfarl.automata.arrays import Array, get_namespace
from dfarl.automata.dfa import DFA, NEVER, require_indices
from dfarl.errors import DfarlError, require_integer
from dfarl.worlds.drawing import draw_discs, draw_trail
from dfarl.worlds.optimum import search_backwards
from dfarl.worlds.protocol import MAX_HORIZON, FrameUpdater, Optimum, World, require_unbatched
from dfarl.worlds.records import read_fields

DISCS = (  # colour, x, y, radius
    ("red", -1.4, 0.55, 0.4),
    ("red", 0.5, -1.3, 0.35),
    ("magenta", -1.1, 1.1, 0.5),
    ("yellow", -1.0, -1.2, 0.3),
    ("orange", -1.53, -0.5, 0.32),
    ("blue", 0.1, 0.0, 0.8),
    ("green", 0.7, 0.7, 0.5),
    ("green", 1.5, -0.75, 0.4),
    ("aqua", 0.8, 0.2, 0.3),
)
COLOURS = tuple(dict.fromkeys(disc[0] for disc in DISCS))
OVERLAPS = ("red+magenta", "blue+green", "blue+aqua", "green+aqua", "blue+green+aqua")
EDGE, STRIDE = 2.0, 0.08
_ANGLES = np.arange(8) * np.pi / 4
DIRECTIONS = np.vstack([np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]), [0, 0]]).round(12) + 0
LATTICE = 7  # points to a stride, since 5 across and 5 up is then within 1% of one


@dataclasses.dataclass(frozen=True)
class FlatWorld:
    """The state and the observation are (x, y). Leaving the square ends the episode."""

    horizon: int = 500

    propositions: ClassVar = COLOURS
    assignments: ClassVar = (*COLOURS, *OVERLAPS, ".")
    num_actions: ClassVar = len(DIRECTIONS)
    action_names: ClassVar = DIRECTIONS.tolist()
    one_search: ClassVar = True

    def __post_init__(self) -> None:
        require_integer("horizon", self.horizon, 1, MAX_HORIZON)

    def reset(self, key: jax.Array) -> jax.Array:
        # Under half of the square is coloured, so all of these tries fail less than once in 10^12.
        tries = jax.random.uniform(key, (40, 2), jnp.float32, -EDGE, EDGE)
        return tries[_get_colours(tries).any(-1).argmin()]

    def step(self, key: jax.Array, position: jax.Array, action: Array) -> tuple[jax.Array, Array]:
        require_unbatched(position)
        require_indices("an action", action, len(DIRECTIONS))
        position = position + jnp.asarray(STRIDE * DIRECTIONS, jnp.float32)[action]
        return position, (jnp.abs(position) > EDGE).any()

    def observe(self, position: jax.Array) -> jax.Array:
        return position

    def label(self, position: jax.Array) -> jax.Array:
        return _get_colours(jnp.asarray(position))

    def optimum(self, position: jax.Array, dfa: DFA, horizon: Array) -> Optimum | None:
        """By search on a lattice, from its nearest point. A diagonal step there is 1% long."""
        resolve_alphabet(dfa, self)
        if (type(self).step, type(self).label) != (FlatWorld.step, FlatWorld.label):
            return None
        symbols, hops = _build_lattice(), (LATTICE * DIRECTIONS).round().astype(int)
        side = len(symbols)

        def find_predecessors(arrives: jax.Array) -> jax.Array:
            padded = jnp.pad(arrives, ((0, 0), (LATTICE, LATTICE), (LATTICE, LATTICE)))
            shifted = (padded[:, x : x + side, y : y + side] for x, y in hops + LATTICE)
            return functools.reduce(jnp.logical_or, shifted)

        point = jnp.round((position + EDGE) / STRIDE * LATTICE).astype(jnp.int32)
        steps = search_backwards(dfa, symbols, find_predecessors, horizon)[dfa.state, *point]
        return Optimum(steps < NEVER, steps)

    def write_start(self, position: Array) -> dict[str, Any]:
        return {"start": {"position": np.asarray(position).tolist()}}

    def read_start(self, case: Mapping[str, Any]) -> tuple[World, Array]:
        (position,) = read_fields(case.get("start"), {"position": (2,)})
        if (abs(position) > EDGE).any():
            raise DfarlError(f"the start {position.tolist()} is outside the square")
        return self, position

    def draw(self, axes: Axes, positions: Array) -> FrameUpdater:
        draw_discs(axes, DISCS)
        axes.set(xlim=(-EDGE, EDGE), ylim=(-EDGE, EDGE))
        return draw_trail(axes, list(positions[:, None]), 8)


def _get_colours(points: Array) -> Array:
    """Return which colours hold at points [..., 2]: bool[..., colours]."""
    discs = np.array([disc[1:] for disc in DISCS], np.float32)
    inside = ((points[..., None, :] - discs[:, :2]) ** 2).sum(-1) < discs[:, 2] ** 2
    of_colour = np.array([[disc[0] == colour for disc in DISCS] for colour in COLOURS])
    return get_namespace(points).any(inside[..., None, :] & of_colour, -1)


@functools.cache
def _build_lattice() -> np.ndarray:
    """Return the symbol at each point: int8[x, y]."""
    line = np.linspace(-EDGE, EDGE, round(2 * EDGE / STRIDE * LATTICE) + 1)
    colours = _get_colours(np.stack(np.meshgrid(line, line, indexing="ij"), -1))
    return (
        (colours[..., None, :] == as_alphabet(FlatWorld).holds).all(-1).argmax(-1).astype(np.int8)
    )
