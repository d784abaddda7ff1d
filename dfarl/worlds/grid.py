"""Gridworlds: LetterWorld's random maps, and a map of the user's own."""

__lazy_modules__ = ["dfarl.worlds.drawing", "matplotlib.axes"]

import dataclasses
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.axes import Axes

from dfarl.automata.alphabet import (
    LETTERS,
    Alphabet,
    as_alphabet,
    make_letter_names,
    resolve_alphabet,
)
from dfarl.automata.arrays import Array
from dfarl.automata.dfa import DFA, NEVER, require_indices
from dfarl.automata.forever import Forever
from dfarl.errors import DfarlError, prefix_errors, require_choice, require_integer, require_number
from dfarl.files import File, read_text
from dfarl.worlds.cells import (
    MOVE_NAMES,
    MOVES,
    WALL,
    GridState,
    add_wall_border,
    build_view,
    move_agent,
)
from dfarl.worlds.drawing import draw_grid
from dfarl.worlds.layouts import sample_valid_layouts
from dfarl.worlds.maps import MAX_KINDS, MAX_SIDE, START, Map, parse_map, state_to_map
from dfarl.worlds.optimum import compute_max_laps, compute_max_success, compute_steps_to_go
from dfarl.worlds.protocol import MAX_HORIZON, FrameUpdater, Optimum, World, require_unbatched


class Grid:
    """The base of both gridworlds. Overriding a method drops the traits that depend on it."""

    action_names: ClassVar = MOVE_NAMES
    num_actions: ClassVar = len(MOVES)
    if TYPE_CHECKING:
        horizon: int
        wrap: bool
        slip: float

    @property
    def walled(self) -> bool:
        """Whether observations have a channel for walls."""
        raise NotImplementedError

    def step(self, key: jax.Array, state: GridState, action: Array) -> tuple[GridState, jax.Array]:
        require_unbatched(state.position)
        require_indices("an action", action, len(MOVES))
        if self.slip:
            noise = jax.random.uniform(key, dtype=jnp.float32) / self.slip
            action = jnp.where(noise < 1, (noise * len(MOVES)).astype(jnp.int32), action)
        return move_agent(state, action, self.walled), jnp.bool_(False)

    def observe(self, state: GridState) -> jax.Array:
        """float32[rows, columns, channels], centred on the agent: letters, agent, any walls."""
        require_unbatched(state.position)
        return build_view(state, as_alphabet(self).num_letters, self.walled)

    def label(self, state: GridState) -> jax.Array:
        require_unbatched(state.position)
        return jnp.asarray(state.cells)[*jnp.asarray(state.position)].astype(jnp.int32)

    def _inherits(self, *methods: str) -> bool:
        return all(getattr(type(self), name) is getattr(Grid, name) for name in methods)

    @property
    def channels(self) -> tuple[str, ...] | None:
        return as_alphabet(self).names[:-1] if self._inherits("observe", "label") else None

    @property
    def torus(self) -> bool:
        return self._inherits("observe")

    @property
    def bounds(self) -> tuple[float, float] | None:
        return (0, 1) if self._inherits("observe") else None

    @property
    def views(self) -> int | None:
        return math.prod(self.shape) if self._inherits("step", "observe") else None

    def position(self, state: GridState) -> Array:
        return state.position

    def optimum(self, state: GridState, dfa: DFA, horizon: Array) -> Optimum | None:
        resolve_alphabet(dfa, self)
        if not self._inherits("step", "label"):
            return None
        steps = compute_steps_to_go(state, dfa, horizon)[dfa.state, *state.position]
        if self.slip:
            return Optimum(
                compute_max_success(state, dfa, self.slip, horizon), steps, certain=False
            )
        return Optimum(steps < NEVER, steps)

    def compute_max_laps(self, state: GridState, task: Forever, horizon: Array) -> Array | None:
        known = self._inherits("step", "label") and not self.slip
        return compute_max_laps(state, task, horizon) if known else None

    def find_incompatibility(self, trained_in: World) -> str | None:
        if not isinstance(trained_in, Grid):
            return "the policy did not train on a grid"
        if self.slip != trained_in.slip:
            return (
                f"the map has slip {self.slip:g}, and the policy trained with {trained_in.slip:g}; "
                f"train one for it, as with `dfarl train --preset planner --slip {self.slip:g}`"
            )
        if self.walled and not trained_in.walled:
            return "the map has walls or edges, and the policy has never met any"
        return None

    @property
    def _style(self) -> Map:
        """The settings and legend of this world's maps."""
        return Map((), (), self.wrap, self.slip)

    def write_start(self, state: GridState) -> dict[str, Any]:
        return {"map": state_to_map(state, as_alphabet(self), self._style).lines()}

    def read_start(self, case: Mapping[str, Any]) -> tuple[World, GridState]:
        lines = case.get("map")
        if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
            raise DfarlError('a case on a grid has a "task", and a "map" that is a list of lines')
        given = parse_map(lines)
        alphabet = given.alphabet(as_alphabet(self))
        state = given.state(alphabet)
        same = (alphabet, given.wrap, given.slip) == (as_alphabet(self), self.wrap, self.slip)
        if same and given.walled <= self.walled and state.cells.shape == self.shape:
            return self, state  # type: ignore[return-value]
        if not self._inherits("step", "observe", "label"):
            raise DfarlError("the map differs from this world's in size, names, wrapping or slip")
        # Maps that differ only in their cells are one world, and so share compiled programs.
        blank = dataclasses.replace(given, rows=tuple("." * len(row) for row in given.rows))
        blank = dataclasses.replace(blank, rows=(START + blank.rows[0][1:], *blank.rows[1:]))
        return MapWorld(blank, self.horizon, alphabet, self.walled or given.walled), state

    @property
    def shape(self) -> tuple[int, int]:
        """Of a state's cells."""
        raise NotImplementedError

    def draw(self, axes: Axes, states: GridState) -> FrameUpdater:
        return draw_grid(axes, states, as_alphabet(self), self.wrap)


