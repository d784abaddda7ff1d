"""What each symbol does at each state of a task, as the encoders of tables read it."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from dfarl.automata.dfa import DFA, NEVER, distances, get_exit_mask, is_undecided
from dfarl.networks.layers import gather_states
from dfarl.networks.protocol import TwoPhaseEncoder

MAX_DISTANCE = 8  # longer distances are clipped, so that any task length is in distribution
MAX_DENSE_STATES = 64  # up to here a dense product beats gathering rows


class Roles(NamedTuple):
    """Arrays [..., states, symbols], and `goal_distances`, each state's distance to acceptance.

    A symbol `moves` if it leaves the state without rejecting, and its `gain` is how much nearer
    acceptance it then leads.
    """

    rejects: jax.Array
    accepts: jax.Array
    moves: jax.Array
    gain: jax.Array
    far: jax.Array
    table: jax.Array

    @property
    def features(self) -> jax.Array:
        """float32[..., states, symbols, 6]."""
        rejects, accepts, moves, gain, *_ = self
        columns = [rejects, accepts, moves, gain > 0, gain < 0, jnp.minimum(gain, 0) / 3]
        return jnp.stack(columns, -1, dtype=jnp.float32)

    @property
    def near(self) -> jax.Array:
        """The distance, up to `MAX_DISTANCE`: float32[..., states, 1]."""
        return jnp.minimum(self.far, MAX_DISTANCE)[..., None].astype(jnp.float32)

    def compute_attention(self, score: jax.Array | float = 0.0) -> jax.Array:
        """Weights over each state's moves, which favour those that gain."""
        return self.moves * jax.nn.softmax(jnp.where(self.moves, score + 2 * self.gain, -1e9))


class RoleEncoder(TwoPhaseEncoder):
    """An encoder of `Roles`. It builds no graph, so it ignores `max_exits`."""

    @nn.nowrap
    def extract_features(self, dfa: DFA, max_exits: int | None) -> Roles:
        table, goal_distances = jnp.asarray(dfa.table), distances(dfa)
        after, live = (
            gather_successors(table, goal_distances),
            is_undecided(goal_distances)[..., None],
        )
        rejects, accepts = live & (after == NEVER), live & (after == 0)
        moves = live & get_exit_mask(dfa) & ~rejects
        gain = jnp.where(moves, jnp.maximum(goal_distances[..., None] - after, -6), 0).astype(
            jnp.float32
        )
        return Roles(rejects, accepts, moves, gain, goal_distances, table)


def find_landmarks(roles: Roles) -> jax.Array:
    """Return the symbols that alone gain at some state of one shortest path to acceptance.

    Each iteration doubles the length of the path that is covered. The result is shaped as `gain`.
    """
    gains, best = roles.gain > 0, roles.gain.argmax(-1, keepdims=True)
    landmarks = gains & (gains.sum(-1, keepdims=True) == 1)
    successors = jnp.take_along_axis(roles.table, best, -1)[..., 0]
    states = jnp.arange(successors.shape[-1], dtype=successors.dtype)
    successors = jnp.where(gains.any(-1), successors, states)
    for _ in range((len(states) - 1).bit_length()):
        landmarks |= gather_states(landmarks, successors)
        successors = gather_states(successors, successors)
    return landmarks


def gather_successors(table: jax.Array, values: jax.Array) -> jax.Array:
    """`values` [..., states, *rest] where each symbol leads: [..., states, symbols, *rest]."""
    rows = gather_states(values, table.reshape(*table.shape[:-2], -1))
    return rows.reshape(*table.shape, *values.shape[table.ndim - 1 :])


def mix_successors(weights: jax.Array, table: jax.Array, values: jax.Array) -> jax.Array:
    """At q, the sum over s of `weights[q, s] * values[table[q, s]]`. Values are [..., Q, *rest]."""
    size = table.shape[-2]
    rows = values.reshape(*table.shape[:-1], -1)
    if size <= MAX_DENSE_STATES:
        matrix = (weights[..., None] * (table[..., None] == jnp.arange(size))).sum(-2)
        return (matrix @ rows).reshape(values.shape)

    def add(total: jax.Array, column: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        return total + column[0][..., None] * gather_states(rows, column[1]), None

    columns = jnp.moveaxis(weights, -1, 0), jnp.moveaxis(table, -1, 0)
    return jax.lax.scan(add, jnp.zeros_like(rows), columns)[0].reshape(values.shape)
