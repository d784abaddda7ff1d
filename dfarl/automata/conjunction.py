"""Conjunctions: DFAs that advance side by side, in place of their product."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.algebra import (
    build_canonical_dfa,
    canonical,
    check_same_letters,
    explore_product,
    pad,
)
from dfarl.automata.arrays import Array, get_namespace
from dfarl.automata.dfa import DFA, MAX_STATES, NEVER, distances, validate_dfa
from dfarl.errors import DfarlError, StateLimitError, require_integer

MAX_CONJUNCTS = 64
SMALL_PRODUCT = 256  # states; up to here the product replaces the conjunction
_MINIMIZATION_SLACK = 4  # how many times larger than its limit a product may be before minimising


class Conjunction(NamedTuple):
    """DFAs that read the same symbols. It accepts when all do, and is rejected when one is.

    The conjuncts are disjoint parts of one table, so an encoder embeds them all in one pass. A
    conjunct keeps reading after it accepts.

    Attributes:
        table: int32[states, letters + 1].
        accepting: bool[states].
        state: int32[conjuncts], each conjunct's current state.
    """

    table: Array
    accepting: Array
    state: Array

    @property
    def num_states(self) -> int:
        """Rows of the table: the states of all conjuncts, padding included."""
        return self.table.shape[-2]

    @property
    def num_letters(self) -> int:
        return self.table.shape[-1] - 1

    @property
    def state_shape(self) -> tuple[int, ...]:
        return np.shape(self.state)[-1:]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        leading = self.table.shape[:-2], self.accepting.shape[:-1], np.shape(self.state)[:-1]
        return np.broadcast_shapes(*leading)

    def join_distances(self, goal_distances: Array) -> Array:
        """Return the sum over the conjuncts, [..., conjuncts], or `NEVER` if one is dead: [...]."""
        xp, is_dead = get_namespace(goal_distances), goal_distances == NEVER
        total = xp.where(is_dead, 0, goal_distances).sum(-1, dtype=xp.int32)
        return xp.where(is_dead.any(-1), NEVER, total)

    # The `Task` interface. The task state is `state`, and there is one branch.

    def get_policy_dfa(self, shows_all_laps: bool = True) -> "Conjunction":
        return self

    def init_state(self) -> jax.Array:
        return jnp.asarray(self.state, jnp.int32)

    def advance_state(self, state: jax.Array, symbol: jax.Array) -> jax.Array:
        return jnp.asarray(self.table)[state, symbol].astype(jnp.int32)

    def get_branch_states(self, state: jax.Array) -> jax.Array:
        return state[None]

    def get_lap_count(self, state: jax.Array) -> jax.Array:
        return jnp.int32(0)


type FiniteTask = DFA | Conjunction


def as_conjunction(task: FiniteTask) -> Conjunction:
    """Return a DFA, or a batch of them, as a conjunction of one."""
    if isinstance(task, Conjunction):
        return task
    return Conjunction(task.table, task.accepting, task.state[..., None])


def as_table(task: FiniteTask) -> DFA:
    """Return the DFA with the table of `task`, for functions that serve all of its states."""
    return task if isinstance(task, DFA) else DFA(task.table, task.accepting, task.state[..., 0])


def conjoin(dfas: Sequence[DFA]) -> Conjunction:
    """Return the conjunction of concrete DFAs over one alphabet, on the host."""
    require_integer("the number of conjuncts", len(dfas), 1, MAX_CONJUNCTS)
    dfas = [validate_dfa(dfa) for dfa in dfas]
    check_same_letters(dfas)
    *offsets, total = np.cumsum([0, *(dfa.num_states for dfa in dfas)], dtype=np.int32)
    require_integer("the conjuncts' total number of states", int(total), 1, MAX_STATES)
    return Conjunction(
        np.concatenate([dfa.table + offset for dfa, offset in zip(dfas, offsets, strict=True)]),
        np.concatenate([dfa.accepting for dfa in dfas]),
        np.array([dfa.state for dfa in dfas], np.int32) + offsets,
    )


def split_conjunction(task: FiniteTask) -> list[DFA]:
    """Return the canonical DFA of each conjunct of one concrete task, without padding conjuncts."""
    table, accepting, states = validate_task(as_conjunction(jax.device_get(task)))
    rows = table.tolist()
    dfas = [build_canonical_dfa(q, rows.__getitem__, accepting.__getitem__) for q in states]
    return [dfa for dfa in dfas if not dfa.accepting.all()] or dfas[:1]


def validate_task(task: FiniteTask) -> FiniteTask:
    """`validate_dfa` for either type of task."""
    if not isinstance(task, Conjunction):
        return validate_dfa(task)
    states = np.asarray(task.state)
    if states.ndim != 1:
        raise DfarlError(f"a conjunction's state must have one axis, not the shape {states.shape}")
    require_integer("the number of conjuncts", len(states), 1, MAX_CONJUNCTS)
    for state in states.min(), states.max():
        table, accepting, _ = validate_dfa(DFA(task.table, task.accepting, state))
    return Conjunction(table, accepting, states.astype(np.int32))


def build_product(dfas: Sequence[DFA], max_states: int = MAX_STATES) -> DFA:
    """Return the canonical product of concrete DFAs, or raise `StateLimitError`."""
    # Conjuncts that can be rejected come first, since they may cut off most of the product.
    product, *others = sorted(dfas, key=_is_monotone)
    for other in others:
        limit = min(_MINIMIZATION_SLACK * max_states, MAX_STATES)
        product = canonical(explore_product(product, other, operator.and_, limit)[0])
        if product.num_states > max_states:
            raise StateLimitError(max_states)
    return product


def simplify_conjuncts(dfas: Sequence[DFA]) -> FiniteTask:
    """Return the product of canonical `dfas` if it is small, and else their conjunction."""
    distinct = list({(d.table.tobytes(), d.accepting.tobytes()): d for d in dfas}.values())
    try:
        return build_product(distinct, SMALL_PRODUCT)
    except StateLimitError:
        distinct = [dfa for dfa in distinct if not dfa.accepting.all()]
    if len(distinct) > MAX_CONJUNCTS:
        try:
            return build_product(distinct)
        except StateLimitError:
            raise DfarlError(
                f"the task has {len(distinct):,} conjuncts, and the limit is {MAX_CONJUNCTS}"
            ) from None
    merged = _merge_conflicting_pairs(distinct)
    empty = [dfa for dfa in merged if not dfa.accepting.any()]
    return (empty or merged)[0] if empty or len(merged) == 1 else conjoin(merged)


def stack_conjunctions(
    tasks: Sequence[FiniteTask], num_states: int | None = None, conjunct_count: int | None = None
) -> Conjunction:
    """Return one batch of concrete tasks. The padding conjuncts are at an added accepting sink."""
    conjunctions = [as_conjunction(task) for task in jax.device_get(list(tasks))]
    size = num_states or 1 + max(task.num_states for task in conjunctions)
    count = conjunct_count or max(len(task.state) for task in conjunctions)

    def pad_task(task: Conjunction) -> tuple[Array, ...]:
        table, accepting, _ = pad(as_table(task), size)
        accepting[-1] = True
        padding = np.full(count - len(task.state), size - 1, np.int32)
        return table, accepting, np.append(task.state, padding)

    return Conjunction(*map(np.stack, zip(*map(pad_task, conjunctions), strict=True)))


def _is_monotone(dfa: DFA) -> bool:
    """Return whether no word rejects `dfa`, and none leads from acceptance out of it."""
    return bool((distances(dfa) < NEVER).all() and dfa.accepting[dfa.table[dfa.accepting]].all())


def _merge_conflicting_pairs(dfas: Sequence[DFA]) -> list[DFA]:
    """Replace two conjuncts by their product if some word makes them unsatisfiable only together.

    `F b & G (a -> G !b)` is such a pair: after `a`, neither conjunct alone shows the rejection.
    """
    merged: list[DFA] = []
    for dfa in dfas:
        for index in reversed(range(len(merged))):
            if (product := _find_conflict(merged[index], dfa)) is not None:
                dfa = product
                del merged[index]
        merged.append(dfa)
    return merged


def _find_conflict(first: DFA, second: DFA) -> DFA | None:
    """Return the product of two conflicting conjuncts, unless it is large."""
    if _is_monotone(first) and _is_monotone(second):
        return None
    try:
        product, pairs = explore_product(first, second, operator.and_, 2 * SMALL_PRODUCT)
    except StateLimitError:
        return None
    are_alive = (distances(first) < NEVER)[pairs[:, 0]] & (distances(second) < NEVER)[pairs[:, 1]]
    return canonical(product) if (are_alive & (distances(product) == NEVER)).any() else None
