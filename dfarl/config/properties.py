"""What the presets' rules may know of a world: declared or measured properties, never its name."""

import dataclasses
from typing import Literal

import jax

from dfarl.automata.alphabet import as_alphabet
from dfarl.networks.observations import is_image
from dfarl.networks.skill_planning import MAX_PROPOSITIONS
from dfarl.worlds.actions import get_action_space
from dfarl.worlds.checks import is_stochastic
from dfarl.worlds.measurements import LabelProperties, Layout, has_small_steps, measure_labels
from dfarl.worlds.protocol import World, get_observation_shapes, get_traits
from dfarl.worlds.vector import vectorize

LARGE_OBSERVATION = 256  # numbers, past which each update is much slower
MANY_LETTERS = 7  # from which weights that are shared across letters learn sooner


@dataclasses.dataclass(frozen=True)
class WorldProperties:
    """The last four fields are those of `LabelProperties`.

    Attributes:
        view: whether the world declares its `channels`, and also that its view is a `torus`.
        has_small_steps: whether it has a box of actions, or a step is measured to change little.
        is_compiled: whether it steps in JAX, and not on the host.
        has_many_channels: whether it has many letters, and the features of each are known.
    """

    view: Literal["torus", "channels", "unknown"]
    has_large_observation: bool
    has_image: bool
    has_box_actions: bool
    has_factored_actions: bool
    has_small_steps: bool
    is_stochastic: bool
    is_compiled: bool
    has_many_channels: bool
    has_long_visits: bool
    has_flips: bool
    has_one_way_labels: bool
    layout: Layout | None


def measure_world(world: World, is_multitask: bool) -> WorldProperties:
    """Labels are measured only if `is_multitask`, and in a small deterministic JAX world."""
    traits, leaves = get_traits(world), jax.tree.leaves(get_observation_shapes(world))
    actions, is_compiled = get_action_space(world), vectorize(world).is_compiled
    is_random, alphabet = is_stochastic(world), as_alphabet(world)  # this checks a user's world
    is_large = sum(leaf.size for leaf in leaves) > LARGE_OBSERVATION
    is_measurable = is_compiled and not (is_large or traits.torus)
    labels = LabelProperties()
    if is_multitask and is_measurable and not is_random:
        labels = measure_labels(world)
    return WorldProperties(
        view="unknown" if not traits.channels else "torus" if traits.torus else "channels",
        has_large_observation=is_large,
        has_image=any(is_image(leaf.shape) for leaf in leaves),
        has_box_actions=actions.has_box,
        has_factored_actions=actions.factored,
        has_small_steps=actions.has_box or (is_measurable and has_small_steps(world)),
        is_stochastic=is_random,
        is_compiled=is_compiled,
        has_many_channels=alphabet.num_letters >= MANY_LETTERS
        and bool(traits.channels or labels.layout),
        has_long_visits=labels.has_long_visits,
        has_flips=labels.has_flips and len(alphabet.propositions) <= MAX_PROPOSITIONS,
        has_one_way_labels=labels.has_one_way_labels,
        layout=None if traits.channels else labels.layout,
    )
