"""Collecting episodes into replay buffers, and alternating that with rounds of updates.

Off-policy learners share both parts, and supply only the update.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from dfarl.control_flow import reduce_any_over_batch
from dfarl.learning import replay
from dfarl.learning.exploration import Explorer
from dfarl.learning.pending_steps import (
    PendingSteps,
    add_episodes,
    commit_steps,
    init_pending_steps,
)
from dfarl.learning.protocol import Metrics, sample_starts_and_tasks
from dfarl.learning.relabeling import Relabeler
from dfarl.learning.replay import Replay
from dfarl.policies.episodes import InvalidLabel
from dfarl.policies.policy import Policy
from dfarl.policies.rollout import RolloutResult, rollout
from dfarl.policies.selectors import Exploration
from dfarl.tasks.sampling import TaskSampler
from dfarl.trees import index_tree, select_tree
from dfarl.worlds.protocol import WorldState


class CollectorState(NamedTuple):
    """The experience so far.

    Attributes:
        buffers: the played episodes and, if the relabeler stores any, the relabeled ones.
        fixed_start_state: the world state that every episode starts from, or None.
        steps: int32[], the number of committed world steps.
        pending_steps: the steps that have been played and are not yet committed.
        invalid_label: a label that the world did not declare, if it returned one.
    """

    buffers: tuple[Replay, ...]
    fixed_start_state: WorldState | None
    steps: jax.Array
    pending_steps: PendingSteps
    invalid_label: InvalidLabel


@dataclasses.dataclass(frozen=True)
class Collector:
    """Plays `episode_count` episodes at a time, into buffers of about `buffer_size` world steps.

    A slot holds a whole episode or, if `segment_length` is not 0, that many of its entries.
    """

    tasks: TaskSampler
    relabeler: Relabeler
    explorer: Explorer
    episode_count: int
    buffer_size: int
    segment_length: int = 0

    def init(self, policy: Policy, fixed_start_state: WorldState | None) -> CollectorState:
        """Return empty buffers for the episodes of `policy`."""

        def play_example() -> Any:
            result = self._rollout(jax.random.key(0), policy, fixed_start_state, None, 0.0)
            return index_tree(result.episodes, 0), result.episodes.length, result.invalid_label

        example, lengths, invalid_label = jax.eval_shape(play_example)
        slot_size = self.segment_length or self._get_horizon(policy)
        slot_count = max(len(lengths), -(-self.buffer_size // slot_size))
        buffer_count = 1 + self.relabeler.stores_episodes
        return CollectorState(
            buffers=tuple(replay.init(example, slot_count) for _ in range(buffer_count)),
            fixed_start_state=fixed_start_state,
            steps=jnp.int32(0),
            pending_steps=init_pending_steps(len(lengths), len(example.symbols), buffer_count),
            invalid_label=jax.tree.map(jnp.zeros_like, invalid_label),
        )

    def collect(
        self,
        key: jax.Array,
        policy: Policy,
        state: CollectorState,
        exploration_rate: jax.Array,
        is_needed: jax.Array,
    ) -> CollectorState:
        """Play a batch of episodes as pending steps, or discard it unless `is_needed`, bool[]."""
        rollout_key, relabel_key = jax.random.split(key)
        result = self._rollout(
            rollout_key, policy, state.fixed_start_state, state.buffers[0], exploration_rate
        )
        versions = [result.episodes._replace(length=result.episodes.length * is_needed)]
        if self.relabeler.stores_episodes:
            versions.append(self.relabeler.relabel(relabel_key, policy, self.tasks, versions[0]))
        buffers, pending_steps = add_episodes(state.buffers, versions, state.steps)
        keeps_label = state.invalid_label.found | ~is_needed
        return state._replace(
            buffers=buffers,
            pending_steps=select_tree(is_needed, pending_steps, state.pending_steps),
            invalid_label=select_tree(keeps_label, state.invalid_label, result.invalid_label),
        )

    def _get_horizon(self, policy: Policy) -> int:
        return min(policy.horizon, self.explorer.longest)

    def _rollout(
        self,
        key: jax.Array,
        policy: Policy,
        fixed_start_state: WorldState | None,
        buffer: Replay | None,
        exploration_rate: Any,
    ) -> RolloutResult:
        case_key, revisit_key, episode_key = jax.random.split(key, 3)
        world, count = policy.world, self.episode_count
        starts, tasks = sample_starts_and_tasks(
            case_key, world, self.tasks, fixed_start_state, count
        )
        if buffer is not None and policy.history == 1:  # a stored state has lost its history
            starts = self.explorer.choose_starts(revisit_key, world, buffer, starts)
        # Random actions end any stall, so the selectors of `patience` would only add cost.
        policy = policy.replace(horizon_override=self._get_horizon(policy), patience=0)
        exploration = Exploration(exploration_rate, self.explorer.get_persistences(count))
        keys = jax.random.split(episode_key, count)
        result = rollout(keys, policy, starts, tasks, exploration, merges_repeats=True)
        if not self.segment_length:
            return result
        return result._replace(episodes=replay.split_episodes(result.episodes, self.segment_length))


class RoundState(NamedTuple):
    """The carry of `run_rounds`. `weights` is any pytree; `totals` sums the updates' metrics."""

    collector: CollectorState
    weights: Any
    round_count: jax.Array
    totals: Metrics


