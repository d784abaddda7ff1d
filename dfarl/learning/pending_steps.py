"""Episodes are collected a batch at a time, and committed to the buffers a step at a time.

The data that the learner has seen after n steps then does not depend on how training is split into
calls, and no episode is cut short to meet a step budget.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from dfarl.learning import replay
from dfarl.learning.replay import Replay
from dfarl.policies.episodes import Episode


class PendingSteps(NamedTuple):
    """The last batch of n episodes. All zeros means that nothing is pending.

    Attributes:
        commit_times: int32[n, H], the global step count at which each entry is committed.
        slots: int32[buffers, n], the index of each episode's version in each buffer.
        lengths: int32[buffers, n], the full lengths of those versions.
    """

    commit_times: jax.Array
    slots: jax.Array
    lengths: jax.Array

    @property
    def last_commit_time(self) -> jax.Array:
        return self.commit_times[-1, -1]


def init_pending_steps(episode_count: int, entry_count: int, buffer_count: int) -> PendingSteps:
    shapes = (episode_count, entry_count), *[(buffer_count, episode_count)] * 2
    return PendingSteps(*(jnp.zeros(shape, jnp.int32) for shape in shapes))


def add_episodes(
    buffers: tuple[Replay, ...], versions: list[Episode], step_count: jax.Array
) -> tuple[tuple[Replay, ...], PendingSteps]:
    """Add each buffer's version of a batch, whose steps follow `step_count`, episode by episode."""
    played = versions[0]
    is_real = jnp.arange(played.symbols.shape[1]) < played.length[:, None]
    durations = is_real * (1 if played.repeats is None else 1 + played.repeats.extra)
    times = step_count + durations.cumsum(dtype=jnp.int32).reshape(is_real.shape)
    # A batch of trivial tasks has no steps. Counting one keeps the training loop from hanging.
    times = times.at[-1, -1].max(step_count + 1)
    slots = jnp.stack(list(map(replay.next_slots, buffers, versions)))
    lengths = jnp.stack([episodes.length for episodes in versions])
    return tuple(map(replay.add, buffers, versions)), PendingSteps(times, slots, lengths)


def commit_steps(
    buffers: tuple[Replay, ...], pending: PendingSteps, step_count: jax.Array
) -> tuple[Replay, ...]:
    """Return the buffers at `step_count`. A relabeled episode is committed with its last step."""
    due_counts = (pending.commit_times <= step_count).sum(1, dtype=jnp.int32)
    played = jnp.minimum(due_counts, pending.lengths[0])
    committed = [played, *(pending.lengths[1:] * (played == pending.lengths[0]))]

    def set_lengths(buffer: Replay, slots: jax.Array, full: jax.Array, new: jax.Array) -> Replay:
        lengths = buffer.episodes.length
        lengths = lengths.at[jnp.where(full > 0, slots, len(lengths))].set(new, mode="drop")
        return buffer._replace(episodes=buffer.episodes._replace(length=lengths))

    return tuple(map(set_lengths, buffers, pending.slots, pending.lengths, committed))
