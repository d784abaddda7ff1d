"""Batches of Gymnasium environments that step in this process, with NumPy arrays as results."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.alphabet import Alphabet
from dfarl.automata.arrays import Array
from dfarl.errors import DfarlError
from dfarl.worlds.gym_envs import (
    Labeller,
    count_action_numbers,
    decode_actions,
    lift_time_limit,
    read_label_names,
)
from dfarl.worlds.spaces import get_stored_dtype, match_structure

# The columns of a step's flags, after those of its propositions.
TERMINATED, TRUNCATED, FAILED = -3, -2, -1
type Results = tuple[Any, np.ndarray]  # observations [n, ...] and flags bool[n, ...]
type _StepResult = tuple[Any, bool, bool, dict[str, Any]]


class GymState(NamedTuple):
    """The episode's seed and step, the last action and observation, and the flags of that step."""

    seed: Array
    time: Array
    action: Array
    observation: Any
    flags: Array


class GymSpec(NamedTuple):
    """How to make, label and store an environment. `spaces` is from `split_space`."""

    make_env: Callable[..., gymnasium.Env]
    label: Labeller | None
    alphabet: Alphabet
    spaces: Any
    action_space: gymnasium.Space

    def make_unopened_state(self, seed: Array, xp: Any) -> GymState:
        """Return a start that has only its `seed`, in the array namespace `xp`."""

        observation, flags = jax.tree.map(
            lambda leaf: xp.asarray(leaf[0]), self.make_empty_results(1)
        )
        action = xp.zeros(count_action_numbers(self.action_space), "f4")
        return GymState(seed, xp.int32(0), action, observation, flags)

    def sample_start(self, key: jax.Array) -> GymState:
        return self.make_unopened_state(jax.random.randint(key, (), 0, 2**31 - 1, jnp.int32), jnp)

    def read_label(self, observation: Any, info: dict[str, Any]) -> list[str]:
        return read_label_names(self.label, observation, info, self.alphabet)

    def make_empty_results(self, count: int) -> Results:
        def make_zeros(space: Any) -> np.ndarray:
            return np.zeros((count, *space.shape), get_stored_dtype(space))

        flags = np.zeros((count, len(self.alphabet.propositions) - TERMINATED), bool)
        return jax.tree.map(make_zeros, self.spaces), flags


class EnvironmentBatches(Protocol):
    """Batches of episodes, each under a `handle`. An environment's exception propagates."""

    def open(self, handle: int, seeds: np.ndarray) -> Results:
        """Reset an environment for each of `seeds`, int[n]."""

    def step(self, handle: int, times: np.ndarray, actions: np.ndarray) -> Results:
        """Take `actions` float32[n, ...] where the step count `times`, int[n], is not negative."""

    def release(self, handle: int, keeps_envs: bool) -> None:
        """End a batch, and keep its environments for another or close them."""

    def close(self) -> None:
        """Close the environments that are idle."""


class LocalBatches:
    """The `EnvironmentBatches` of this process, with one environment for each running episode."""

    def __init__(self, spec: GymSpec) -> None:
        self._spec = spec
        self._idle_envs: list[gymnasium.Env] = []
        self._batches: dict[int, tuple[list[gymnasium.Env], list[int]]] = {}  # with step counts
        weakref.finalize(self, _close_all, self._idle_envs)

    def open(self, handle: int, seeds: np.ndarray) -> Results:
        envs, _ = self._batches[handle] = [], [0] * len(seeds)

        def reset_env(index: int) -> _StepResult:
            try:
                envs.append(self._idle_envs.pop())
            except IndexError:
                envs.append(lift_time_limit(self._spec.make_env()))
            observation, info = envs[index].reset(seed=int(seeds[index]))
            return observation, False, False, info

        return self._gather(reset_env, range(len(seeds)), len(seeds), reads_labels=False)

    def step(self, handle: int, times: np.ndarray, actions: np.ndarray) -> Results:
        (envs, step_counts), expected_counts = self._batches.get(handle, ([], [])), times.tolist()
        decoded = decode_actions(self._spec.action_space, actions)

        def step_env(index: int) -> _StepResult:
            if index >= len(envs) or step_counts[index] != expected_counts[index]:
                raise DfarlError("under vmap, a GymWorld's starts must be batched too")
            step_counts[index] += 1
            observation, _, terminated, truncated, info = envs[index].step(decoded[index])
            return observation, terminated, truncated, info

        return self._gather(step_env, np.flatnonzero(times >= 0).tolist(), len(times))

    def release(self, handle: int, keeps_envs: bool) -> None:
        envs, _ = self._batches.pop(handle, ([], []))
        if keeps_envs:
            self._idle_envs += envs
        else:
            _close_all(envs)

    def close(self) -> None:
        _close_all(self._idle_envs)

    def _gather(
        self,
        call_env: Callable[[int], _StepResult],
        indices: Iterable[int],
        count: int,
        reads_labels: bool = True,
    ) -> Results:
        """Return `count` rows, filled by `call_env` at `indices` and zero elsewhere."""
        spec, (observations, flags) = self._spec, self._spec.make_empty_results(count)
        (arrays, structure), names = jax.tree.flatten(observations), spec.alphabet.propositions
        for index in indices:
            observation, terminated, truncated, info = call_env(index)
            values = structure.flatten_up_to(match_structure(spec.spaces, observation))  # type: ignore[attr-defined]
            for array, value in zip(arrays, values, strict=True):
                array[index] = value
            flags[index, TERMINATED], flags[index, TRUNCATED] = terminated, truncated
            for name in spec.read_label(observation, info) if reads_labels else ():
                flags[index, names.index(name)] = True
        return observations, flags


def _close_all(envs: list[gymnasium.Env]) -> None:
    while envs:
        envs.pop().close()
