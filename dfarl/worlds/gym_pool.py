"""The `VectorWorld` of a `GymWorld`: environments that step in host callbacks."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback

from dfarl.automata.arrays import Array
from dfarl.errors import emit_warning
from dfarl.worlds.actions import join_mixed_action
from dfarl.worlds.gym_batches import (
    FAILED,
    TERMINATED,
    TRUNCATED,
    EnvironmentBatches,
    GymSpec,
    GymState,
    Results,
)
from dfarl.worlds.protocol import INVALID_SYMBOL, match_label
from dfarl.worlds.vector import VectorStep


class EnvironmentPool:
    """Calls `batches` from compiled code, and has it keep its environments if `reuses_envs`.

    An exception cannot cross compiled code. It is stored for `raise_error`, and until then every
    step returns `INVALID_SYMBOL`.
    """

    is_compiled = False

    def __init__(self, spec: GymSpec, batches: EnvironmentBatches, reuses_envs: bool) -> None:
        self._spec, self._batches, self._reuses_envs = spec, batches, reuses_envs
        self._horizons: dict[int, int] = {}  # by handle
        self._handles, self._has_warned = itertools.count(1), False
        self._error: BaseException | None = None

    def open(self, starts: GymState, horizon: int) -> tuple[Array, GymState]:
        shapes = _get_shapes((np.int32(0), starts.observation, starts.flags))
        open_on_host = functools.partial(self._open_on_host, horizon)
        handle, observation, flags = io_callback(open_on_host, shapes, starts.seed)
        return handle, starts._replace(observation=observation, flags=flags)

    def step(
        self, handle: Array, keys: Array, states: GymState, actions: Array, is_active: Array
    ) -> VectorStep:
        # Each array that is copied to the host has a fixed cost, so the arguments share one.
        columns = jnp.broadcast_to(handle, is_active.shape), jnp.where(is_active, states.time, -1)
        actions = join_mixed_action(actions).reshape(len(is_active), -1).astype(jnp.float32)
        packed = jnp.column_stack([*columns, jax.lax.bitcast_convert_type(actions, jnp.int32)])
        shapes = _get_shapes((states.observation, states.flags))
        observation, flags = io_callback(self._step_on_host, shapes, packed)
        symbols = match_label(flags[:, :TERMINATED], self._spec.alphabet)
        return VectorStep(
            GymState(states.seed, states.time + 1, actions, observation, flags),
            jnp.where(flags[:, FAILED], INVALID_SYMBOL, symbols),
            flags[:, TERMINATED],
            flags[:, TRUNCATED],
        )

    def release(self, handle: Array, dependency: Array) -> Array:
        return io_callback(self._release_on_host, _get_shapes(dependency), handle, dependency)

    def sample_states(self, keys: Array) -> GymState:
        return jax.vmap(self._spec.sample_start)(keys)

    def raise_error(self) -> None:
        error, self._error = self._error, None
        if error is not None:
            raise error

    def close(self) -> None:
        self._batches.close()

    def _open_on_host(self, horizon: int, seeds: Array) -> tuple[np.int32, Any, np.ndarray]:
        handle = next(self._handles) % 2**31
        self._horizons[handle] = horizon
        open_batch = functools.partial(self._batches.open, handle, np.asarray(seeds))
        return np.int32(handle), *self._catch_error(open_batch, len(seeds))

    def _step_on_host(self, packed: Array) -> Results:
        packed = np.asarray(packed)
        handle, times = int(packed[0, 0]), packed[:, 1]

        def step_batch() -> Results:
            observations, flags = self._batches.step(handle, times, packed[:, 2:].copy().view("f4"))
            if flags[:, TRUNCATED].any():
                self._warn_if_early(times[flags[:, TRUNCATED]].min() + 1, self._horizons[handle])
            return observations, flags

        return self._catch_error(step_batch, len(times))

    def _release_on_host(self, handle: Array, dependency: Array) -> Array:
        self._horizons.pop(int(handle), None)
        self._batches.release(int(handle), self._reuses_envs and self._error is None)
        return dependency

    def _warn_if_early(self, step_count: int, horizon: int) -> None:
        if step_count < horizon and not self._has_warned:
            self._has_warned = True
            emit_warning(
                f"the environment itself truncated an episode after {step_count} steps, before "
                f"the horizon of {horizon}"
            )

    def _catch_error(self, function: Callable[[], Results], count: int) -> Results:
        """Return `function()`, or after any exception `count` rows with the flag `FAILED`."""
        if self._error is None:
            try:
                return function()
            except BaseException as error:
                self._error = error
        observations, flags = self._spec.make_empty_results(count)
        flags[:, FAILED] = True
        return observations, flags


def _get_shapes(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(np.shape(leaf), leaf.dtype), tree)
