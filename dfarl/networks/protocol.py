"""The interfaces of a policy's networks: a task encoder, a Q-network (`Head`) and a planner."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.dfa import DFA
from dfarl.networks.layers import gather_max, gather_states
from dfarl.networks.scales import ValueScale
from dfarl.trees import get_batch_size, index_tree
from dfarl.worlds.protocol import Observation, World

type Params = Any  # a Flax parameter tree
type Plan = Any  # a pytree of arrays whose shapes and types never change

UNKNOWN_SYMBOL = -1


class Embedding(NamedTuple):
    """An encoder's output for one DFA state.

    Attributes:
        task: float[..., width].
        symbols: float[..., symbols, channels], from encoders that embed each symbol.
        following: float[..., symbols, k, letters], likewise: k features of each letter in the
            state that each symbol leads to.
        distance: float[...], the number of stages to acceptance, or 0 for a dead state.
        harms: bool[..., symbols, 2], whether each symbol increases that distance, and rejects.
        word_gains: from a `Combiner`, the progress on each word of 1, 2, ... letters:
            float[..., letters], float[..., letters, letters] and so on.
        successors: int32[..., symbols], the state's row of the table, for a `Combiner`.
        goal_distance: int32[...], likewise: the stages to acceptance, or `NEVER`.
        landmarks: bool[..., symbols], those that the rest of the task needs, however far ahead.
    """

    task: jax.Array
    symbols: jax.Array | None = None
    following: jax.Array | None = None
    distance: jax.Array | None = None
    harms: jax.Array | None = None
    word_gains: tuple[jax.Array, ...] | None = None
    successors: jax.Array | None = None
    goal_distance: jax.Array | None = None
    landmarks: jax.Array | None = None


class Encoder(nn.Module):
    """A task encoder. One whose weights depend on the symbols' names sets `uses_symbol_names`."""

    def __call__(self, dfa: DFA, max_exits: int | None = None) -> Embedding:
        """Embed the task that remains at each state: [..., states, ...]."""
        raise NotImplementedError


class TwoPhaseEncoder(Encoder):
    """An encoder whose parameter-free phase the trainer runs once per task, outside the updates."""

    @nn.nowrap
    def extract_features(self, dfa: DFA, max_exits: int | None) -> Any:
        """Return a pytree whose leaves all have the batch axes of `dfa`."""
        raise NotImplementedError

    def encode(self, features: Any) -> Embedding:
        """Embed each state from the result of `extract_features`: [..., states, ...]."""
        raise NotImplementedError

    def __call__(self, dfa: DFA, max_exits: int | None = None) -> Embedding:
        return self.encode(self.extract_features(dfa, max_exits))


def has_two_phases(encoder: Encoder) -> bool:
    """Return False also for a `TwoPhaseEncoder` that overrides `__call__`."""
    return type(encoder).__call__ is TwoPhaseEncoder.__call__


def uses_symbol_names(encoder: Encoder) -> bool:
    return getattr(encoder, "uses_symbol_names", hasattr(encoder, "alphabet"))


class Combiner(nn.Module):
    """Joins the embeddings of a conjunction's conjuncts. A DFA is a conjunction of one."""

    def __call__(self, embeddings: Embedding, states: jax.Array) -> Embedding:
        """From `embeddings` [k, states, ...] and `states` [k, m, conjuncts], return [k, m, ...]."""
        raise NotImplementedError

    @nn.nowrap
    def for_training(self) -> "Combiner":
        """Return the module, with the same parameters, that collects and learns."""
        return self


class HeadInputs(NamedTuple):
    """k tasks, and m pairs of an observation and a DFA state for each.

    Attributes:
        observations: float32[k, m, ...].
        embeddings: [k, states, ...], or [1, states, ...] for one task.
        dfa_states: int32[k, m].
        action_shape: (choices,), or (dimensions, choices) for factored actions.
        symbols: int32[] or [k, m], the last label that was read, or `UNKNOWN_SYMBOL`.
    """

    observations: Observation
    embeddings: Embedding
    dfa_states: jax.Array
    action_shape: tuple[int, ...]
    symbols: jax.Array | int = UNKNOWN_SYMBOL


