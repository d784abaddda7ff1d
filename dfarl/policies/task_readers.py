"""Task readers: from a task's state and an observation to a head's outputs, for one episode.

A reader is a pytree that holds what it has computed so far, so `update` returns the next reader.
"""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from flax import struct

from dfarl.automata.conjunction import Conjunction
from dfarl.automata.dfa import Automaton
from dfarl.automata.unfolding import ROOT, unfold_product
from dfarl.control_flow import recompute_if
from dfarl.errors import DfarlError
from dfarl.networks.protocol import UNKNOWN_SYMBOL, Embedding, HeadInputs, Plan, SupportsSearch
from dfarl.tasks.protocol import Task
from dfarl.trees import index_tree
from dfarl.worlds.protocol import Observation

UNFOLDED_STATES = 128
type Policy = Any  # `dfarl.Policy`, which imports this module


class EncodedTask(NamedTuple):
    """A task, with an embedding and a distance to acceptance for each state of the policy's DFA."""

    task: Task
    embeddings: Embedding
    goal_distances: jax.Array


class ReaderInput(NamedTuple):
    """One decision. `dfa_states` is int32[m], or [m, conjuncts]: m states of the task to value."""

    policy: Policy
    encoded_task: EncodedTask
    dfa_states: jax.Array
    observation: Observation
    symbol: jax.Array | int = UNKNOWN_SYMBOL


class TaskReader(Protocol):
    def update(self, inputs: ReaderInput) -> "TaskReader":
        """Return the reader for this decision, at the first of `dfa_states`."""

    def compute_outputs(self, inputs: ReaderInput) -> jax.Array:
        """Return the outputs [m, *action shape]."""


class EmbeddingReader(struct.PyTreeNode):
    """Gives the head the embeddings from the start of the episode, through any combiner."""

    def update(self, inputs: ReaderInput) -> "EmbeddingReader":
        return self

    def make_head_inputs(self, inputs: ReaderInput) -> HeadInputs:
        """Return the inputs [1, m]."""
        policy, encoded_task, dfa_states, observation, symbol = inputs
        observations = jax.tree.map(
            lambda leaf: jnp.broadcast_to(leaf, (len(dfa_states), *leaf.shape)), observation
        )
        batch = index_tree((observations, encoded_task.embeddings, dfa_states), None)
        return policy.pair_observations(*batch)._replace(symbols=symbol)

    def compute_outputs(self, inputs: ReaderInput) -> jax.Array:
        head, params = inputs.policy.head, inputs.policy.params["head"]
        return head.compute_outputs(params, self.make_head_inputs(inputs))[0]


class UnfoldingReader(EmbeddingReader):
    """Shows a conjunction to a policy that has no combiner, as the first stages of its product.

    Attributes:
        root: int32[conjuncts], the states from which the product was unfolded.
        embedding: of that root, [1, ...].
    """

    root: jax.Array
    embedding: Embedding

    def update(self, inputs: ReaderInput) -> "UnfoldingReader":
        root = inputs.dfa_states[0]
        embedding = recompute_if(
            (root != self.root).any(),
            lambda: _embed_unfolded(inputs.policy, inputs.encoded_task, root),
            self.embedding,
        )
        return UnfoldingReader(root, embedding)

    def make_head_inputs(self, inputs: ReaderInput) -> HeadInputs:
        encoded_task = inputs.encoded_task._replace(embeddings=self.embedding)
        first_row = jnp.zeros(1, jnp.int32)
        return super().make_head_inputs(
            inputs._replace(encoded_task=encoded_task, dfa_states=first_row)
        )


class PlanReader(struct.PyTreeNode):
    """Reads the values of a head's `Planner`."""

    plan: Plan

    def update(self, inputs: ReaderInput) -> "PlanReader":
        policy, encoded_task, _, observation, _ = inputs
        arguments = self.plan, observation, encoded_task.embeddings, policy.horizon
        return PlanReader(policy.head.planner.update_plan(policy.params["head"], *arguments))

    def compute_outputs(self, inputs: ReaderInput) -> jax.Array:
        return inputs.policy.head.planner.get_outputs(self.plan, inputs.dfa_states)


class SearchReader(struct.PyTreeNode):
    """Follows a planner's search of a conjunction."""

    plan: Plan

    def update(self, inputs: ReaderInput) -> "SearchReader":
        policy, encoded_task, dfa_states, observation, _ = inputs
        arguments = self.plan, observation, encoded_task.embeddings, dfa_states[0], policy.horizon
        return SearchReader(policy.head.planner.update_search(policy.params["head"], *arguments))

    def compute_outputs(self, inputs: ReaderInput) -> jax.Array:
        return inputs.policy.head.planner.get_search_outputs(self.plan)[None]


def init_reader(policy: Policy, encoded_task: EncodedTask, dfa: Automaton) -> TaskReader:
    """Return the reader that suits `policy` and `dfa`, the task's `get_policy_dfa`."""
    planner, action_count = policy.head.planner, policy.action_space.shape[-1]
    if not isinstance(dfa, Conjunction):
        if planner is None:
            return EmbeddingReader()
        return PlanReader(planner.init_plan(policy.world, encoded_task.embeddings, action_count))
    if isinstance(planner, SupportsSearch):
        return SearchReader(planner.init_search(policy.world, action_count))
    if planner is not None:
        raise DfarlError("this head's planner has no search for conjunctions; use as_dfa")
    if policy.combiner is not None:
        return EmbeddingReader()
    shapes = jax.eval_shape(lambda: _embed_unfolded(policy, encoded_task, dfa.init_state()))
    return UnfoldingReader(
        jnp.full_like(dfa.init_state(), -1), jax.tree.map(jnp.zeros_like, shapes)
    )


def _embed_unfolded(policy: Policy, encoded_task: EncodedTask, root: jax.Array) -> Embedding:
    task: Any = encoded_task.task.get_policy_dfa()._replace(state=root)
    dfa = unfold_product(task, encoded_task.goal_distances, UNFOLDED_STATES)
    return index_tree(policy.replace(max_exits=None).embed(dfa), slice(ROOT, ROOT + 1))
