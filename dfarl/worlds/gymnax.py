"""An environment with gymnax's interface as a world. It stays inside `jit`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from dfarl.automata.arrays import Array
from dfarl.errors import DfarlError
from dfarl.worlds.spaces import encode_value, get_action_members, split_space


class GymnaxState(NamedTuple):
    observation: Any
    inner: Any


class GymnaxWorld:
    """Steps by `step_env`, which never resets, so an episode keeps its last observation.

    Args:
        env: has `reset_env`, `step_env`, `observation_space` and `action_space`.
        propositions: the names.
        label: `label(observation, state)` gives a Boolean for each name, in order or as a dict.
        assignments: the sets of names that can hold together; by default all.
        horizon: by default the environment's own limit.
        params: by default the environment's own.
    """

    def __init__(
        self,
        env: Any,
        propositions: Sequence[str],
        label: Callable[[Any, Any], Any],
        assignments: Iterable[Iterable[str]] | None = None,
        horizon: int | None = None,
        params: Any = None,
    ) -> None:
        if not hasattr(type(env), "step_env"):
            raise DfarlError(
                "pass the environment itself: a wrapper's `step_env` would skip the wrapper"
            )
        self.env, self.labeller, self.propositions = env, label, tuple(propositions)
        self.assignments = None if assignments is None else list(assignments)
        params = env.default_params if params is None else params
        self.horizon = horizon or int(params.max_steps_in_episode)
        # Older versions end the episode at their limit, so that is left to the horizon.
        self.params = params.replace(max_steps_in_episode=2**30)
        self._spaces, self._actions = (
            split_space(env.observation_space(params)),
            env.action_space(params),
        )
        vars(self).update(get_action_members(self._actions))

    def reset(self, key: jax.Array) -> GymnaxState:
        state = GymnaxState(*self.env.reset_env(key, self.params))
        # A reset may hold Python numbers, where a step gives arrays of other types.
        after = jax.eval_shape(
            self.step, key, state, self._flatten_action(self._actions.sample(key))
        )[0]
        return jax.tree.map(
            lambda x, like: jnp.asarray(x, like.dtype).reshape(like.shape), state, after
        )

    def step(self, key: jax.Array, state: GymnaxState, action: Array) -> tuple[GymnaxState, Array]:
        action = jnp.reshape(action, self._actions.shape)
        observation, inner, _, ended, *_ = self.env.step_env(key, state.inner, action, self.params)
        return GymnaxState(observation, inner), jnp.asarray(ended, bool).reshape(())

    def observe(self, state: GymnaxState) -> Any:
        return jax.tree.map(encode_value, self._spaces, state.observation)

    def label(self, state: GymnaxState) -> jax.Array:
        held = self.labeller(state.observation, state.inner)
        if isinstance(held, Mapping):
            if held.keys() != set(self.propositions):
                raise DfarlError(
                    f"the label has the keys {list(held)}, not {list(self.propositions)}"
                )
            held = [held[name] for name in self.propositions]
        return jnp.asarray(held)

    def _flatten_action(self, action: jax.Array) -> jax.Array:
        return action.ravel() if self._actions.shape else action
