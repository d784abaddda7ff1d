"""Where training episodes start, and the settings of their random actions."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.errors import require_integer, require_number
from dfarl.learning import replay
from dfarl.learning.replay import Replay
from dfarl.networks.layers import hash_rows
from dfarl.networks.protocol import Transitions
from dfarl.trees import get_batch_size, index_tree, select_tree
from dfarl.worlds.protocol import MAX_HORIZON, World, WorldState
from dfarl.worlds.vector import vectorize

CANDIDATES = 512  # stored states from which the rare ones are sampled


@dataclasses.dataclass(frozen=True)
class Explorer:
    """Where training episodes start, and how their random actions run.

    Attributes:
        revisit: the share of the episodes with a repeated start that begin at a rarely seen state
            from the buffer instead. From one fixed start, distant states would never be reached. A
            world whose starts all differ is not affected.
        persistence: the probability that a random action is repeated.
        persistent_share: the share of episodes to which `persistence` applies. Repeats build up
            momentum where there is any, and waste steps elsewhere, so an unknown world gets both.
        optimism: while exploration falls, a step into a state d transitions from acceptance is
            worth at least this to the power d. The first stages of a task are then learned before
            the last has ever been reached.
        myopia: the power to which the discount is raised at first. It falls to 1 with exploration.
            A short effective horizon makes the first rewards stand out from the network's errors.
        hold: the most world steps that an action lasts. A change of label ends it sooner.
        longest: the most world steps in a training episode, if that is below the horizon. Episodes
            that are stuck until a distant horizon would otherwise fill the buffer.
    """

    revisit: float = 0.75
    persistence: float = 0.0
    hold: int = 1
    longest: int = MAX_HORIZON
    persistent_share: float = 1.0
    optimism: float = 0.0
    myopia: float = 1.0

    def __post_init__(self) -> None:
        require_number("revisit", self.revisit, 1, zero=True)
        require_number("persistence", self.persistence, 0.999, zero=True)
        require_number("persistent_share", self.persistent_share, 1, zero=True)
        require_number("optimism", self.optimism, 1, zero=True)
        require_number("myopia", self.myopia)
        require_integer("hold", self.hold, 1, 256)
        require_integer("longest", self.longest, 1, MAX_HORIZON)

    def get_persistences(self, episode_count: int) -> np.ndarray:
        """Return the persistence of each episode of a batch: float32[episode_count]."""
        is_persistent = np.arange(episode_count) < self.persistent_share * episode_count
        return np.float32(self.persistence) * is_persistent

    def get_discount(self, discount: jax.Array, weight: jax.Array) -> jax.Array:
        """Return the discount in the targets, as `weight` falls from 1 to 0."""
        return discount if self.myopia == 1 else discount ** (self.myopia**weight)

    def raise_targets(
        self, targets: jax.Array, transitions: Transitions, weight: jax.Array
    ) -> jax.Array:
        """Return `targets` [k, m], with `weight` times the optimistic value as their minimum."""
        if not self.optimism:
            return targets
        advances = (transitions.next_distances < transitions.distances) & ~transitions.terminated
        minimum = weight * self.optimism ** transitions.next_distances.astype(targets.dtype)
        return jnp.where(advances, jnp.maximum(targets, minimum), targets)

    def choose_starts(
        self, key: jax.Array, world: World, buffer: Replay, fresh: WorldState
    ) -> WorldState:
        """Return [n, ...] first states, given as many `fresh` ones from the world's `reset`."""
        if not self.revisit or not vectorize(world).is_compiled:
            return fresh
        sample_key, choice_key, share_key = jax.random.split(key, 3)
        stored = index_tree(
            replay.sample(sample_key, buffer, CANDIDATES, 1).before, (slice(None), 0)
        )
        # Weights of 1 / count would be uniform over distinct states; 1 / count^2 prefers rare ones.
        rarity = -2 * jnp.log(_count_duplicate_states(world, stored))
        chosen = index_tree(
            stored, jax.random.categorical(choice_key, rarity, shape=(get_batch_size(fresh),))
        )
        repeated = _count_duplicate_states(world, fresh) > 1
        drawn = jax.random.uniform(share_key, repeated.shape) < self.revisit
        return select_tree(repeated & drawn & (replay.size(buffer) > 0), chosen, fresh)


def _count_duplicate_states(world: World, states: WorldState) -> jax.Array:
    """Return how many of `states` [n, ...] give the same observation as each: int[n]."""
    hashes = hash_rows(jax.vmap(world.observe)(states))
    return (hashes[:, None] == hashes).sum(1)
