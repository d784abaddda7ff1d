"""Action spaces: the choices that a policy makes, and the world's actions that they stand for."""

import dataclasses
import itertools
import math
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.arrays import Array, get_namespace
from dfarl.errors import DfarlError, require_integer
from dfarl.worlds.protocol import SupportsActionFormat, World, get_traits

MAX_JOINT_ACTIONS = 27  # combinations with a Q-value each; past this, each dimension has its own
MAX_JOINT_MIXED_ACTIONS = 128  # up to which the integer of a mixed action does not count there
type Action = Any  # an array, or the pair (vector, integer) of a world with mixed actions


class ChoiceSpace(Protocol):
    """A *choice* is one array that a policy selects and an episode stores."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a state's Q-values."""

    def init_choice(self) -> jax.Array:
        """Return zeros of the shape and type of a choice."""

    def sample_choice(self, noise: jax.Array) -> jax.Array:
        """Return a uniformly random choice, given `noise` of its shape, uniform in [0, 1)."""

    def encode_choice(self, choice: jax.Array) -> jax.Array:
        """Return one choice as a network's input: float32[features]."""

    def decode(self, choice: Array) -> Action:
        """Return the actions for choices with any leading axes."""


@dataclasses.dataclass(frozen=True)
class ActionSpace:
    """A finite `ChoiceSpace`. `levels` lists the values that each dimension of an action can take.

    A choice is one integer while the combinations are few, and else an integer a dimension.
    If `is_mixed`, the last dimension is the integer of a mixed action.
    """

    levels: tuple[tuple[Any, ...], ...]
    scalar: bool
    is_mixed: bool = False

    @property
    def factored(self) -> bool:
        sizes = list(map(len, self.levels))
        if self.is_mixed and math.prod(sizes) <= MAX_JOINT_MIXED_ACTIONS:
            sizes.pop()
        return len(sizes) > 1 and math.prod(sizes) > MAX_JOINT_ACTIONS

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a state's Q-values: (choices,), or (dimensions, choices) if factored."""
        sizes = list(map(len, self.levels))
        return (len(sizes), max(sizes)) if self.factored else (math.prod(sizes),)

    @property
    def group_sizes(self) -> tuple[int, ...]:
        """The number of choices in each part of an action that can be valued separately."""
        if self.factored:
            return (self.shape[1],) * self.shape[0]
        integer_count = len(self.levels[-1])
        return (self.shape[0] // integer_count, integer_count) if self.is_mixed else self.shape

    def split_choice(self, choice: jax.Array) -> tuple[jax.Array, ...]:
        """Return each group's choice, for choices with any leading axes."""
        if self.factored:
            return jnp.unstack(choice, axis=-1)
        return jnp.unravel_index(choice, self.group_sizes)

    @property
    def has_box(self) -> bool:
        return isinstance(self.levels[0][0], float)

    @property
    def idle(self) -> int | None:
        """The choice for the middle of a box, which usually does nothing."""
        return self.shape[-1] // 2 if self.has_box and not self.is_mixed else None

    def init_choice(self) -> jax.Array:
        return jnp.zeros(self.shape[:-1], jnp.int32)

    def sample_choice(self, noise: jax.Array) -> jax.Array:
        return (noise * self.shape[-1]).astype(jnp.int32)

    def encode_choice(self, choice: jax.Array) -> jax.Array:
        return jax.nn.one_hot(choice, self.shape[-1], dtype=jnp.float32).ravel()

    def decode(self, choice: Array) -> Action:
        if self.scalar:
            return jnp.asarray(choice)
        dtype = jnp.float32 if self.has_box else jnp.int32
        if self.factored:
            table = jnp.asarray([np.resize(row, self.shape[1]) for row in self.levels], dtype)
            actions = table[np.arange(len(table)), choice]
        else:
            actions = jnp.asarray(list(itertools.product(*self.levels)), dtype)[choice]
        return split_mixed_action(actions) if self.is_mixed else actions


@dataclasses.dataclass(frozen=True)
class ContinuousActionSpace:
    """A `ChoiceSpace` of the whole box from `low` to `high`.

    A choice is float32[dimensions] in [-1, 1]. If `integer_count` is not None, the actions are
    mixed, and the integer follows as one more entry. There is a Q-value for each integer.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    integer_count: int | None

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.integer_count or 1,)

    def join_choice(self, vector: jax.Array, integer: jax.Array) -> jax.Array:
        return vector if self.integer_count is None else join_mixed_action((vector, integer))

    def split_choice(self, choice: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the inverse of `join_choice`, with the integer 0 if the actions have none."""
        if self.integer_count is None:
            return choice, jnp.zeros(choice.shape[:-1], jnp.int32)
        return split_mixed_action(choice)

    def init_choice(self) -> jax.Array:
        return self.join_choice(jnp.zeros(len(self.low), jnp.float32), jnp.int32(0))

    def sample_choice(self, noise: jax.Array) -> jax.Array:
        integer = (noise[-1] * self.shape[0]).astype(jnp.int32)
        return self.join_choice(2 * noise[: len(self.low)] - 1, integer)

    def encode_choice(self, choice: jax.Array) -> jax.Array:
        vector, integer = self.split_choice(choice)
        return jnp.append(vector, jax.nn.one_hot(integer, self.shape[0], dtype=jnp.float32))

    def decode(self, choice: Array) -> Action:
        vector, integer = self.split_choice(jnp.asarray(choice))
        low, high = np.float32([self.low, self.high])
        vector = jnp.clip(low + (vector + 1) / 2 * (high - low), low, high)
        return vector if self.integer_count is None else (vector, integer)


def join_mixed_action(action: Action) -> jax.Array:
    """Return a pair (vector [..., d], integer [...]) as float32[..., d + 1], and an array as is."""
    if not isinstance(action, tuple):
        return action
    vector, integer = action
    xp = get_namespace(vector, integer)
    return xp.concatenate([vector, xp.asarray(integer)[..., None]], -1, dtype=xp.float32)


def split_mixed_action(joined: jax.Array) -> tuple[jax.Array, jax.Array]:
    return joined[..., :-1], joined[..., -1].astype(jnp.int32)


def get_action_space(world: Any) -> ActionSpace:
    """A box becomes the extremes and the middle of each dimension, as suits least-time tasks."""
    counts = getattr(world, "num_actions", None)
    has_box = all(getattr(world, name, None) is not None for name in ("action_low", "action_high"))
    if counts is None and not has_box:
        raise DfarlError("the world lacks num_actions, or action_low and action_high")
    counts = counts if isinstance(counts, tuple) else () if counts is None else (counts,)
    for count in counts:
        require_integer("num_actions", count, 1, 2**15)
    integer_levels = tuple(tuple(range(count)) for count in counts)
    if not has_box:
        return ActionSpace(integer_levels, scalar=not isinstance(world.num_actions, tuple))
    if len(counts) > 1:
        raise DfarlError(f"with a box of actions, num_actions must be one integer, not {counts}")
    return ActionSpace(_get_box_levels(world) + integer_levels, False, is_mixed=bool(counts))


def get_continuous_action_space(world: World) -> ContinuousActionSpace:
    space = get_action_space(world)
    if not space.has_box:
        raise DfarlError(
            "the actor-critic needs a world with action_low and action_high; for discrete "
            "actions use the soft-dqn learner"
        )
    low, _, high = zip(*_get_box_levels(world), strict=True)
    return ContinuousActionSpace(low, high, len(space.levels[-1]) if space.is_mixed else None)


def _get_box_levels(world: Any) -> tuple[tuple[float, ...], ...]:
    low, high = (np.atleast_1d(np.asarray(x, float)) for x in (world.action_low, world.action_high))
    if (
        low.shape != high.shape
        or low.ndim > 1
        or not (np.isfinite(high - low) & (low <= high)).all()
    ):
        raise DfarlError(
            f"action_low and action_high must be finite vectors of one length, with low at most "
            f"high, not {low} and {high}"
        )
    middle = np.where((low < 0) & (high > 0), 0.0, (low + high) / 2)
    return tuple(map(tuple, np.stack([low, middle, high], 1).tolist()))


def format_actions(world: World, actions: Action) -> list[Any]:
    """Return actions [steps, ...] as a record has them. A mixed one has its integer last."""
    if isinstance(world, SupportsActionFormat):
        return world.format_actions(actions)
    if isinstance(actions, tuple):
        return [[*row.tolist(), int(last)] for row, last in zip(*actions, strict=True)]
    names = get_traits(world).action_names
    return actions.tolist() if names is None else [names[action] for action in actions.tolist()]
