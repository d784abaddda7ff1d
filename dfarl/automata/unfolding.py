"""The first few stages of a conjunction's product, as a DFA of a fixed size, under `jit`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from dfarl.automata.conjunction import Conjunction
from dfarl.automata.dfa import DFA, NEVER

DEAD, DONE, ROOT = range(3)  # the first three states of an unfolded product


class _Search(NamedTuple):
    """A breadth-first search that has found `found_count` product states.

    Attributes:
        states: int32[size, conjuncts].
        table: int32[size, symbols].
        cutoff: int32[], the highest distance of a state that made progress and did not fit.
    """

    states: jax.Array
    table: jax.Array
    found_count: jax.Array
    cutoff: jax.Array


def unfold_product(task: Conjunction, goal_distances: jax.Array, size: int) -> DFA:
    """Return the task "make as much progress as `size` states can show", from `task.state`.

    Progress is a fall in the sum of the conjuncts' `goal_distances`, int32[states]. If the product
    fits, this is the product. A state that makes no progress and does not fit becomes a self-loop.
    """
    table, indices = jnp.asarray(task.table), jnp.arange(size, dtype=jnp.int32)
    symbols = jnp.arange(task.num_letters + 1)
    root_distance = task.join_distances(goal_distances[task.state])

    def expand(index: jax.Array, search: _Search) -> _Search:
        successors = table[search.states[index]].T
        distance = task.join_distances(goal_distances[successors])
        is_open = (index < search.found_count) & (distance > search.cutoff) & (distance < NEVER)
        # Each successor is written to a spare row, so that one comparison also finds duplicates.
        known = jnp.concatenate([search.states, successors])
        first = (successors[:, None] == known).all(-1).argmax(1)
        is_new = is_open & (first == size + symbols)
        numbers = search.found_count + is_new.cumsum(dtype=jnp.int32) - 1
        targets = jnp.where(first < size, first, numbers[first - size]).astype(jnp.int32)
        overflows = is_open & (targets >= size)
        has_progress = distance < root_distance
        cutoff = jnp.where(overflows & has_progress, distance, search.cutoff).max()
        row = jnp.select(
            [distance == NEVER, distance <= cutoff, overflows], [DEAD, DONE, index], targets
        )
        return _Search(
            search.states.at[jnp.where(is_new, numbers, size)].set(successors, mode="drop"),
            search.table.at[index].set(jnp.where(index < search.found_count, row, index)),
            jnp.minimum(numbers[-1] + 1, size),
            cutoff,
        )

    states = jnp.full((size, len(task.state)), -1, jnp.int32).at[ROOT].set(task.state)
    loops = jnp.broadcast_to(indices[:, None], (size, len(symbols)))
    first = _Search(states, loops, jnp.int32(ROOT + 1), jnp.int32(0))
    search = jax.lax.fori_loop(ROOT, size, expand, first)
    is_past_cutoff = task.join_distances(goal_distances[search.states]) <= search.cutoff
    is_done = is_past_cutoff & (indices > ROOT) & (indices < search.found_count)
    redirected = jnp.where(is_done[search.table], DONE, search.table)
    return DFA(jnp.where(is_done[:, None], loops, redirected), indices == DONE, jnp.int32(ROOT))
