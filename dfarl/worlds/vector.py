"""Stepping a batch of episodes, in a JAX world or in one that runs on the host."""

import dataclasses
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.arrays import Array
from dfarl.trees import index_tree
from dfarl.worlds.actions import get_action_space
from dfarl.worlds.protocol import World, WorldState, symbol_of, use_world_precision

EXAMPLE_WALK_STEPS = 16


class VectorStep(NamedTuple):
    """The result of one step in n episodes.

    Attributes:
        states: [n, ...] world states.
        symbols: int32[n], their labels, or `INVALID_SYMBOL` after an error.
        terminated: bool[n], whether the world ended the episode.
        truncated: bool[n], whether the world's own time limit did.
    """

    states: WorldState
    symbols: jax.Array
    terminated: jax.Array
    truncated: jax.Array


class VectorWorld(Protocol):
    """n episodes of a world: `open`, any number of `step`, and `release`, all under `jit`."""

    @property
    def is_compiled(self) -> bool:
        """Whether steps are pure JAX, so that any stored state can start an episode."""

    def open(self, starts: WorldState, horizon: int) -> tuple[Any, WorldState]:
        """Begin episodes at `starts` [n, ...]. Return a handle and the first states."""

    def step(
        self, handle: Any, keys: Array, states: WorldState, actions: Array, is_active: Array
    ) -> VectorStep:
        """Step the episodes that `is_active`, bool[n], marks. Other rows are unspecified."""

    def release(self, handle: Any, dependency: Array) -> Array:
        """Free the episodes once `dependency` has been computed, and return it."""

    def sample_states(self, keys: Array) -> WorldState:
        """Return an example state for each key, from which a network can scale its inputs."""

    def raise_error(self) -> None:
        """Raise the exception behind an `INVALID_SYMBOL`, if there was one. Not under `jit`."""

    def close(self) -> None:
        """Free the idle resources on the host. Not under `jit`."""


@runtime_checkable
class SupportsVectorize(Protocol):
    def vectorize(self) -> VectorWorld:
        """Return the world's own `VectorWorld`, which then replaces its `step`."""


@dataclasses.dataclass(frozen=True)
class CompiledVectorWorld:
    """The `VectorWorld` of a JAX world: its `step` under `vmap`."""

    world: World

    is_compiled = True

    def open(self, starts: WorldState, horizon: int) -> tuple[None, WorldState]:
        return None, starts

    def step(
        self, handle: None, keys: Array, states: WorldState, actions: Array, is_active: Array
    ) -> VectorStep:
        def step_one(key: Array, state: WorldState, action: Array) -> VectorStep:
            state, terminated = step_world(key, self.world, state, action)
            return VectorStep(state, symbol_of(self.world, state), terminated, jnp.bool_(False))

        return jax.vmap(step_one)(keys, states, actions)

    def release(self, handle: None, dependency: Array) -> Array:
        return dependency

    def sample_states(self, keys: Array) -> WorldState:
        def walk(key: Array) -> WorldState:
            return index_tree(sample_random_walk(key, self.world, EXAMPLE_WALK_STEPS)[0], -1)

        return jax.vmap(walk)(keys)

    def raise_error(self) -> None:
        pass

    def close(self) -> None:
        pass


def vectorize(world: World) -> VectorWorld:
    return world.vectorize() if isinstance(world, SupportsVectorize) else CompiledVectorWorld(world)


def step_world(
    key: jax.Array, world: World, state: WorldState, action: jax.Array
) -> tuple[WorldState, jax.Array]:
    """Call `world.step`, and cast the next state to the dtypes of `state` (for 64-bit mode)."""
    with use_world_precision():
        after, terminated = world.step(key, state, action)
    after = jax.tree.map(lambda new, old: jnp.asarray(new, jnp.asarray(old).dtype), after, state)
    return after, jnp.asarray(terminated)


def sample_random_walk(
    key: jax.Array, world: World, steps: int, hold: int = 1
) -> tuple[WorldState, jax.Array]:
    """Return states [steps, ...] after random actions, and whether the episode had ended before.

    Each action is taken `hold` times.
    """
    actions = get_action_space(world)

    def step(carry: tuple[WorldState, jax.Array], keys: Any) -> Any:
        state, has_ended = carry
        action_key, step_key = jax.random.split(keys[0])[0], jax.random.split(keys[1])[1]
        choice = jax.random.randint(action_key, actions.shape[:-1], 0, actions.shape[-1], jnp.int32)
        state, terminated = step_world(step_key, world, state, actions.decode(choice))
        return (state, has_ended | terminated), (state, has_ended)

    keys = jax.random.split(key, steps + 1)
    inputs = keys[1 + np.arange(steps) // hold * hold], keys[1:]
    return jax.lax.scan(step, (world.reset(keys[0]), jnp.bool_(False)), inputs)[1]
