"""Maps as text: rows of cells, and lines with a colon for settings and the legend."""

import dataclasses
import functools
import re
import string
from collections.abc import Iterable, Sequence

import numpy as np

from dfarl.automata.alphabet import BLANK, Alphabet
from dfarl.errors import DfarlError, prefix_errors, require_number
from dfarl.worlds.cells import WALL, GridState, add_wall_border

MAX_SIDE = 64
MAX_KINDS = 126  # different sets of propositions, so that a cell fits a byte
START, WALL_CELL = "@", "#"
_BOOLEAN_WORDS = {"yes": True, "true": True, "on": True, "no": False, "false": False, "off": False}
# A row of walls and letters has no space before a word, or else it ends in a wall.
_COMMENT = re.compile(r"#++\s++(?=.*\w\w).*[^#]")
_SPARE_CHARACTERS = string.ascii_letters + string.digits + "".join(map(chr, range(0x410, 0x450)))

type Legend = tuple[tuple[str, tuple[str, ...]], ...]


@dataclasses.dataclass(frozen=True)
class Map:
    """A map as its file has it. `legend` pairs characters with their propositions."""

    rows: tuple[str, ...]
    legend: Legend = ()
    wrap: bool = True
    slip: float = 0.0

    @functools.cached_property
    def meanings(self) -> dict[str, tuple[str, ...]]:
        """The propositions of each character but the wall's."""
        meanings = dict(self.legend)
        for cell in sorted(set("".join(self.rows)) - {*meanings, WALL_CELL, START, BLANK}):
            meanings[cell] = (cell,)
        return meanings | {START: (), BLANK: ()}

    @property
    def walled(self) -> bool:
        return not self.wrap or any(WALL_CELL in row for row in self.rows)

    def alphabet(self, familiar: Alphabet) -> Alphabet:
        """`familiar` if it has every cell's symbol, and else an alphabet of the map's own."""
        held = list(self.meanings.values())
        if set(map(frozenset, held)) <= familiar.columns.keys():
            return familiar
        if not self.legend and all(cell in string.ascii_lowercase + "@." for cell in self.meanings):
            held = [*(s for s in familiar.symbols if len("".join(s)) == 1), *held]
        names = tuple(dict.fromkeys(name for names in held for name in names))
        return Alphabet.of_sets(names, held) if names else familiar

    def state(self, alphabet: Alphabet) -> GridState:
        symbols = {cell: alphabet.columns[frozenset(held)] for cell, held in self.meanings.items()}
        symbols[WALL_CELL] = WALL
        cells = np.array([[symbols[cell] for cell in row] for row in self.rows], np.int8)
        start = np.array(divmod("".join(self.rows).index(START), len(self.rows[0])), np.int32)
        return GridState(cells if self.wrap else add_wall_border(cells), start)

    def lines(self) -> list[str]:
        settings = ["wrap: no"] * (not self.wrap) + [f"slip: {self.slip}"] * bool(self.slip)
        legend = [f"{cell}: {' '.join(held)}".strip() for cell, held in self.legend]
        return [*settings, *legend, *self.rows]


def parse_map(lines: Iterable[str]) -> Map:
    """Even spacing between cells, empty lines, and comments such as `# office` are ignored."""
    rows: list[str] = []
    settings: dict[str, object] = {}
    has_start, numbered, written = False, [], list[str]()
    for number, line in enumerate(map(str.strip, lines), 1):
        try:
            if not line or _COMMENT.fullmatch(line):
                continue
            if ":" in line:
                name, value = _parse_setting(line)
                if settings.setdefault(name, value) != value:
                    raise DfarlError(f"{name} is given twice")
            else:
                row = "".join(line.split())
                _check_spacing(line, written[0] if written else line)
                _check_row(row, rows, has_start)
                written.append(line)
                rows.append(row)
                numbered.append((number, row))
                has_start |= START in row
        except DfarlError:
            with prefix_errors(f"line {number}"):
                raise
    if not has_start:
        raise DfarlError(f"the map has no start cell {START}")
    wrap, slip = settings.pop("wrap", True), settings.pop("slip", 0.0)
    parsed = Map(tuple(rows), tuple(settings.items()), wrap, slip)  # type: ignore[arg-type]
    if len(set(map(frozenset, parsed.meanings.values()))) > MAX_KINDS + 1:
        raise DfarlError(f"the map has more kinds of cell than the limit of {MAX_KINDS}")
    for number, row in numbered:
        for cell in sorted(set(row) - {*settings, WALL_CELL, START, BLANK}):
            if not cell.isalnum():
                raise DfarlError(
                    f"line {number}: unknown cell {cell!r}; use . for blank, # for a wall, a "
                    f"letter, or a legend line such as `{cell}: name`"
                )
    return parsed


