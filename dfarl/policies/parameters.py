"""A policy's parameters: making new ones, and checking that they fit another world."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from dfarl.automata.alphabet import as_alphabet
from dfarl.automata.dfa import DFA
from dfarl.errors import DfarlError
from dfarl.networks.protocol import Combiner, Encoder, Head, Params, uses_symbol_names
from dfarl.policies.history import join_frames, make_first_frames
from dfarl.tasks.sampling import bind_to_world
from dfarl.trees import index_tree, to_float32
from dfarl.worlds.actions import ChoiceSpace, get_action_space, get_continuous_action_space
from dfarl.worlds.protocol import Observation, SupportsTransferCheck, World, get_traits
from dfarl.worlds.vector import vectorize

EXAMPLE_COUNT = 64  # observations from which a head may scale its inputs
COMBINER_STREAM = 1  # folded into the encoder's key


def get_choice_space(world: World, head: Head) -> ChoiceSpace:
    if head.actor is None:
        return get_action_space(world)
    space = get_continuous_action_space(world)
    if head.actor.vector_size != len(space.low):
        raise DfarlError(
            f"the head's vector_size is {head.actor.vector_size}, and the world's box has "
            f"{len(space.low)} dimensions"
        )
    return space


def init_params(
    key: jax.Array,
    world: World,
    encoder: Encoder,
    head: Head,
    history: int = 1,
    combiner: Combiner | None = None,
) -> Params:
    """Return new parameters. They depend on the world's observations and on no task."""
    (encoder_key, head_key), space = jax.random.split(key), get_choice_space(world, head)
    table = jnp.zeros((1, len(as_alphabet(world).symbols)), jnp.int32)
    embeddings, variables = bind_to_world(encoder, world).init_with_output(
        encoder_key, DFA(table, jnp.zeros(1, bool), jnp.int32(0)), None
    )
    params = {"encoder": variables.get("params", {})}
    if combiner is not None:
        embeddings = embeddings._replace(successors=table, goal_distance=table[:, 0])
        combined, variables = combiner.init_with_output(
            jax.random.fold_in(encoder_key, COMBINER_STREAM),
            index_tree(embeddings, None),
            jnp.zeros((1, 1, 1), jnp.int32),
        )
        embeddings, params["combiner"] = index_tree(combined, 0), variables.get("params", {})

    def sample_observations() -> Observation:  # XLA drops this unless the head uses the values
        states = vectorize(world).sample_states(jax.random.split(key, EXAMPLE_COUNT))
        observations = jax.tree.map(jnp.nan_to_num, to_float32(jax.vmap(world.observe)(states)))
        if history == 1:
            return observations
        return jax.vmap(lambda x: join_frames(make_first_frames(space, x, history)))(observations)

    action_count = math.prod(space.shape)
    return params | {
        "head": head.init_params(head_key, sample_observations, embeddings, action_count)
    }


def require_policy_fits(policy: Any, world: World) -> None:
    """Refuse a `world` that the parameters of `policy` do not serve."""
    training_world = policy.training_world or policy.world
    if isinstance(world, SupportsTransferCheck) and (
        reason := world.find_incompatibility(training_world)
    ):
        raise DfarlError(reason)
    if policy.head.fits_without_check(world):
        return
    parts = policy.encoder, policy.head, policy.history, policy.combiner
    expected = jax.eval_shape(lambda: init_params(jax.random.key(0), world, *parts))
    has_learned_names = uses_symbol_names(policy.encoder) or not get_traits(world).channels
    if jax.tree.map(jnp.shape, expected) != jax.tree.map(jnp.shape, policy.params) or (
        has_learned_names and as_alphabet(world) != as_alphabet(training_world)
    ):
        raise DfarlError(
            "the policy's weights do not fit this world. Only the planning head serves another "
            "view size, and only it and the symmetric encoder serve another alphabet"
        )