@dataclasses.dataclass(frozen=True)
class GridWorld(Grid):
    """LetterWorld: `size` x `size` cells that hold `copies` of each of `letters` letters.

    The agent starts on a blank cell, from which every cell can be reached across blank cells.

    Attributes:
        walls: the share of the cells that are walls.
        wrap: whether the edges wrap round.
        slip: the probability that an action is replaced by a random one.
    """

    size: int = 7
    letters: int = 12
    copies: int = 2
    horizon: int = 20
    walls: float = 0.0
    wrap: bool = True
    slip: float = 0.0

    momentary: ClassVar = True

    def __post_init__(self) -> None:
        require_integer("size", self.size, 2, MAX_SIDE)
        require_integer("letters", self.letters, 1, MAX_KINDS)
        require_integer("copies", self.copies, 1, self.size**2)
        require_integer("horizon", self.horizon, 1, MAX_HORIZON)
        require_number("walls, a share of the cells,", self.walls, 1, zero=True)
        require_choice("wrap", self.wrap, (True, False))
        require_number("slip", self.slip, 1, zero=True)
        if self.letters * self.copies + self._wall_count >= self.size**2:
            walls = f", {self._wall_count} walls" * bool(self.walls)
            raise DfarlError(
                f"{self.letters} letters x {self.copies} copies{walls} and a blank start do not "
                f"fit on a {self.size}x{self.size} map"
            )

    @property
    def alphabet(self) -> tuple[str, ...]:
        return make_letter_names(self.letters)

    @property
    def walled(self) -> bool:
        return bool(self._wall_count) or not self.wrap

    @property
    def shape(self) -> tuple[int, int]:
        return (self.size + (not self.wrap),) * 2

    @property
    def _wall_count(self) -> int:
        return math.ceil(self.walls * self.size**2)

    def horizon_for(self, stages: float) -> int:
        """Return the world's own while most tasks fit in it, and else 1.6 times the mean path."""
        detours = (1 + 2 * self.walls) * (1 if self.wrap else 1.4) / max(1 - self.slip, 0.2)
        path = stages * max(1, self.size / (2 * self.copies**0.5)) * detours
        return self.horizon if path <= 0.87 * self.horizon else 5 * math.ceil(1.6 * path / 5)

    def find_unmet_settings(self, variant: Any, starts: GridState) -> list[str]:
        cells = np.asarray(starts.cells)
        cells = cells if variant.wrap else cells[:, :-1, :-1]
        counts = (cells[..., None] == np.arange(WALL, self.letters)).sum((1, 2))
        is_met = {
            "size": cells.shape[1:] == (self.size, self.size),
            "copies": (counts[:, 1:] == self.copies).all(),
            "walls": (counts[:, 0] == self._wall_count).all(),
            "wrap": variant.wrap == self.wrap,
            "slip": variant.slip == self.slip,
        }
        return [name for name in is_met if not is_met[name]]

    def reset(self, key: jax.Array) -> GridState:
        """A new map: a valid layout, shifted and mirrored, with its letters and walls shuffled."""
        size, lettered = self.size, self.letters * self.copies
        filled = lettered + self._wall_count
        layouts = sample_valid_layouts(size, filled, self.wrap)
        bits = jax.random.bits(key, (filled + 3,), jnp.uint32)
        layout, start, shift = bits[-3] % len(layouts), bits[-2] % (size**2 - filled), bits[-1]

        def place(cell: jax.Array) -> jax.Array:
            row, column = jnp.divmod(cell.astype(jnp.int32), size)
            row = jnp.where(shift & 1, size - 1 - row, row)
            column = jnp.where(shift & 2, size - 1 - column, column)
            row, column = jnp.where(shift & 4, column, row), jnp.where(shift & 4, row, column)
            down, right = jnp.divmod(((shift >> 3) % size**2).astype(jnp.int32) * self.wrap, size)
            return jnp.stack([(row + down) % size, (column + right) % size], -1)

        order = jnp.asarray(layouts)[layout]
        # Sorting random numbers that carry a letter in their low bits shuffles the letters.
        kinds = np.where(np.arange(filled) < lettered, np.arange(filled) % self.letters, 127)
        tags = jnp.sort(bits[:filled] << 7 | kinds.astype(np.uint32), stable=False) & 127
        contents = jnp.where(tags == 127, WALL, tags.astype(jnp.int8))
        rows, columns = place(order[:filled]).T
        cells = jnp.full(size**2, self.letters, jnp.int8).at[rows * size + columns].set(contents)
        cells = cells.reshape(size, size)
        return GridState(
            cells if self.wrap else add_wall_border(cells), place(order[filled + start])
        )


