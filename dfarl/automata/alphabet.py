"""Propositions, and the symbols that they make: the columns of a table."""

import dataclasses
import functools
import itertools
import operator
import string
from collections.abc import Iterable
from typing import Any

import numpy as np

from dfarl.automata.dfa import DFA, Automaton, require_single
from dfarl.errors import DfarlError

BLANK = "."
MAX_FREE_PROPOSITIONS = 12  # propositions, where every subset is a symbol
MAX_SYMBOLS = 2**MAX_FREE_PROPOSITIONS

type Symbols = int  # a set of symbols, with bit i for column i


class UnknownNameError(DfarlError):
    """A task uses a name that the alphabet lacks."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


class TooManyPropositionsError(DfarlError):
    """Free propositions have more subsets than a table can have columns."""

    def __init__(self, names: tuple[str, ...]) -> None:
        super().__init__(
            f"{len(names)} propositions have too many subsets; past {MAX_FREE_PROPOSITIONS}, a "
            "world must list its `assignments`, the sets of names that can hold together"
        )
        self.names = names


class OverlappingLabelsError(DfarlError):
    """A symbol matches the labels of two transitions from one state to different states."""


@dataclasses.dataclass(frozen=True)
class Alphabet:
    """Propositions, and the sets of them that can hold together. Each set is a *symbol*.

    Build one with `of_letters` or `of_sets`. The empty set, the blank, is the last symbol.
    `absent` marks symbols that have a column, though the world at hand never shows them.
    """

    propositions: tuple[str, ...]
    symbols: tuple[tuple[str, ...], ...]
    absent: Symbols = 0

    @classmethod
    def of_letters(cls, letters: Iterable[str]) -> "Alphabet":
        """One letter holds at a time, or none."""
        names = _validate_names(letters)
        return cls.of_sets(names, [*((name,) for name in names), ()])

    @classmethod
    def of_sets(
        cls, propositions: Iterable[str], assignments: Iterable[Iterable[str]] | None = None
    ) -> "Alphabet":
        """The `assignments` can hold, or by default every subset of the propositions."""
        names = _validate_names(propositions)
        if assignments is None:
            if len(names) > MAX_FREE_PROPOSITIONS:
                raise TooManyPropositionsError(names)
            assignments = (
                [name for bit, name in enumerate(names) if number >> bit & 1]
                for number in range(2 ** len(names))
            )
        symbols = []
        for assignment in itertools.islice(assignments, MAX_SYMBOLS + 1):
            held = split_symbol(assignment) if isinstance(assignment, str) else list(assignment)
            for name in set(held) - set(names):
                raise DfarlError(f"an assignment has {name!r}, which is not among {list(names)}")
            symbols.append(tuple(name for name in names if name in held))
        if len(symbols) > MAX_SYMBOLS:
            raise DfarlError(f"there are more symbols than the limit of {MAX_SYMBOLS:,}")
        if len(set(symbols)) < 2:
            raise DfarlError("at least two different assignments must be able to hold")
        return cls(names, tuple(sorted(dict.fromkeys(symbols), key=lambda held: not held)))

    @property
    def num_letters(self) -> int:
        """The symbols but the last, as `DFA.num_letters` counts them."""
        return len(self.symbols) - 1

    @property
    def all_symbols(self) -> Symbols:
        return (1 << len(self.symbols)) - 1

    @functools.cached_property
    def is_letters(self) -> bool:
        """Whether symbol i is proposition i alone, and the last is the blank."""
        return self.symbols == (*((name,) for name in self.propositions), ())

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """Each symbol as text, such as `blue+green`."""
        return tuple("+".join(held) or BLANK for held in self.symbols)

    @functools.cached_property
    def holds(self) -> np.ndarray:
        """bool[symbols, propositions]."""
        return np.array([[name in held for name in self.propositions] for held in self.symbols])

    @functools.cached_property
    def _extents(self) -> dict[str, Symbols]:
        columns = np.column_stack([self.holds, ~self.holds.any(1)]).T
        return dict(zip([*self.propositions, BLANK], map(as_symbols, columns), strict=True))

    def where(self, name: str) -> Symbols:
        """Return the symbols in which a proposition holds; for `.`, the one in which none does."""
        if name not in self._extents:
            kind = "letter" if self.is_letters else "proposition"
            known = ", ".join(self.propositions)
            raise UnknownNameError(f"unknown {kind} {name[:40]!r}; the {kind}s are {known}", name)
        return self._extents[name]

    def find_extent(self, names: frozenset[str]) -> Symbols:
        """Return the symbols in which all of `names` hold; for no name, the blank."""
        return functools.reduce(operator.and_, map(self.where, names or [BLANK]))

    @functools.cached_property
    def columns(self) -> dict[frozenset[str], int]:
        return {frozenset(held): column for column, held in enumerate(self.symbols)}

    def mask(self, symbols: Symbols) -> np.ndarray:
        """Return a set of symbols as bool[symbols]."""
        packed = np.frombuffer(symbols.to_bytes(len(self.symbols) // 8 + 1, "little"), np.uint8)
        return np.unpackbits(packed, bitorder="little")[: len(self.symbols)].astype(bool)


def as_symbols(mask: np.ndarray) -> Symbols:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def split_symbol(symbol: str) -> list[str]:
    return [] if symbol.strip() == BLANK else [name.strip() for name in symbol.split("+")]


def as_alphabet(source: Any) -> Alphabet:
    """Return the alphabet of a world, or of a sequence of letters."""
    if isinstance(source, Alphabet):
        return source
    if getattr(source, "propositions", None) is not None:
        listed = getattr(source, "assignments", None)
        if listed is not None:
            # A set of sets has no order of its own, and the columns must never move.
            unordered = isinstance(listed, set | frozenset)
            listed = [held if isinstance(held, str) else tuple(sorted(held)) for held in listed]
            listed = tuple(sorted(listed, key=str) if unordered else listed)
        return _of_sets(_require_ordered(source.propositions), listed)
    letters = getattr(source, "alphabet", source)
    return letters if isinstance(letters, Alphabet) else _of_letters(_require_ordered(letters))


_of_sets, _of_letters = (
    functools.lru_cache(64)(f) for f in (Alphabet.of_sets, Alphabet.of_letters)
)


def _require_ordered(names: Any) -> tuple[str, ...]:
    if isinstance(names, set | frozenset) or not isinstance(names, Iterable):
        raise DfarlError(f"expected a world, or names in a list or tuple, not {names!r:.60}")
    return tuple(names)


def _validate_names(names: Iterable[str]) -> tuple[str, ...]:
    names = tuple(names)
    if not names or len(set(names)) < len(names) or not all(map(_is_name, names)):
        raise DfarlError(
            "an alphabet must list distinct names such as 'a' or 'red_door', without any of "
            f'+ , " \\ in them, not {list(names)!s:.200}'
        )
    return names


def _is_name(name: object) -> bool:
    plain = isinstance(name, str) and name.isprintable() and name == name.strip()
    return plain and name not in ("", BLANK) and not set(str(name)) & set('+,"\\')


def make_letter_names(count: int) -> tuple[str, ...]:
    """`a` to `z`, then `a1` to `z1`, and so on."""
    return tuple(f"{string.ascii_lowercase[i % 26]}{i // 26 or ''}" for i in range(count))


LETTERS = make_letter_names(12)


def resolve_alphabet(dfa: Automaton, source: Any = None) -> Alphabet:
    """The alphabet of `source`, provided that it fits `dfa`. The default is `a`, `b` and so on."""
    alphabet = as_alphabet(make_letter_names(dfa.num_letters) if source is None else source)
    if alphabet.num_letters != dfa.num_letters:
        raise DfarlError(
            f"the task has {dfa.num_letters} letters and the world has {alphabet.num_letters}, "
            "not counting the blank; build it with as_dfa(task, world)"
        )
    return alphabet


def group_edges(dfa: DFA) -> list[dict[int, Symbols]]:
    """For each state of a concrete DFA, the symbols that lead to each next state."""
    require_single(dfa)
    found: list[dict[int, Symbols]] = []
    for row in dfa.table.tolist():
        found.append({})
        for column, target in enumerate(row):
            found[-1][target] = found[-1].get(target, 0) | 1 << column
    return found
