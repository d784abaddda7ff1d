"""Combining, minimising and batching DFAs.

`minimize`, `complement` and `pad` keep static shapes and can be traced. The rest need concrete
DFAs, because the size of the result depends on the tables.
"""

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence

import jax
import numpy as np

from dfarl.automata.arrays import (
    Array,
    find_fixed_point,
    get_namespace,
    run_fori_loop,
    run_on_host,
    scatter_min,
)
from dfarl.automata.dfa import (
    DFA,
    MAX_STATES,
    Automaton,
    dispatch_by_input,
    require_dfa,
    require_single,
)
from dfarl.errors import DfarlError, StateLimitError


@dispatch_by_input
def minimize(dfa: DFA) -> DFA:
    """Return the minimal DFA of the same language, padded to the same shape.

    States are numbered breadth first from the start, so equal languages give equal arrays.
    """
    require_dfa(dfa)
    return _renumber_breadth_first(_merge_equivalent_states(dfa))


def _merge_equivalent_states(dfa: DFA) -> DFA:
    """`dfa`, with the first of each set of equivalent states standing in for them all."""
    xp = get_namespace(dfa.table)
    states = xp.arange(dfa.num_states, dtype=xp.int32)
    successors = dfa.table.T

    def split(leader: Array) -> Array:
        # Each block is named by its first state. States that act unlike it form a new block.
        moves = leader[successors]
        differs = (moves != moves[:, leader]).any(0)
        last = xp.full_like(states, dfa.num_states)
        first_to_differ = scatter_min(last, leader, xp.where(differs, states, last))
        return xp.where(differs, first_to_differ[leader], leader)

    by_acceptance = xp.where(dfa.accepting, dfa.accepting.argmax(), dfa.accepting.argmin())
    leader = find_fixed_point(split, by_acceptance.astype(xp.int32))
    return DFA(leader[dfa.table], dfa.accepting, leader[dfa.state])


