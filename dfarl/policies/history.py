"""History: the last few observations and actions, joined into one input for a head.

A *frame* is an observation with the choice that led to it. Without the choices, the learner could
not tell an action that moved the agent through identical observations from one that did nothing.
Before an episode has enough decisions, its first frame fills the rest.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.policies.episodes import Episode
from dfarl.trees import index_tree
from dfarl.worlds.actions import ChoiceSpace
from dfarl.worlds.protocol import Observation, WorldState

MAX_HISTORY = 64
NO_CHOICE = -1  # before an episode's first observation; it encodes to no integer


class Past(NamedTuple):
    """What precedes one world state in a history of N frames, newest first.

    Attributes:
        world_states: [N - 1, ...].
        choices: [N] or [N, dimensions], those that led to the state and to `world_states`.
    """

    world_states: WorldState
    choices: jax.Array


def gather_past(episodes: Episode, rows: jax.Array, times: jax.Array, length: int) -> Past:
    """Return the `Past` of the states at `times` in the episodes at `rows`, both int[...]."""
    rows, times = rows[..., None], times[..., None] - np.arange(length, dtype=np.int32)
    choices = jnp.asarray(episodes.actions)[rows, jnp.maximum(times - 1, 0)]
    has_choice = jnp.expand_dims(times > 0, range(times.ndim, choices.ndim))
    world_states = index_tree(episodes.world_states, (rows, jnp.maximum(times[..., 1:], 0)))
    return Past(world_states, jnp.where(has_choice, choices, NO_CHOICE))


def push_row[Tree](rows: Tree, row: Tree) -> Tree:
    """Return `rows` [n, ...] with `row` in front, and without the last."""
    return jax.tree.map(lambda old, new: jnp.concatenate([new[None], old[:-1]]), rows, row)


def make_frame(observation: Observation, choice: jax.Array, space: ChoiceSpace) -> Observation:
    """Append `choice`, encoded, to the channels of the leaf with the fewest positions."""
    leaves, structure = jax.tree.flatten(observation)
    leaves = [jnp.atleast_1d(jnp.asarray(leaf, jnp.float32)) for leaf in leaves]
    index = min(range(len(leaves)), key=lambda index: np.prod(leaves[index].shape[:-1]))
    features = space.encode_choice(choice)
    planes = jnp.broadcast_to(features, (*leaves[index].shape[:-1], len(features)))
    leaves[index] = jnp.concatenate([leaves[index], planes], -1)
    return jax.tree.unflatten(structure, leaves)


def repeat_frame(frame: Observation, length: int) -> Observation:
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (length, *leaf.shape)), frame)


def join_frames(frames: Observation) -> Observation:
    """Join `frames` [N, ...] along each leaf's channels, newest first.

    The first channels are then the current observation's, so a world's `channels` stay valid.
    """
    return jax.tree.map(lambda leaf: jnp.concatenate(list(leaf), -1), frames)


def make_first_frames(space: ChoiceSpace, observation: Observation, length: int) -> Observation:
    """Return the `length` frames of an episode's first decision."""
    no_choice = jnp.full_like(space.init_choice(), NO_CHOICE)
    return repeat_frame(make_frame(observation, no_choice, space), length)