class Transitions(NamedTuple):
    """The choice taken at each of [k, m] `HeadInputs`, and its result.

    Attributes:
        choices: int32[k, m], or [k, m, dimensions] for factored or continuous actions.
        symbols: int32[k, m], the label after the step.
        terminated: bool[k, m], whether the world ended the episode.
        distances: int32[k, m], to acceptance before the step.
        next_distances: int32[k, m], after it.
    """

    choices: jax.Array
    symbols: jax.Array
    terminated: jax.Array
    distances: jax.Array
    next_distances: jax.Array


class Prediction(NamedTuple):
    """What the TD loss needs from a head. Each field is [k, m], or a scalar.

    Attributes:
        taken_output: the output to fit to the target.
        best_output: the highest output of any choice.
        mask: 1 where the TD error counts, and 0 elsewhere.
        auxiliary_loss: a loss of the head's own, which is added to the TD loss.
    """

    taken_output: jax.Array
    best_output: jax.Array
    mask: jax.Array | float = 1.0
    auxiliary_loss: jax.Array | float = 0.0


class Planner(Protocol):
    """A search that replaces a head's forward pass when the policy acts. It is unbatched."""

    def init_plan(self, world: World, embeddings: Embedding, action_count: int) -> Plan:
        """Return an empty plan for the task of `embeddings` [states, ...]."""

    def update_plan(
        self,
        params: Params,
        plan: Plan,
        observation: Observation,
        embeddings: Embedding,
        horizon: int,
    ) -> Plan:
        """Return the plan for `observation`, reusing `plan` if that is still valid."""

    def get_outputs(self, plan: Plan, dfa_states: jax.Array) -> jax.Array:
        """Return the outputs [m, choices] at the last observation, for `dfa_states` int32[m]."""

    def compute_steps_to_go(
        self,
        params: Params,
        observation: Observation,
        embeddings: Embedding,
        world: World,
        horizon: int,
    ) -> jax.Array:
        """Return the planned steps from each cell of `observation`: [rows, columns, states]."""


@runtime_checkable
class SupportsSearch(Protocol):
    """A `Planner` that also serves a conjunction, whose conjuncts are at `states` [conjuncts]."""

    def init_search(self, world: World, action_count: int) -> Plan:
        """Return an empty plan."""

    def update_search(
        self,
        params: Params,
        plan: Plan,
        observation: Observation,
        embeddings: Embedding,
        states: jax.Array,
        horizon: int,
    ) -> Plan:
        """Return the plan for `observation`, reusing `plan` if the episode has followed it."""

    def get_search_outputs(self, plan: Plan) -> jax.Array:
        """Return the outputs [choices] at the last observation."""


