"""Deterministic automata over infinite words, as HOA files and Spot's DOT hold them."""

__lazy_modules__ = ["scipy"]

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dfarl.automata.alphabet import Alphabet, Symbols
from dfarl.automata.dfa import DFA, MAX_STATES, NEVER, distances
from dfarl.automata.formulas.syntax import Token, fold, parse
from dfarl.errors import DfarlError, prefix_errors, require_integer

MAX_MARKS = 30
MAX_CLAUSES = 1024
SINK = 1 << 62  # the mark of the state that missing edges lead to
_ATOM = re.compile(r"(Fin|Inf)\s*\(\s*(!?)\s*(\d{1,9})\s*\)")


class Clause(NamedTuple):
    """Runs that meet the marks in `finite` finitely often and each in `infinite` infinitely often.

    Bit 2m of a set of marks stands for mark m, and bit 2m + 1 for its absence.
    """

    finite: int
    infinite: int


class Transition(NamedTuple):
    source: int
    symbols: Symbols
    target: int
    marks: Iterable[int]
    where: str


class OmegaAutomaton(NamedTuple):
    """`table` and `marks` are int[states, symbols]. A run that meets any clause is accepted.

    `final`, bool[states], has the states that the file itself puts in acceptance set 0.
    """

    table: np.ndarray
    marks: np.ndarray
    start: int
    accepting: list[Clause]
    rejecting: list[Clause]
    final: np.ndarray


def build_omega(
    size: int,
    start: int,
    final: Iterable[int],
    transitions: Iterable[Transition],
    condition: str,
    alphabet: Alphabet,
) -> OmegaAutomaton:
    """Return the automaton with these transitions and an acceptance such as `Fin(0) & Inf(1)`."""
    require_integer("the number of states", size, 1, MAX_STATES - 1)
    require_integer("the start state", start, 0, size - 1)
    table = np.full((size + 1, len(alphabet.symbols)), size, np.int32)
    marks = np.full(table.shape, SINK, np.int64)
    for source, symbols, target, sets, where in transitions:
        with prefix_errors(where):
            for state in (source, target):
                require_integer("a state", state, 0, size - 1)
            bits = sum(2 << 2 * mark for mark in range(MAX_MARKS))
            for mark in set(sets):
                require_integer("an acceptance set", mark, 0, MAX_MARKS - 1)
                bits ^= 3 << 2 * mark
            chosen = alphabet.mask(symbols)
            differs = (table[source] != target) | (marks[source] != bits)
            for column in np.flatnonzero(chosen & differs & (table[source] < size))[:1]:
                raise DfarlError(
                    f"state {source} is nondeterministic: {alphabet.names[column]!r} has two "
                    "edges. Spot's --deterministic --generic writes a deterministic automaton"
                )
        table[source, chosen], marks[source, chosen] = target, bits
    accepting, rejecting = _parse_acceptance(condition)
    accepting = [Clause(finite | SINK, infinite) for finite, infinite in accepting]
    return OmegaAutomaton(
        table,
        marks,
        start,
        accepting,
        [*rejecting, Clause(0, SINK)],
        np.isin(range(size + 1), list(final)),
    )


def _parse_acceptance(condition: str) -> tuple[list[Clause], list[Clause]]:
    """Return the disjunctive normal forms of an acceptance condition and of its negation."""

    def conjoin(left: list[Clause], right: list[Clause]) -> list[Clause]:
        if len(left) * len(right) > MAX_CLAUSES:
            raise DfarlError(f"the acceptance has more cases than the limit of {MAX_CLAUSES:,}")
        pairs = (Clause(a.finite | b.finite, a.infinite | b.infinite) for a in left for b in right)
        return [clause for clause in dict.fromkeys(pairs) if not clause.finite & clause.infinite]

    def combine(token: Token, *parts: tuple[list[Clause], list[Clause]]) -> tuple[list, list]:
        if token.kind == "&":
            return conjoin(parts[0][0], parts[1][0]), parts[0][1] + parts[1][1]
        if token.kind == "|":
            return parts[0][0] + parts[1][0], conjoin(parts[0][1], parts[1][1])
        if token.text in ("t", "f"):
            return ([Clause(0, 0)], []) if token.text == "t" else ([], [Clause(0, 0)])
        if not (atom := _ATOM.fullmatch(token.text)):
            raise DfarlError(f"unexpected {token.text[:40]!r}")
        require_integer("an acceptance set", int(atom[3]), 0, MAX_MARKS - 1)
        bit = 1 << 2 * int(atom[3]) + bool(atom[2])
        finite, infinite = [Clause(bit, 0)], [Clause(0, bit)]
        return (finite, infinite) if atom[1] == "Fin" else (infinite, finite)

    with prefix_errors("the acceptance condition"):
        return fold(parse(_ATOM.sub(r'"\g<0>"', condition), ("t", "f")), combine)


def find_cycle_states(table: np.ndarray, marks: np.ndarray, clause: Clause) -> np.ndarray:
    """Return the states on a cycle that meets `clause`: bool[states]."""
    sources, columns = np.nonzero(marks & clause.finite == 0)
    targets, size = table[sources, columns], len(table)
    graph = sparse.coo_array((np.ones(len(sources)), (sources, targets)), (size, size))
    _, component = sparse.csgraph.connected_components(graph, connection="strong")
    inner = component[sources] == component[targets]
    first_seen = np.zeros(size, np.int64)
    np.bitwise_or.at(first_seen, component[sources[inner]], marks[sources[inner], columns[inner]])
    has_cycle = np.isin(component, component[sources[inner]])
    return has_cycle & (first_seen[component] & clause.infinite == clause.infinite)


def find_coreachable(table: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Return the states from which one of `states` can be reached: bool[states]."""
    return distances(DFA(table, states, np.int32(0))) < NEVER