@dataclasses.dataclass(frozen=True)
class MapWorld(Grid):
    """One map, from whose `@` every episode starts. `read_map` makes one from a file.

    Attributes:
        alphabet: has every cell's symbol.
        wall_channel: observe walls, even if this map has none.
    """

    map: Map
    horizon: int
    alphabet: Alphabet
    wall_channel: bool = False

    def __post_init__(self) -> None:
        require_integer("horizon", self.horizon, 1, MAX_HORIZON)

    wrap = property(lambda self: self.map.wrap)  # type: ignore[assignment]
    slip = property(lambda self: self.map.slip)  # type: ignore[assignment]

    _style = property(lambda self: self.map)
    has_one_map = property(lambda self: True)
    torus = property(lambda self: False)  # among walls, distances across the torus mislead

    @property
    def absent(self) -> list[str]:
        shown = np.unique(self.map.state(self.alphabet).cells)
        # A map without names stands in for others of its shape, and so rules nothing out.
        missing = [name for n, name in enumerate(self.alphabet.names) if n not in shown]
        return missing if len(missing) < self.alphabet.num_letters else []

    @property
    def walled(self) -> bool:
        return self.wall_channel or self.map.walled

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.map.rows) + (not self.wrap), len(self.map.rows[0]) + (not self.wrap)

    def horizon_for(self, stages: float) -> int:
        path = stages * sum(self.shape) / 2 / max(1 - self.slip, 0.2)
        return max(self.horizon, 5 * math.ceil(path / 5))

    def get_spec(self) -> tuple[str, dict[str, Any]]:
        return "map", {"lines": tuple(self.map.lines()), "horizon": self.horizon}

    def reset(self, key: jax.Array) -> GridState:
        return GridState(*map(jnp.asarray, self.map.state(self.alphabet)))


def make_map_world(lines: tuple[str, ...] = (), horizon: int | None = None) -> MapWorld:
    """Return the world of a map's lines. The default horizon allows four trips across it."""
    parsed = parse_map(lines)
    trips = 5 * (len(parsed.rows) + len(parsed.rows[0])) / max(1 - parsed.slip, 0.2)
    return MapWorld(parsed, horizon or round(trips), parsed.alphabet(as_alphabet(LETTERS)))


def read_map(path: File, horizon: int | None = None) -> MapWorld:
    """Return the world of a map file."""
    text = read_text(path)
    with prefix_errors(path):
        return make_map_world(tuple(text.split("\n")), horizon)
