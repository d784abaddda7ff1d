"""The DFA pytree, and pure functions that work on one DFA or a batch, under jit or without."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.arrays import (
    Array,
    find_fixed_point,
    get_namespace,
    is_traced,
    run_on_host,
    scatter_min,
)
from dfarl.errors import DfarlError, require_integer

MAX_STATES = 8192
NEVER = 2**30  # the distance to something that cannot be reached
ALREADY_SATISFIED = "is already satisfied (for one that never ends, use --forever)"
NEVER_SATISFIABLE = "can never be satisfied"


class DFA(NamedTuple):
    """An automaton that reads one symbol of an `Alphabet` a step. The blank is the last column.

    Attributes:
        table: int32[states, letters + 1], the next state for each state and symbol.
        accepting: bool[states].
        state: int32[], the current state. Advancing moves this and leaves the table alone.
    """

    table: Array
    accepting: Array
    state: Array

    @property
    def num_states(self) -> int:
        """Rows of the table, padding included."""
        return self.table.shape[-2]

    @property
    def num_letters(self) -> int:
        return self.table.shape[-1] - 1

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes, which are none for one DFA."""
        leading = self.table.shape[:-2], self.accepting.shape[:-1], np.shape(self.state)
        return np.broadcast_shapes(*leading)

    @property
    def state_shape(self) -> tuple[int, ...]:
        """The shape of `state` for one task. A `Conjunction` has an axis there."""
        return ()

    def join_distances(self, goal_distances: Array) -> Array:
        """Return the task's distance to acceptance, from those at its `state`."""
        return goal_distances

    # The `Task` interface. The task state is the DFA state, and there is one branch.

    def get_policy_dfa(self, shows_all_laps: bool = True) -> "DFA":
        return self

    def init_state(self) -> jax.Array:
        return jnp.asarray(self.state, jnp.int32)

    def advance_state(self, state: jax.Array, symbol: jax.Array) -> jax.Array:
        return jnp.asarray(self.table)[state, symbol].astype(jnp.int32)

    def get_branch_states(self, state: jax.Array) -> jax.Array:
        return state[None]

    def get_lap_count(self, state: jax.Array) -> jax.Array:
        return jnp.int32(0)


class Automaton(Protocol):
    """A `DFA` or a `Conjunction`: a named tuple of a `table`, `accepting` and a `state`."""

    @property
    def table(self) -> Array: ...
    @property
    def accepting(self) -> Array: ...
    @property
    def state(self) -> Array: ...
    @property
    def num_states(self) -> int: ...
    @property
    def num_letters(self) -> int: ...
    @property
    def state_shape(self) -> tuple[int, ...]: ...
    @property
    def batch_shape(self) -> tuple[int, ...]: ...
    def join_distances(self, goal_distances: Array) -> Array: ...
    def _replace(
        self, *, table: Array = ..., accepting: Array = ..., state: Array = ...
    ) -> Self: ...


def require_dfa(dfa: object) -> None:
    if not isinstance(dfa, DFA):
        raise DfarlError(f"expected a DFA, not a {type(dfa).__name__}; as_dfa returns one")


def require_single(dfa: DFA) -> None:
    require_dfa(dfa)
    if dfa.batch_shape:
        raise DfarlError(f"expected one DFA, not a batch of shape {dfa.batch_shape}")


def broadcast_dfa[Task: Automaton](dfa: Task, shape: tuple[int, ...]) -> Task:
    """`dfa` with the leading axes `shape` on every field."""
    return dfa._replace(
        table=jnp.broadcast_to(dfa.table, shape + dfa.table.shape[-2:]),
        accepting=jnp.broadcast_to(dfa.accepting, shape + dfa.accepting.shape[-1:]),
        state=jnp.broadcast_to(dfa.state, shape + dfa.state_shape),
    )


def vmap_over_axes(function: Callable[..., Any], count: int) -> Callable[..., Any]:
    """`function`, mapped over `count` leading axes."""
    for _ in range(count):
        function = jax.vmap(function)
    return function


def dispatch_by_input[Function: Callable[..., Any]](function: Function) -> Function:
    """Run a function of one DFA on the host if it is concrete, and else in JAX, over any batch."""

    @functools.wraps(function)
    def run(dfa: Automaton) -> Any:
        if shape := dfa.batch_shape:
            return vmap_over_axes(function, len(shape))(broadcast_dfa(dfa, shape))
        return function(broadcast_dfa(dfa, ())) if is_traced(dfa) else run_on_host(function)(dfa)

    return run  # type: ignore[return-value]


def make_dfa(table: Any, accepting: Any, start: Any = 0) -> DFA:
    """Build a DFA from a table [states, letters + 1] and a Boolean per state, or refuse."""
    return jax.device_put(validate_dfa(DFA(table, accepting, start)))


def validate_dfa(dfa: DFA) -> DFA:
    """`dfa` as NumPy arrays of the standard types, provided that every index is in range."""
    try:
        table, accepting, start = map(np.asarray, dfa)
    except ValueError:
        raise DfarlError("the rows of a DFA's table must all have the same length") from None
    if table.ndim > 2:
        raise DfarlError(f"expected one DFA, not a batch of shape {table.shape[:-2]}")
    if table.ndim != 2 or table.shape[1] < 2 or table.dtype.kind not in "iu":
        raise DfarlError(
            "a DFA's table must hold integers, with a row for each state and a column for each "
            f"letter and for the blank; got {table.dtype}{list(table.shape)}"
        )
    states = len(table)
    require_integer("the number of states", states, 1, MAX_STATES)
    if accepting.shape != (states,) or accepting.dtype != bool:
        raise DfarlError(f"accepting must be {states} Booleans, one for each state")
    require_integer("the start state", start.tolist(), 0, states - 1)
    for row, column in np.argwhere((table < 0) | (table >= states))[:1]:
        raise DfarlError(
            f"table[{row}, {column}] is {table[row, column]}, but the states are 0 to {states - 1}"
        )
    return DFA(table.astype(np.int32), accepting, np.int32(start))


