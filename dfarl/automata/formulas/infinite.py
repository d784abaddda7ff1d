"""LTL over infinite traces, compiled by following each obligation of its normal form."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from dfarl.automata.alphabet import Alphabet
from dfarl.automata.conjunction import MAX_CONJUNCTS
from dfarl.automata.forever import (
    LAP,
    NO_EVENT,
    RESET,
    Branch,
    explore_branch,
)
from dfarl.automata.forever_conjunction import LapAutomaton, explore_lap_automaton
from dfarl.automata.formulas.bdd import FALSE, TRUE
from dfarl.automata.formulas.ltl import Progression
from dfarl.automata.formulas.normal_form import (
    NormalFormula,
    Obligations,
    find_disjuncts,
    ignores_prefixes,
)
from dfarl.automata.formulas.syntax import Formula, Token
from dfarl.errors import require_integer


def iterate_formula_branches(formula: Formula, alphabet: Alphabet) -> Iterator[Branch | None]:
    """Yield a branch for each way in which `formula` can hold, or None for one that cannot."""
    progression = Progression(alphabet)
    for obligations in find_disjuncts(formula):
        yield _build_branch(_Monitors(obligations, progression))


def split_obligations(formula: Formula, alphabet: Alphabet) -> list[LapAutomaton] | None:
    """Return an automaton for each obligation, or None if `formula` has alternatives."""
    disjuncts = find_disjuncts(formula)
    if len(disjuncts) != 1:
        return None
    parts = sorted({part for whole in disjuncts[0] for part in _split_and(whole)}, key=str)
    require_integer("the number of conjuncts", len(parts), 1, MAX_CONJUNCTS - 1)
    monitors = (_Monitors(frozenset([part]), Progression(alphabet)) for part in parts)
    return [
        explore_lap_automaton(m.start, m.get_successors, m.get_event, m.restart) for m in monitors
    ]


def _split_and(formula: NormalFormula) -> list[NormalFormula]:
    if formula.kind != "&":
        return [formula]
    return [conjunct for part in formula.parts for conjunct in _split_and(part)]


class _Monitor(NamedTuple):
    """What remains of an obligation's round, what waits for the next, and whether one was met."""

    current: int
    queued: int
    is_met: bool


class _Monitors:
    """The automaton of some obligations. A state is `(goals, safety, *monitors)`, or None."""

    def __init__(self, obligations: Obligations, progression: Progression) -> None:
        self._progression, ordered = progression, sorted(obligations, key=str)
        goals = self._conjoin(f for f in ordered if f.is_goal)
        safety = self._conjoin(f for f in ordered if f.is_safety and not f.is_goal)
        # `G goal` needs each round of its instances to end as true, and `F safety` some round never
        # to end as false. A new instance begins at every step, and waits for the next round.
        self._lasting = [f for f in ordered if not (f.is_goal or f.is_safety)]
        self._instances = [self._make_node(f.parts[0]) for f in self._lasting]
        self._ends = [TRUE if f.kind == "G" else FALSE for f in self._lasting]
        self._get_next_monitors = functools.cache(self._progress_monitor)
        self.start = goals, safety, *(_Monitor(end, end, False) for end in self._ends)

    def get_successors(self, state: Any) -> list[Any]:
        """Return the state after each symbol, before any `restart`."""
        if state is None:
            return [None] * len(self._progression.alphabet.symbols)
        rows = (
            *map(self._progression.progress, state[:2]),
            *map(self._get_next_monitors, itertools.count(), state[2:]),
        )
        return [None if self._is_dead(after) else after for after in zip(*rows, strict=True)]

    def get_event(self, state: Any) -> int:
        """Return what entering `state` does to the lap count."""
        if state is None:
            return NO_EVENT
        if any(monitor.current == FALSE for monitor in state[2:]):
            return RESET
        is_lap = state[0] == TRUE and all(m.is_met for m in self._get_recurring(state))
        return LAP if is_lap else NO_EVENT

    def restart(self, state: Any) -> Any:
        """Return the state in which the next lap begins."""
        return *state[:2], *(monitor._replace(is_met=False) for monitor in state[2:])

    def _get_recurring(self, state: Any) -> Iterator[_Monitor]:
        return itertools.compress(state[2:], self._ends)

    def _is_dead(self, state: Any) -> bool:
        return FALSE in state[:2] or any(FALSE in m[:2] for m in self._get_recurring(state))

    def _make_node(self, formula: NormalFormula) -> int:
        operands = map(self._make_node, formula.parts)
        return self._progression.combine(Token(formula.kind, formula.name, 0), *operands)

    def _conjoin(self, formulas: Iterator[NormalFormula]) -> int:
        choose, nodes = self._progression.diagrams.choose, map(self._make_node, formulas)
        return functools.reduce(lambda a, b: choose(a, b, FALSE), nodes, TRUE)

    def _progress_monitor(self, index: int, monitor: _Monitor) -> list[_Monitor]:
        choose, after = self._progression.diagrams.choose, self._progression.progress
        end, instance = self._ends[index], self._instances[index]
        if end == TRUE and ignores_prefixes(self._lasting[index]):
            # One instance a lap is enough, and each lap then starts with a new one.
            remains = after(
                instance if monitor.current == TRUE and not monitor.is_met else monitor.current
            )
            return [
                _Monitor(TRUE if now == instance else now, TRUE, now == TRUE) for now in remains
            ]
        joined = (
            choose(monitor.queued, instance, FALSE)
            if end
            else choose(monitor.queued, TRUE, instance)
        )
        now, pending = (joined, end) if monitor.current == end else (monitor.current, joined)
        monitors = []
        for current, queued in zip(after(now), after(pending), strict=True):
            # A queued instance that the current round implies needs no state of its own.
            is_implied = end == TRUE and choose(current, queued, TRUE) == TRUE
            is_met = bool(end) and (monitor.is_met or current == TRUE)
            monitors.append(_Monitor(current, TRUE if is_implied else queued, is_met))
        return monitors


def _build_branch(monitors: _Monitors) -> Branch | None:
    def iterate_steps(state: Any) -> Iterator[tuple[Any, int]]:
        for successor in monitors.get_successors(state):
            event = monitors.get_event(successor)
            yield monitors.restart(successor) if event == LAP else successor, event

    return explore_branch(monitors.start, iterate_steps)
