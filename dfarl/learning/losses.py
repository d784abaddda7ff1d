"""The soft Q-learning update: targets and loss."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from dfarl.automata.dfa import distances, is_undecided
from dfarl.errors import DfarlError
from dfarl.learning.replay import Batch
from dfarl.networks.layers import to_finite_distance
from dfarl.networks.protocol import HeadInputs, Prediction, Transitions
from dfarl.networks.scales import ValueScale
from dfarl.policies.episodes import advance_states, gather_distances
from dfarl.policies.policy import Policy

MAX_DISADVANTAGE = 1.0  # in score, so that advantage learning lowers a target by a bounded amount


class PreparedBatch(NamedTuple):
    """A batch of k tasks and m transitions, with everything that depends on no parameter.

    Attributes:
        task_features: [k, ...], from `Policy.extract_features`.
        transitions: [k, m], as a head takes them.
        next_states: int32[k, m, ...], the DFA states after the step.
        extra_steps: int32[k, m], the further world steps of a repeated action that the task lasted.
    """

    batch: Batch
    task_features: Any
    transitions: Transitions
    next_states: jax.Array
    extra_steps: jax.Array


def prepare_batch(policy: Policy, batch: Batch) -> PreparedBatch:
    """Run the graph searches, whose loops have data-dependent trip counts, once for each task."""
    goal_distances, states = distances(batch.tasks), batch.dfa_states
    chex.assert_rank(batch.symbols, 2)
    if policy.history > 1 and batch.past is None:
        raise DfarlError("the batch has no `past`; pass policy.history to replay.sample")
    chex.assert_tree_shape_prefix(batch._replace(tasks=None), batch.symbols.shape)
    next_states, extra_steps = advance_states(
        batch.tasks, goal_distances, states, batch.symbols, batch.repeats
    )
    before, after = (
        gather_distances(batch.tasks, goal_distances, x) for x in (states, next_states)
    )
    transitions = Transitions(batch.actions, batch.symbols, batch.world_ended, before, after)
    features = policy.extract_features(batch.tasks)
    return PreparedBatch(batch, features, transitions, next_states, extra_steps)


def soft_maximum(scores: jax.Array, temperature: jax.Array | float) -> jax.Array:
    """Return the soft value over the last axis, with entropy measured against the uniform policy.

    Without that offset every step would earn a bonus, which would reward long episodes.
    """
    choices = jnp.log(jnp.float32(scores.shape[-1]))
    return temperature * (jax.nn.logsumexp(scores / temperature, -1) - choices)


def soft_targets(target: Policy, batch: Batch, discount: jax.Array | float) -> jax.Array:
    """Return one-step targets [k, m]. They bootstrap through truncation, and no other ending."""
    return compute_targets(target, prepare_batch(target, batch), discount)


def compute_targets(
    target: Policy, prepared: PreparedBatch, discount: jax.Array | float
) -> jax.Array:
    """`soft_targets` of a prepared batch."""
    batch, scale = prepared.batch, target.head.value_scale
    next_distances = prepared.transitions.next_distances
    embeddings = target.embed_features(prepared.task_features)
    inputs = target.make_head_inputs(embeddings, prepared.next_states, batch.after, batch.next_past)
    scores = scale.convert_output_to_score(
        target.head.compute_outputs(target.params["head"], inputs)
    )
    next_score = (
        soft_maximum(scores, target.temperature).reshape(*next_distances.shape, -1).mean(-1)
    )
    bootstraps = is_undecided(next_distances) & ~batch.world_ended
    value = jnp.where(
        bootstraps, discount * scale.convert_score_to_value(next_score), next_distances == 0
    )
    if batch.repeats is not None:
        value *= discount ** prepared.extra_steps.astype(value.dtype)
    stage_counts = to_finite_distance(prepared.transitions.distances)
    has_distances = embeddings.distance is not None
    return jnp.maximum(value, scale.get_min_target(stage_counts if has_distances else None))


def td_loss(
    policy: Policy, batch: Batch, targets: jax.Array, gap: jax.Array | float = 0.0
) -> jax.Array:
    """Return the mean of the head's loss between the taken actions' values and `targets` [k, m].

    With a `gap` this is advantage learning: each target is lowered by that share of how far its
    action trails the best. The best action's value stays, and small errors no longer hide it.
    """
    return compute_loss(policy, prepare_batch(policy, batch), targets, gap)


def compute_loss(
    policy: Policy, prepared: PreparedBatch, targets: jax.Array, gap: jax.Array | float
) -> jax.Array:
    """`td_loss` of a prepared batch."""
    inputs = make_inputs(policy, prepared)
    prediction = policy.head.predict(policy.params["head"], inputs, prepared.transitions)
    return compute_prediction_loss(policy.head.value_scale, prediction, targets, gap)


def make_inputs(policy: Policy, prepared: PreparedBatch) -> HeadInputs:
    """Return the head's inputs before each transition."""
    batch, embeddings = prepared.batch, policy.embed_features(prepared.task_features)
    return policy.make_head_inputs(embeddings, batch.dfa_states, batch.before, batch.past)


def compute_prediction_loss(
    scale: ValueScale, prediction: Prediction, targets: jax.Array, gap: jax.Array | float
) -> jax.Array:
    """Return the weighted mean loss of `prediction` against `targets` [k, m]; see `td_loss`."""
    taken, best, mask, auxiliary_loss = prediction
    chex.assert_equal_shape([targets, taken, best])
    disadvantages = scale.convert_output_to_score(best) - scale.convert_output_to_score(taken)
    gaps = gap * jax.lax.stop_gradient(jnp.clip(disadvantages, 0, MAX_DISADVANTAGE))
    losses = mask * scale.compute_loss(taken, scale.subtract_gap(targets, gaps)) + auxiliary_loss
    weights = jax.lax.stop_gradient(scale.get_loss_weight(best))
    return (weights * losses).sum() / weights.sum()