def advance[Task: Automaton](dfa: Task, symbol: Array) -> Task:
    """Read one symbol, int[...]. The blank is `dfa.num_letters`."""
    require_symbols(dfa.num_letters, symbol)
    batch: Any = np.indices(dfa.table.shape[:-2], np.int32, sparse=True)
    *batch, symbol = (
        jnp.reshape(index, jnp.shape(index) + (1,) * len(dfa.state_shape))
        for index in (*batch, jnp.asarray(symbol))
    )
    return dfa._replace(state=jnp.asarray(dfa.table)[*batch, dfa.state, symbol])


def compute_state_sequence(dfa: Automaton, word: Array) -> jax.Array:
    """The state before each symbol of `word`, int[..., n], and after the last: [..., n + 1].

    For a conjunction, that is [..., conjuncts, n + 1].
    """
    require_symbols(dfa.num_letters, word)
    return _compute_state_sequence(dfa, jnp.asarray(word, jnp.int32))


@jax.jit
def _compute_state_sequence(dfa: Automaton, word: jax.Array) -> jax.Array:
    def step(state: Array, symbol: Array) -> tuple[Array, Array]:
        return advance(dfa._replace(state=state), symbol).state, state

    shape = np.broadcast_shapes(dfa.batch_shape, word.shape[:-1])
    first = jnp.broadcast_to(dfa.state, shape + dfa.state_shape).astype(dfa.table.dtype)
    last, before = jax.lax.scan(step, first, jnp.moveaxis(word, -1, 0))
    return jnp.moveaxis(jnp.concatenate([before, last[None]]), 0, -1)


def run[Task: Automaton](dfa: Task, word: Array) -> Task:
    """Read a whole word, int[..., n]."""
    return dfa._replace(state=compute_state_sequence(dfa, word)[..., -1])


@dispatch_by_input
def is_accepting(dfa: Automaton) -> Array:
    """Return whether the current state accepts: bool[]."""
    return dfa.accepting[dfa.state].all()


@dispatch_by_input
def is_dead(dfa: Automaton) -> Array:
    """Return whether no word leads from the current state to acceptance: bool[].

    For a conjunction, that is whether this holds of some conjunct.
    """
    return get_goal_distance(dfa) == NEVER


@dispatch_by_input
def get_goal_distance(dfa: Automaton) -> Array:
    """Return the stages to acceptance, summed over any conjuncts, or `NEVER`: int32[]."""
    return dfa.join_distances(distances(dfa)[dfa.state])


@dispatch_by_input
def distances(dfa: Automaton) -> Array:
    """The fewest symbols from each state to acceptance, `NEVER` if it is dead: int32[states]."""
    xp = get_namespace(dfa.table)
    successors = dfa.table.T
    return find_fixed_point(
        lambda goal_distances: xp.minimum(goal_distances, 1 + goal_distances[successors].min(0)),
        xp.where(dfa.accepting, 0, NEVER).astype(xp.int32),
    )


@dispatch_by_input
def reachable(dfa: Automaton) -> Array:
    """Return which states some word leads to from the current one: bool[states]."""
    xp = get_namespace(dfa.table)
    unseen = find_fixed_point(
        lambda unseen: scatter_min(unseen, dfa.table, unseen[:, None]),
        (xp.arange(dfa.num_states)[:, None] != dfa.state).all(-1).astype(xp.int32),
    )
    return unseen == 0


def is_undecided(distance: Array) -> Array:
    """Return whether a state at this distance from acceptance is neither accepted nor rejected."""
    return (distance > 0) & (distance < NEVER)


def get_trivial_task_reason(dfa: Automaton) -> str | None:
    """Why a concrete task needs no episode, as the end of a sentence, or None if it needs one."""
    if is_accepting(dfa):
        return ALREADY_SATISFIED
    return NEVER_SATISFIABLE if is_dead(dfa) else None


def get_exit_mask(dfa: Automaton) -> Array:
    """Return which symbols lead out of each state: bool[..., states, letters + 1]."""
    return dfa.table != np.arange(dfa.num_states, dtype=np.int32)[:, None]


def count_exits(dfas: Automaton) -> int:
    """The most symbols that lead out of one state of a concrete DFA or batch, and at least 1."""
    return max(1, int(get_exit_mask(jax.device_get(dfas)).sum(-1).max()))


def require_symbols(num_letters: int, symbols: Array) -> None:
    # JAX would clamp a bad index. Traced symbols come from a world, whose labels `play` checks.
    if getattr(symbols, "dtype", None) == np.bool_:
        raise DfarlError("a symbol is a column's number; for a label, use symbol_of(world, state)")
    require_indices("a symbol", symbols, num_letters + 1)


def require_indices(name: str, values: Array, count: int) -> None:
    """Refuse concrete `values` that are not all from 0 to `count` - 1."""
    if not is_traced(values):
        for value in np.unique(values).tolist():
            require_integer(name, value, 0, count - 1)
