"""The finite task that an HOA file or Spot's DOT stands for.

Spot writes automata over finite words as Büchi automata too, so the file's other contents must
tell the two apart.
"""

import warnings
from collections.abc import Collection

import numpy as np

from dfarl.automata.algebra import build_canonical_dfa, equivalent
from dfarl.automata.alphabet import Alphabet
from dfarl.automata.dfa import DFA
from dfarl.automata.formulas.ltl import from_ltl, warn_of_recurrence
from dfarl.automata.formulas.syntax import parse
from dfarl.automata.omega import SINK, Clause, OmegaAutomaton, find_coreachable, find_cycle_states
from dfarl.errors import DfarlError, emit_warning

FINITE_WORDS = "finite-words"  # dfarl's own HOA property
SPOT_PROPERTY = "trans-labels"  # Spot states it of every automaton
# Spot derives these only for automata over infinite words.
INFINITE_PROPERTIES = {"terminal", "weak", "very-weak", "stutter-invariant", "stutter-sensitive"}


def read_as_finite(
    automaton: OmegaAutomaton, alphabet: Alphabet, name: str, properties: Collection[str]
) -> DFA:
    """Return the DFA of an automaton, given the `name` and the HOA `properties` in its file."""
    table, marks, start, accepting, rejecting, final = automaton
    by_states = DFA(table, final, np.int32(start))
    if FINITE_WORDS in properties:
        return by_states
    is_buchi = accepting == [Clause(SINK, 1)]
    is_state_based = is_buchi and (((marks & 1 > 0) == final[:, None]) | (marks == SINK)).all()
    may_be_finite = SPOT_PROPERTY in properties and INFINITE_PROPERTIES.isdisjoint(properties)
    if is_buchi and may_be_finite and name:  # as from Spot's ltlf2dfa
        by_transitions = _accept_on_last_transition(automaton)
        if _is_dfa_of(by_transitions, name, alphabet):
            warn_of_recurrence(parse(name, alphabet.propositions))
            return by_transitions
    # An accepting state with no edge at all has no meaning over infinite words.
    if is_state_based and (final & (marks == SINK).all(1)).any():
        return by_states

    def find_cycles(clauses: list[Clause]) -> np.ndarray:
        found = [find_cycle_states(table, marks, clause) for clause in clauses]
        return np.any([np.zeros(len(table), bool), *found], 0)

    good, may_fail = find_cycles(accepting), find_coreachable(table, find_cycles(rejecting))
    is_reachability = not find_coreachable(table, good & may_fail)[start]
    is_from_to_finite = is_state_based and may_be_finite and not name
    if is_reachability:
        return by_states if is_from_to_finite else DFA(table, ~may_fail, np.int32(start))
    stays_finished = not (find_coreachable(table, good) & ~final)[table[final]].any()
    if is_from_to_finite or (is_state_based and stays_finished):
        emit_warning(
            "the task is won in its first accepting state; to go on from there, use --forever"
        )
        return by_states
    raise DfarlError(
        'the acceptance condition does not mean "reach these states", so no finite episode can '
        "satisfy it; use --forever"
    )


def _accept_on_last_transition(automaton: OmegaAutomaton) -> DFA:
    table, is_marked = automaton.table.tolist(), (automaton.marks & 1 > 0).tolist()
    return build_canonical_dfa(
        (automaton.start, False),
        lambda state: zip(table[state[0]], is_marked[state[0]], strict=True),
        lambda state: state[1],
    )


def _is_dfa_of(dfa: DFA, formula: str, alphabet: Alphabet) -> bool:
    """Whether `dfa` is that of Spot's `formula`, where a bare X is weak and no trace is empty."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return equivalent(dfa, from_ltl(f"({formula}) & (X[!] true | last)", alphabet))
    except DfarlError:
        return False
