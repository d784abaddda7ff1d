"""Planning a task as a sequence of flips. A *flip* changes one proposition and no other.

With n propositions, *move* p < n is the flip of p, and move n keeps the label. A *skill* is a flip
and then a move, with the index `p * (n + 1) + move`. One last skill only keeps the label.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.alphabet import Alphabet
from dfarl.automata.dfa import DFA, broadcast_dfa, vmap_over_axes
from dfarl.errors import DfarlError
from dfarl.networks.layers import init_constant
from dfarl.networks.protocol import Embedding, Encoder

MAX_PROPOSITIONS = 8
# Costs are in units of -log Q.
MIN_FLIP_COST, INITIAL_FLIP_COST, WAIT_COST, MAX_COST = 0.1, 1.0, 0.05, 1e4
DEADLINE_COST = 3.0  # added to a flip that must happen before the task reads the label again


class FlipGraph(NamedTuple):
    """The symbols that differ in one proposition.

    Attributes:
        successors: int32[symbols, propositions], the symbol after each flip that `exists`.
        exists: bool[symbols, propositions], whether the alphabet has that symbol.
    """

    successors: np.ndarray
    exists: np.ndarray

    @property
    def is_possible_skill(self) -> np.ndarray:
        """Whether each flip of a skill exists: bool[symbols, skills]."""
        moves = np.pad(self.exists, ((0, 0), (0, 1)), constant_values=True)
        pairs = self.exists[..., None] & moves[self.successors]
        return np.hstack([pairs.reshape(len(pairs), -1), moves[:, -1:]])


@functools.lru_cache(16)
def build_flip_graph(alphabet: Alphabet) -> FlipGraph:
    if len(alphabet.propositions) > MAX_PROPOSITIONS:
        raise DfarlError(
            f"the skill learner takes at most {MAX_PROPOSITIONS} propositions, and the world has "
            f"{len(alphabet.propositions)}"
        )
    columns = [
        [alphabet.columns.get(frozenset(held) ^ {name}, -1) for name in alphabet.propositions]
        for held in alphabet.symbols
    ]
    return FlipGraph(np.maximum(np.int32(columns), 0), np.array(columns) >= 0)


def select_single_moves(skill_values: jax.Array, proposition_count: int) -> jax.Array:
    """From [..., skills], return [..., moves]: the skills that keep the label after one move."""
    stride = proposition_count + 1
    return jnp.concatenate([skill_values[..., stride - 1 :: stride], skill_values[..., -1:]], -1)


def plan_skills(graph: FlipGraph, flip_costs: jax.Array, dfa: DFA) -> jax.Array:
    """Return the cost of the task that remains after each skill: [states, symbols, skills].

    This is value iteration over pairs of a DFA state and the current symbol, with `flip_costs`
    [symbols, propositions]. A skill costs `MAX_COST` unless each of its flips lowers the cost to
    go. Otherwise a policy could repeat a cycle whose mean costs understate its own.
    """
    table, is_accepting = jnp.asarray(dfa.table), dfa.accepting[:, None]
    has_deadline = table != np.arange(len(table))[:, None]
    flip_costs = jnp.where(graph.exists, flip_costs, MAX_COST)

    def expand(costs: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        arrivals = jnp.take_along_axis(costs, table, 0)
        remaining = arrivals[:, graph.successors]
        flipping = (flip_costs + remaining).min(-1) + DEADLINE_COST * has_deadline
        return remaining, flipping, arrivals + WAIT_COST

    def improve(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        _, flipping, waiting = expand(costs := carry[0])
        improved = jnp.minimum(costs, jnp.minimum(flipping, waiting))
        return improved, (improved < costs).any()

    first = jnp.where(is_accepting, 0, jnp.full(table.shape, MAX_COST, jnp.float32))
    costs, _ = jax.lax.while_loop(lambda carry: carry[1], improve, (first, jnp.bool_(True)))

    remaining, flipping, waiting = expand(costs)
    keeps = (is_accepting | (has_deadline & (waiting <= flipping)))[..., None]
    advances = graph.exists & (remaining < costs[..., None]) & ~keeps
    after_flips = jnp.where(advances, remaining, MAX_COST)
    after_keeping = jnp.where(keeps, costs[..., None], MAX_COST)
    after_moves = jnp.concatenate([after_flips, after_keeping], -1)
    after_pairs = after_moves[table[:, graph.successors], graph.successors]
    after_pairs = jnp.where(advances[..., None], after_pairs, MAX_COST)
    return jnp.concatenate([after_pairs.reshape(*table.shape, -1), after_keeping], -1)


class SkillPlanner(Encoder):
    """A state's `task` is its part of `plan_skills`. The parameters are each flip's mean cost."""

    alphabet: Alphabet

    def setup(self) -> None:
        shape = self.alphabet.holds.shape
        self.flip_costs = self.param("flip_costs", init_constant(np.full(shape, INITIAL_FLIP_COST)))

    def __call__(self, dfa: DFA, max_exits: int | None = None) -> Embedding:
        flip_costs = jnp.maximum(self.flip_costs, 0) + MIN_FLIP_COST
        plan = functools.partial(plan_skills, build_flip_graph(self.alphabet), flip_costs)
        batch_shape = dfa.batch_shape
        return Embedding(vmap_over_axes(plan, len(batch_shape))(broadcast_dfa(dfa, batch_shape)))
