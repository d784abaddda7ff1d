"""A ring buffer of whole episodes, and the batches of transitions drawn from it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.policies.episodes import Episode, Repeats
from dfarl.policies.history import Past, gather_past, push_row
from dfarl.trees import index_tree
from dfarl.worlds.protocol import WorldState


class Replay(NamedTuple):
    """`episodes` [slots, ...], where an empty slot has length zero, and the next slot to write.

    A slot holds one whole episode or segment, so none is ever half overwritten.
    """

    episodes: Episode
    cursor: jax.Array


class Batch(NamedTuple):
    """k tasks, and m transitions for each. Rewards are read off the tasks' tables.

    Attributes:
        tasks: [k, ...] DFAs or conjunctions.
        dfa_states: int32[k, m], or [k, m, conjuncts], before the step.
        before: [k, m, ...] world states.
        actions: int32[k, m].
        after: [k, m, ...] world states.
        symbols: int32[k, m], the labels of `after`.
        world_ended: bool[k, m].
        repeats: [k, m], if actions were repeated.
        past: [k, m, ...], what preceded `before`, for a policy with a history.
    """

    tasks: Any
    dfa_states: jax.Array
    before: WorldState
    actions: jax.Array
    after: WorldState
    symbols: jax.Array
    world_ended: jax.Array
    repeats: Repeats | None = None
    past: Past | None = None

    @property
    def next_past(self) -> Past | None:
        """What preceded `after`."""
        return self.past and jax.vmap(jax.vmap(push_row))(
            self.past, Past(self.before, self.actions)
        )


def init(example: Episode, slots: int) -> Replay:
    """Return an empty buffer for episodes shaped like `example`, which may be abstract."""
    empty = jax.tree.map(lambda leaf: jnp.zeros((slots, *leaf.shape), leaf.dtype), example)
    return Replay(empty, jnp.int32(0))


def split_episodes(episodes: Episode, length: int) -> Episode:
    """Cut [n, ...] episodes of H entries into [n * ceil(H / length), ...] segments, in order."""
    count, entry_count = episodes.symbols.shape
    offsets = np.arange(0, entry_count, length, dtype=np.int32)
    rows, starts = np.arange(count).repeat(len(offsets)), np.tile(offsets, count)

    def gather(leaf: jax.Array) -> jax.Array:  # states have one more column than steps
        times = starts[:, None] + np.arange(length + leaf.shape[1] - entry_count)
        return leaf[rows[:, None], np.minimum(times, leaf.shape[1] - 1)]

    segments = jax.tree.map(gather, episodes._replace(task=None, length=None))  # type: ignore[arg-type]
    return segments._replace(
        task=index_tree(episodes.task, rows)._replace(state=segments.dfa_states[:, 0]),
        length=jnp.clip(episodes.length[rows] - starts, 0, length),
    )


def next_slots(replay: Replay, episodes: Episode) -> jax.Array:
    """Where `add` puts each of [n, ...] episodes, or one past the end for those that it drops."""
    slots, kept = len(replay.episodes.length), episodes.length > 0
    return jnp.where(kept, (replay.cursor + kept.cumsum(dtype=jnp.int32) - 1) % slots, slots)


def add(replay: Replay, episodes: Episode) -> Replay:
    """Store [n, ...] episodes over the oldest. Those of length zero take no slot."""
    slots, kept = len(replay.episodes.length), episodes.length > 0
    if len(kept) > slots:
        raise ValueError(f"cannot add {len(kept)} episodes to a buffer of {slots}")
    index = next_slots(replay, episodes)
    stored = jax.tree.map(
        lambda old, new: old.at[index].set(new, mode="drop"), replay.episodes, episodes
    )
    return Replay(stored, (replay.cursor + kept.sum(dtype=jnp.int32)) % slots)


def size(replay: Replay) -> jax.Array:
    """Return the number of transitions stored."""
    return replay.episodes.length.sum()


def count_symbols(replay: Replay, symbol_count: int) -> jax.Array:
    """Return the number of stored transitions that read each symbol: int32[symbol_count]."""
    symbols, lengths = replay.episodes.symbols, replay.episodes.length
    is_stored = jnp.arange(symbols.shape[1]) < lengths[:, None]
    return jnp.zeros(symbol_count, jnp.int32).at[symbols].add(is_stored, mode="drop")


def sample(key: jax.Array, replay: Replay, episodes: int, steps: int, history: int = 1) -> Batch:
    """`steps` transitions from each of `episodes` episodes of a buffer that is not empty.

    Every stored transition is equally likely. Those of one episode are spread evenly along it,
    and share the cost of encoding its task.
    """
    stored = replay.episodes
    ends = stored.length.cumsum()
    drawn = (jax.random.bits(key, (episodes,), jnp.uint32) >> 1).astype(jnp.int32)
    drawn %= jnp.maximum(ends[-1], 1)
    slot = jnp.searchsorted(ends[:-1], drawn, side="right")[:, None]
    length = jnp.maximum(stored.length[slot], 1)
    time = (drawn[:, None] - ends[slot] + jnp.arange(steps) * length // steps) % length
    return Batch(
        index_tree(stored.task, slot[:, 0]),
        stored.dfa_states[slot, time],
        index_tree(stored.world_states, (slot, time)),
        stored.actions[slot, time],
        index_tree(stored.world_states, (slot, time + 1)),
        stored.symbols[slot, time],
        stored.world_ended[slot, time],
        index_tree(stored.repeats, (slot, time)),
        gather_past(stored, slot, time, history) if history > 1 else None,
    )