def _renumber_breadth_first(dfa: DFA) -> DFA:
    """Renumber states in breadth-first order. The unreachable become padding."""
    xp, size, symbols = get_namespace(dfa.table), dfa.num_states, dfa.num_letters + 1
    states, unseen = xp.arange(size, dtype=xp.int32), size * symbols + 1
    # A state's `first_seen` is the index of the first entry of the new table that names it.
    first_seen = xp.where(states == dfa.state, 0, unseen).astype(xp.int32)

    def visit(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        first_seen, previous = carry
        pending = xp.where(first_seen > previous, first_seen, unseen)
        entry_indices = (1 + index * symbols + xp.arange(symbols)).astype(xp.int32)
        entry_indices = xp.where(pending.min() < unseen, entry_indices, unseen)
        return scatter_min(first_seen, dfa.table[pending.argmin()], entry_indices), pending.min()

    first_seen, _ = run_fori_loop(size, visit, (first_seen, xp.int32(-1)))
    order = xp.argsort(first_seen)
    number = scatter_min(xp.full_like(states, size), order, states)
    kept = first_seen[order] < unseen
    table = xp.where(kept[:, None], number[dfa.table[order]], states[:, None])
    return DFA(table, kept & dfa.accepting[order], xp.int32(0))


@run_on_host
def canonical(dfa: DFA) -> DFA:
    """The minimal DFA without padding."""
    require_single(dfa)
    merged = _merge_equivalent_states(dfa)
    states, table = build_table(int(merged.state), merged.table.tolist().__getitem__)
    return DFA(table, dfa.accepting[states], np.int32(0))


def build_canonical_dfa[State: Hashable](
    start: State, successors: Callable[[State], Iterable[State]], accepts: Callable[[State], bool]
) -> DFA:
    """The canonical DFA of an implicit automaton; `successors` gives a state for each symbol."""
    states, table = build_table(start, successors)
    return canonical(DFA(table, np.array([accepts(state) for state in states], bool), np.int32(0)))


def build_table[State: Hashable](
    start: State, successors: Callable[[State], Iterable[State]], max_states: int = MAX_STATES
) -> tuple[list[State], np.ndarray]:
    """Return the states that `start` leads to, itself first, and their table."""
    states, indices, rows = [start], {start: 0}, []
    for state in states:
        row = []
        for successor in successors(state):
            if successor not in indices:
                indices[successor] = len(states)
                states.append(successor)
            row.append(indices[successor])
        rows.append(row)
        if len(states) > max_states:
            raise StateLimitError(max_states)
    return states, np.array(rows, np.int32)


def complement(dfa: DFA) -> DFA:
    """Accepts the words that `dfa` does not."""
    require_dfa(dfa)
    return dfa._replace(accepting=~dfa.accepting)


@run_on_host
def intersection(first: DFA, second: DFA) -> DFA:
    """Accepts the words that both accept."""
    return canonical(explore_product(first, second, operator.and_)[0])


@run_on_host
def union(first: DFA, second: DFA) -> DFA:
    """Accepts the words that either accepts."""
    return canonical(explore_product(first, second, operator.or_)[0])


def explore_product(
    first: DFA,
    second: DFA,
    acceptance: Callable[[Array, Array], Array],
    max_states: int = MAX_STATES,
) -> tuple[DFA, np.ndarray]:
    """Return the product before minimising, and the pair of each state: int[states, 2]."""
    check_same_letters([first, second])
    left, right = first.table.tolist(), second.table.tolist()
    states, table = build_table(
        (int(first.state), int(second.state)),
        lambda pair: zip(left[pair[0]], right[pair[1]], strict=True),
        max_states,
    )
    pairs = np.array(states)
    accepting = acceptance(first.accepting[pairs[:, 0]], second.accepting[pairs[:, 1]])
    return DFA(table, accepting, np.int32(0)), pairs


@run_on_host
def then(first: DFA, second: DFA) -> DFA:
    """Do `first`, and from the step after it first accepts, do `second`."""
    check_same_letters([first, second])
    shift = first.num_states
    enter = np.where(first.accepting, shift + second.state, np.arange(shift))
    table = np.concatenate([enter[first.table], shift + second.table]).tolist()
    return build_canonical_dfa(
        int(enter[first.state]),
        table.__getitem__,
        lambda state: state >= shift and second.accepting[state - shift],
    )


def equivalent(first: DFA, second: DFA) -> bool:
    """Return whether both accept the same words."""
    check_same_letters([first, second])
    one, other = (canonical(dfa) for dfa in jax.device_get([first, second]))
    return all(map(np.array_equal, one, other))


def pad[Task: Automaton](dfa: Task, num_states: int) -> Task:
    """Add unreachable, rejecting states, up to `num_states`."""
    if num_states < dfa.num_states:
        raise DfarlError(f"cannot pad a DFA of {dfa.num_states} states to {num_states}")
    xp = get_namespace(dfa.table)
    extra = np.arange(dfa.num_states, num_states, dtype=np.int32)
    rows = np.broadcast_to(extra[:, None], (*dfa.table.shape[:-2], len(extra), dfa.num_letters + 1))
    acceptances = np.zeros((*dfa.accepting.shape[:-1], len(extra)), bool)
    table = xp.concatenate([dfa.table, rows], -2)
    return dfa._replace(table=table, accepting=xp.concatenate([dfa.accepting, acceptances], -1))


@run_on_host
def stack(dfas: Sequence[DFA], num_states: int | None = None) -> DFA:
    """One batch, with a leading axis, padded to `num_states` or else to the largest."""
    if not dfas:
        raise DfarlError("there are no DFAs to stack")
    check_same_letters(dfas)
    size = num_states or max(dfa.num_states for dfa in dfas)
    return DFA(*map(np.stack, zip(*(pad(dfa, size) for dfa in dfas), strict=True)))


def check_same_letters(dfas: Sequence[DFA]) -> None:
    for dfa in dfas:
        require_single(dfa)
    sizes = sorted({dfa.num_letters for dfa in dfas})
    if len(sizes) > 1:
        raise DfarlError(f"these DFAs have different numbers of letters: {sizes}")
