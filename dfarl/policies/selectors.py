"""Action selectors: from a Q-network's outputs to a choice, for one episode.

A selector is a pytree that holds its own state, so `select` returns the next selector.
"""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from flax import struct

from dfarl.automata.dfa import NEVER
from dfarl.networks.protocol import Gaussian, Head
from dfarl.networks.scales import ValueScale
from dfarl.tasks.guards import sample_index
from dfarl.worlds.actions import (
    ChoiceSpace,
    ContinuousActionSpace,
    get_action_space,
    get_continuous_action_space,
)
from dfarl.worlds.protocol import World

SOFTMAX_NOISE, RANDOM_CHOICE_NOISE, EXPLORATION_NOISE = NOISE_ROWS = range(3)
# What each step of a stall adds to the temperature, and the limit, as shares of the best value.
TEMPERATURE_INCREMENT, MAX_ADDED_TEMPERATURE = 0.01, 0.25
IDLE_STALL_LENGTH = 16  # decisions


class SelectorInput(NamedTuple):
    """What a selector is given at one decision.

    Attributes:
        outputs: float32[choices], or [dimensions, choices] for factored actions.
        goal_distance: int32[], the number of DFA transitions to acceptance.
        lap_count: int32[].
        noise: uniform in [0, 1), float32[len(NOISE_ROWS)] or [len(NOISE_ROWS), dimensions].
        distribution: the actor's, if the head has one.
    """

    outputs: jax.Array
    value_scale: ValueScale
    temperature: jax.Array
    goal_distance: jax.Array
    lap_count: jax.Array
    noise: jax.Array
    distribution: Gaussian | None = None

    @property
    def scores(self) -> jax.Array:
        return self.value_scale.convert_output_to_score(self.outputs)


class ActionSelector(Protocol):
    def select(self, inputs: SelectorInput) -> tuple[jax.Array, "ActionSelector"]:
        """Return the choice, and the selector's next state."""


class Softmax(struct.PyTreeNode):
    """Samples from the softmax of the scores. It has no state."""

    def select(self, inputs: SelectorInput) -> tuple[jax.Array, ActionSelector]:
        probabilities = jax.nn.softmax(inputs.scores / inputs.temperature)
        return sample_index(inputs.noise[SOFTMAX_NOISE], probabilities), self


class ActorSampling(struct.PyTreeNode):
    """Samples a vector from the actor, and the integer of a mixed action from the softmax."""

    space: ContinuousActionSpace = struct.field(pytree_node=False)

    def select(self, inputs: SelectorInput) -> tuple[jax.Array, ActionSelector]:
        assert inputs.distribution is not None
        uniform = jnp.maximum(inputs.noise[SOFTMAX_NOISE, : len(self.space.low)], 1e-7)
        vector, _ = inputs.distribution.sample(jax.scipy.special.ndtri(uniform))
        integer, _ = Softmax().select(inputs._replace(noise=inputs.noise[:, -1]))
        return self.space.join_choice(vector, integer), self


class StallTemperature(struct.PyTreeNode):
    """A softmax whose temperature rises after `timeout` decisions without progress.

    Progress is a new lap, a state nearer acceptance, or a higher score than any since the last of
    those. A small error in the values can trap a nearly greedy policy in a cycle, and a constant
    temperature that is high enough to leave it would cost steps everywhere else.
    """

    timeout: int = struct.field(pytree_node=False)
    min_distance: jax.Array
    max_score: jax.Array
    stall_length: jax.Array
    lap_count: jax.Array

    def select(self, inputs: SelectorInput) -> tuple[jax.Array, "StallTemperature"]:
        score = inputs.scores.max()
        min_distance = jnp.where(inputs.lap_count == self.lap_count, self.min_distance, NEVER)
        has_progress = (inputs.goal_distance < min_distance) | (score > self.max_score)
        stall_length = jnp.where(has_progress, 0, self.stall_length + 1)
        # The change in score that corresponds to a relative change in value of 1.
        value, slope = jax.jvp(
            inputs.value_scale.convert_score_to_value, (score,), (jnp.ones_like(score),)
        )
        score_unit = jnp.where(slope > 0, jnp.abs(value) / slope, 1)
        excess = (stall_length - self.timeout).astype(jnp.float32)
        added = score_unit * jnp.clip(TEMPERATURE_INCREMENT * excess, 0, MAX_ADDED_TEMPERATURE)
        choice, _ = Softmax().select(inputs._replace(temperature=inputs.temperature + added))
        return choice, self.replace(
            min_distance=jnp.minimum(inputs.goal_distance, min_distance),
            max_score=jnp.where(has_progress, score, self.max_score),
            stall_length=stall_length,
            lap_count=inputs.lap_count,
        )