def run_rounds(
    first: RoundState,
    step_count: jax.Array,
    steps_per_round: int,
    collect: Callable[[CollectorState, Any, jax.Array], CollectorState],
    update: Callable[[RoundState], tuple[Any, Metrics]],
) -> RoundState:
    """Commit exactly `step_count` more steps, and update at each multiple of `steps_per_round`.

    Args:
        first: the state before.
        step_count: int32[].
        steps_per_round: the world steps between two rounds of updates.
        collect: `(collector state, weights, is_needed)`, a call of `Collector.collect`.
        update: returns the weights after one round, and that round's metrics.
    """
    last_step = first.collector.steps + step_count

    def run_round(loop: RoundState) -> RoundState:
        steps = loop.collector.steps
        target_step = jnp.minimum((steps // steps_per_round + 1) * steps_per_round, last_step)
        is_update_step = (target_step > steps) & (target_step % steps_per_round == 0)

        def collect_and_commit(state: CollectorState) -> CollectorState:
            # With one given task, XLA would otherwise move its encoding out of this loop, and then
            # run it in every round, though few rounds collect.
            weights, steps = jax.lax.optimization_barrier((loop.weights, state.steps))
            return _commit(collect(state, weights, steps < target_step), target_step)

        with jax.named_scope("collect"):
            collector = jax.lax.while_loop(
                lambda state: reduce_any_over_batch(state.steps < target_step),
                collect_and_commit,
                _commit(loop.collector, target_step),
            )
        unchanged = loop.weights, jax.tree.map(jnp.zeros_like, loop.totals)
        updated = jax.lax.cond(
            reduce_any_over_batch(is_update_step),
            lambda: update(loop._replace(collector=collector)),
            lambda: unchanged,
        )
        weights, metrics = select_tree(is_update_step, updated, unchanged)
        totals = jax.tree.map(jnp.add, loop.totals, metrics)
        return RoundState(collector, weights, loop.round_count + is_update_step, totals)

    def is_unfinished(loop: RoundState) -> jax.Array:
        has_error = reduce_any_over_batch(loop.collector.invalid_label.found)
        return reduce_any_over_batch(loop.collector.steps < last_step) & ~has_error

    with jax.named_scope("round"):
        return jax.lax.while_loop(is_unfinished, run_round, first)


def _commit(state: CollectorState, target_step: jax.Array) -> CollectorState:
    """Commit pending steps, up to the step count `target_step`."""
    steps = jnp.maximum(state.steps, jnp.minimum(target_step, state.pending_steps.last_commit_time))
    return state._replace(
        steps=steps, buffers=commit_steps(state.buffers, state.pending_steps, steps)
    )
