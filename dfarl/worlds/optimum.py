"""The exact optimum on grid x DFA. It scores policies; no policy consults it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.arrays import Array, is_traced
from dfarl.automata.conjunction import Conjunction, FiniteTask, build_product, split_conjunction
from dfarl.automata.dfa import DFA, NEVER, broadcast_dfa, vmap_over_axes
from dfarl.automata.forever import DEAD, LAP, RESET, Forever
from dfarl.errors import DfarlError
from dfarl.worlds.cells import GridState, gather_successor_values


class _SweepState(NamedTuple):
    values: jax.Array
    sweep_count: jax.Array
    changed: jax.Array


def _gather_entry_values(values: jax.Array, table: Array, cells: Array) -> jax.Array:
    """`values` [states, rows, columns] at the state that entering each cell leads to."""
    successors = jnp.asarray(table)[:, jnp.maximum(cells, 0)]
    return jnp.take_along_axis(values, successors, 0, mode="promise_in_bounds")


def search_backwards(
    dfa: DFA,
    cells: Array,
    find_predecessors: Callable[[jax.Array], jax.Array],
    limit: Array,
    agent: Any = None,
) -> jax.Array:
    """The fewest steps to acceptance from each DFA state and cell: int32[states, rows, columns].

    `find_predecessors` marks the cells from which a step reaches a marked one. The search stops
    after `limit` steps, or once it has reached the entry `agent`. Unreached entries are `NEVER`.
    """

    def sweep(last: _SweepState) -> _SweepState:
        new = find_predecessors(_gather_entry_values(last.values < NEVER, dfa.table, cells)) & (
            last.values == NEVER
        )
        return _SweepState(
            jnp.where(new, last.sweep_count + 1, last.values), last.sweep_count + 1, new.any()
        )

    def is_unfinished(last: _SweepState) -> jax.Array:
        return (
            last.changed
            & (last.sweep_count < limit)
            & (agent is None or last.values[agent] == NEVER)
        )

    goal = jnp.where(dfa.accepting, 0, NEVER).astype(jnp.int32)
    start = jnp.broadcast_to(goal[:, None, None], (dfa.num_states, *cells.shape))
    return jax.lax.while_loop(
        is_unfinished, sweep, _SweepState(start, jnp.int32(0), jnp.bool_(True))
    ).values


def compute_steps_to_go(state: GridState, dfa: DFA, limit: int | jax.Array = NEVER) -> jax.Array:
    """`search_backwards` on a grid, as far as its agent."""

    def find_predecessors(marked: jax.Array) -> jax.Array:
        return functools.reduce(jnp.logical_or, gather_successor_values(marked, state.cells))

    return search_backwards(
        dfa, state.cells, find_predecessors, limit, (dfa.state, *state.position)
    )


def compute_max_laps(state: GridState, task: Forever, horizon: Array) -> jax.Array:
    """Return the highest count that `horizon` steps can end on without rejecting the task, or 0."""
    events = jnp.asarray(task.events)[:, jnp.maximum(state.cells, 0)]

    def best(values: jax.Array) -> jax.Array:
        return functools.reduce(jnp.maximum, gather_successor_values(values, state.cells))

    def sweep(_: Array, values: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        # The most laps with no reset from here on, and the most if one may still come.
        unbroken, overall = (_gather_entry_values(part, task.moves, state.cells) for part in values)
        unbroken = best(jnp.where(events == RESET, -jnp.inf, unbroken + (events == LAP)))
        return unbroken, jnp.maximum(unbroken, best(overall))

    alive = jnp.where(jnp.arange(len(events)) == DEAD, -jnp.inf, 0).astype(jnp.float32)
    last = jnp.broadcast_to(alive[:, None, None], events.shape)
    overall = jax.lax.fori_loop(0, horizon, sweep, (last, last))[1]
    return jnp.maximum(overall[task.starts, *state.position].max(), 0)


def compute_max_success(state: GridState, dfa: DFA, slip: float, horizon: Array) -> jax.Array:
    """Return the best probability of acceptance within `horizon` steps, if the time is known."""
    is_accepting = jnp.asarray(dfa.accepting)[:, None, None]

    def sweep(last: _SweepState) -> _SweepState:
        moves = gather_successor_values(
            _gather_entry_values(last.values, dfa.table, state.cells), state.cells
        )
        values = (1 - slip) * functools.reduce(jnp.maximum, moves) + slip * sum(moves) / len(moves)
        values = jnp.where(is_accepting, 1, values)
        return _SweepState(values, last.sweep_count + 1, (values > last.values + 1e-7).any())

    start = jnp.broadcast_to(is_accepting, (dfa.num_states, *state.cells.shape)).astype(jnp.float32)
    first = _SweepState(start, jnp.int32(0), jnp.bool_(True))
    final = jax.lax.while_loop(
        lambda last: last.changed & (last.sweep_count < horizon), sweep, first
    )
    return final.values[dfa.state, *state.position]


def optimal_steps(state: GridState, dfa: FiniteTask, limit: int | jax.Array = NEVER) -> jax.Array:
    """Return the fewest steps that satisfy `dfa` from `state`, or `NEVER` if `limit` is too few.

    Leading axes broadcast. A task for another alphabet is an error, or under `jit` gives -1. A
    conjunction must be one concrete task, whose product is within the limit on states.
    """
    if isinstance(dfa, Conjunction):
        dfa = build_product(split_conjunction(dfa))
    if not isinstance(state, GridState):
        raise DfarlError(f"optimal_steps takes a grid's state, not a {type(state).__name__}")
    # The start cell is blank, and the blank is the highest symbol.
    if not is_traced(state.cells) and (letters := int(np.max(state.cells))) != dfa.num_letters:
        raise DfarlError(
            f"the task has {dfa.num_letters} letters and the map's world has {letters}"
        )
    return _compute_optimal_steps(state, dfa, limit)


@jax.jit
def _compute_optimal_steps(state: GridState, dfa: DFA, limit: jax.Array) -> jax.Array:
    def one(state: GridState, dfa: DFA) -> jax.Array:
        steps = compute_steps_to_go(state, dfa, limit)[dfa.state, *state.position]
        return jnp.where(state.cells.max() == dfa.num_letters, steps, -1)

    shape = np.broadcast_shapes(state.position.shape[:-1], dfa.batch_shape)
    cells = jnp.broadcast_to(state.cells, (*shape, *state.cells.shape[-2:]))
    states = GridState(cells, jnp.broadcast_to(state.position, (*shape, 2)))
    return vmap_over_axes(one, len(shape))(states, broadcast_dfa(dfa, shape))