class IdleAfterLap(struct.PyTreeNode):
    """Takes `idle_choice` just after a lap, if its score is within `margin` of the best.

    Where each step is a lap, as in `F G a`, the safe choices have equal values. A network that was
    not trained to stay would then drift out of the region. It also idles in a long stall after any
    lap, when a goal has probably become unreachable and drifting could terminate the episode.
    """

    inner: StallTemperature
    lap_count: jax.Array
    idle_choice: int = struct.field(pytree_node=False)
    margin: float = struct.field(pytree_node=False)

    def select(self, inputs: SelectorInput) -> tuple[jax.Array, ActionSelector]:
        choice, inner = self.inner.select(inputs)
        is_safe = inputs.scores[..., self.idle_choice] > inputs.scores.max(-1) - self.margin
        has_given_up = (inputs.lap_count > 0) & (inner.stall_length > IDLE_STALL_LENGTH)
        idles = is_safe & ((inputs.lap_count > self.lap_count) | has_given_up)
        choice = jnp.where(idles, self.idle_choice, choice)
        return choice, self.replace(inner=inner, lap_count=inputs.lap_count)


class Exploration(NamedTuple):
    """Epsilon-greedy exploration whose random choices can repeat.

    Attributes:
        rate: the long-run share of decisions that are random. It may be traced.
        persistence: the probability that a random choice is repeated at the next decision. In
            `rollout`, either field may have an entry for each episode.
    """

    rate: Any
    persistence: Any = 0.0


class RandomExploration(struct.PyTreeNode):
    """Replaces the choices of `inner` with uniformly random ones, as `exploration` specifies."""

    inner: ActionSelector
    exploration: Exploration
    was_random: jax.Array
    last_choice: jax.Array
    space: ChoiceSpace = struct.field(pytree_node=False)

    def select(self, inputs: SelectorInput) -> tuple[jax.Array, ActionSelector]:
        (rate, persistence), noise = self.exploration, inputs.noise[EXPLORATION_NOISE].ravel()[0]
        start_rate = rate * (1 - persistence) / (1 - rate * persistence)
        repeat_rate = self.was_random * persistence
        repeats, is_random = (
            noise < repeat_rate,
            noise < repeat_rate + (1 - repeat_rate) * start_rate,
        )
        choice, inner = self.inner.select(inputs)
        random_choice = self.space.sample_choice(inputs.noise[RANDOM_CHOICE_NOISE])
        choice = jnp.where(repeats, self.last_choice, jnp.where(is_random, random_choice, choice))
        return choice, self.replace(inner=inner, was_random=is_random, last_choice=choice)


def init_selector(world: World, head: Head, patience: int) -> ActionSelector:
    """Return the actor's sampler, the softmax, or with `patience` one that recovers from errors."""
    if head.actor is not None:
        return ActorSampling(get_continuous_action_space(world))
    if not patience:
        return Softmax()
    return init_recovery(patience, head.value_scale, get_action_space(world).idle)


def init_recovery(
    patience: int, value_scale: ValueScale, idle_choice: int | None
) -> ActionSelector:
    zero = jnp.int32(0)
    selector = StallTemperature(patience, jnp.int32(NEVER), jnp.float32(0), zero, zero)
    if idle_choice is None or value_scale.safety_margin is None:
        return selector
    return IdleAfterLap(selector, zero, idle_choice, value_scale.safety_margin)