def _parse_setting(line: str) -> tuple[str, object]:
    name, _, value = (part.strip() for part in line.partition(":"))
    if name.lower() == "wrap":
        if value.lower() not in _BOOLEAN_WORDS:
            raise DfarlError(f"wrap must be yes or no, not {value[:20]!r}")
        return "wrap", _BOOLEAN_WORDS[value.lower()]
    if name.lower() == "slip":
        slip = float(value) if re.fullmatch(r"(\d+\.?\d*|\.\d+)(e-?\d+)?", value) else value[:20]
        require_number("slip", slip, 1, zero=True)
        return "slip", slip
    if len(name) != 1:
        raise DfarlError(f"{name[:20]!r} is not wrap, slip or the one character of a legend line")
    if name in (START, BLANK, WALL_CELL):
        raise DfarlError(f"the legend cannot give {name} another meaning")
    held = tuple(dict.fromkeys(re.findall(r"[^\s,+]+", value)))
    for word in held:
        if not re.fullmatch(r"\w[\w-]*", word):
            raise DfarlError(f"{word[:20]!r} is not a name; list names as in `k: coffee kitchen`")
    return name, held


def _check_spacing(line: str, first_line: str) -> None:
    """Refuse spaces that may stand for floor, or that may follow the # of a comment."""
    cells, gaps = line.split(), set(re.findall(r"\s+", line))
    is_uneven = len(gaps) > 1 or (gaps and any(len(cell) > 1 for cell in cells))
    compact, spaced = sorted([cells, first_line.split()], key=len)
    is_mixed = len(compact) == 1 < len(spaced)
    if is_uneven or (is_mixed and (spaced[0] == WALL_CELL or len(spaced) != len(compact[0]))):
        raise DfarlError(
            "spaces may only separate the cells of every row evenly. Write . for floor, # for a "
            "wall and @ for the start, and begin a comment with `# ` and a word"
        )


def _check_row(row: str, above: Sequence[str], has_start: bool) -> None:
    if above and len(row) != len(above[0]):
        raise DfarlError(f"{len(row)} cells, but the first row has {len(above[0])}")
    if max(len(row), len(above) + 1) > MAX_SIDE:
        raise DfarlError(f"the map is larger than the limit of {MAX_SIDE}x{MAX_SIDE}")
    if row.count(START) + has_start > 1:
        raise DfarlError(f"a second start cell {START}")


def state_to_map(state: GridState, alphabet: Alphabet, like: Map) -> Map:
    """The map of a state whose agent is on a blank cell, with the settings and legend of `like`."""
    characters, legend = _assign_characters(alphabet, like.legend)
    cells = characters[np.asarray(state.cells)]
    cells[*np.asarray(state.position)] = START
    rows = tuple(map("".join, cells if like.wrap else cells[:-1, :-1]))
    return dataclasses.replace(like, rows=rows, legend=legend)


@functools.lru_cache(64)
def _assign_characters(alphabet: Alphabet, given: Legend) -> tuple[np.ndarray, Legend]:
    """Return a character for each symbol and then the wall, and the legend that those need."""
    legend = {cell: held for cell, held in given if held}
    known = {frozenset(held): cell for cell, held in legend.items()}
    for name, held in zip(alphabet.names, alphabet.symbols, strict=True):
        if frozenset(held) not in known and (len(name) > 1 or name in legend):
            free = (
                c
                for c in name + _SPARE_CHARACTERS
                if c.isalnum() and c not in (*legend, *alphabet.names)
            )
            cell = known[frozenset(held)] = next(free)
            legend[cell] = held
    cells = map(known.get, map(frozenset, alphabet.symbols), alphabet.names)
    return np.array([*cells, WALL_CELL]), tuple(legend.items())