class Gaussian(NamedTuple):
    """A diagonal Gaussian, float32[..., dimensions], whose samples pass through tanh."""

    mean: jax.Array
    log_std: jax.Array

    def sample(self, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return a vector in [-1, 1] for standard normal `noise`, and its log-density [...]."""
        unbounded = self.mean + jnp.exp(self.log_std) * noise
        log_slope = 2 * (math.log(2) - unbounded - nn.softplus(-2 * unbounded))
        log_density = jax.scipy.stats.norm.logpdf(noise) - self.log_std - log_slope
        return jnp.tanh(unbounded), log_density.sum(-1)


class Actor(Protocol):
    """The part of a head that chooses the vector of a continuous or mixed action."""

    @property
    def vector_size(self) -> int: ...

    def compute_distribution(
        self, params: Params, inputs: HeadInputs, temperature: jax.Array
    ) -> Gaussian:
        """Return the distribution [k, m, dimensions], whose variance grows with `temperature`."""

    def evaluate_vectors(self, params: Params, inputs: HeadInputs, vectors: jax.Array) -> jax.Array:
        """Return the outputs [k, m, *action_shape] for `vectors` [k, m, dimensions]."""


class Head(nn.Module):
    """A Q-network. A subclass implements `__call__`, and may override the other members."""

    def __call__(self, observation: Any, embedding: Embedding, actions: int) -> jax.Array:
        """Return outputs [n, actions] for n observations and n embeddings."""
        raise NotImplementedError

    @property
    def value_scale(self) -> ValueScale:
        """The meaning of the outputs. By default they are the Q-values."""
        return ValueScale()

    @property
    def planner(self) -> Planner | None:
        return None

    @property
    def actor(self) -> Actor | None:
        """If there is one, `compute_outputs` gives the outputs at its most likely vector."""
        return None

    @nn.nowrap
    def update_statistics(self, params: Params, observations: Observation) -> Params:
        """Return `params` with any running statistics moved towards `observations` [n, ...]."""
        return params

    @nn.nowrap
    def init_params(
        self,
        key: jax.Array,
        sample_observations: Callable[[], Observation],
        embeddings: Embedding,
        action_count: int,
    ) -> Params:
        """Return new parameters, given `embeddings` [1, ...] and a source of examples [n, ...]."""
        observations = sample_observations()
        embedding = index_tree(embeddings, np.zeros(get_batch_size(observations), int))
        return self.init(key, observations, embedding, action_count)["params"]

    @nn.nowrap
    def compute_outputs(self, params: Params, inputs: HeadInputs) -> jax.Array:
        """Return the outputs [k, m, *action_shape].

        For factored actions these are each dimension's, given the best choice in the others.
        """
        outputs = self.apply_to_pairs(params, inputs)
        chex.assert_shape(outputs, (*inputs.dfa_states.shape, math.prod(inputs.action_shape)))
        if len(inputs.action_shape) == 1:
            return outputs
        outputs = outputs.reshape(*outputs.shape[:-1], *inputs.action_shape)
        best = gather_max(outputs)
        return outputs - best + best.mean(-2, keepdims=True)

    @nn.nowrap
    def predict(self, params: Params, inputs: HeadInputs, transitions: Transitions) -> Prediction:
        outputs = self.compute_outputs(params, inputs)
        is_taken = jax.nn.one_hot(transitions.choices, outputs.shape[-1], dtype=outputs.dtype)
        taken = (outputs * is_taken).sum(-1)
        best = gather_max(outputs.reshape(*inputs.dfa_states.shape, -1))[..., 0]
        if taken.ndim > best.ndim:  # a factored action's advantage is the sum of its dimensions'
            taken = best + (taken - best[..., None]).sum(-1)
        return Prediction(taken, best)

    @nn.nowrap
    def apply_to_pairs(
        self, params: Params, inputs: HeadInputs, method: str | None = None, *extras: jax.Array
    ) -> Any:
        """Apply `method`, or `__call__`, to all k x m pairs as one batch. Returns [k, m, ...].

        The method takes the observations, the embeddings, any `extras` and the action count.
        """
        shape = inputs.dfa_states.shape
        rows = jax.tree.map(
            lambda leaf: jnp.reshape(leaf, (math.prod(shape), *leaf.shape[2:])),
            (inputs.observations, gather_states(inputs.embeddings, inputs.dfa_states), *extras),
        )
        action_count = math.prod(inputs.action_shape)
        results = self.apply({"params": params}, *rows, action_count, method=method)
        return jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), results)

    @nn.nowrap
    def as_target(self) -> "Head":
        """Return the module that computes the TD targets, one step later."""
        return self

    @nn.nowrap
    def with_max_distinct_observations(self, count: int) -> "Head":
        """Return an equivalent module for batches with at most `count` distinct observations."""
        return self

    @nn.nowrap
    def fits_without_check(self, world: World) -> bool:
        """Return whether any parameters of this module fit `world`, whatever its shapes."""
        return False
