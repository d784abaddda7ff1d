"""A Gymnasium environment as a world. It steps on the host, called from the compiled loop."""

__lazy_modules__ = ["matplotlib.axes"]

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import gymnasium
import jax
import numpy as np
from matplotlib.axes import Axes

from dfarl.automata.alphabet import as_alphabet
from dfarl.automata.arrays import Array
from dfarl.errors import DfarlError, emit_warning, require_integer
from dfarl.worlds.actions import Action, join_mixed_action
from dfarl.worlds.code_digest import digest_object
from dfarl.worlds.gym_batches import TERMINATED, GymSpec, GymState, LocalBatches
from dfarl.worlds.gym_envs import (
    Labeller,
    decode_actions,
    find_symbol,
    find_time_limit,
    lift_time_limit,
    probe_environment,
    require_single_env,
)
from dfarl.worlds.gym_pool import EnvironmentPool
from dfarl.worlds.gym_workers import WorkerBatches
from dfarl.worlds.protocol import MAX_HORIZON, FrameUpdater, World
from dfarl.worlds.spaces import (
    BOUND_LIMIT,
    encode_value,
    get_action_members,
    match_structure,
    split_space,
)

MAX_FRAMES = 300


class GymWorld:
    """Any Gymnasium environment, with a function that says which propositions hold.

    Its own rewards are ignored. Terminating ends the world, and truncating only the episode. Each
    episode calls `reset` with a seed from the key, which must fix all that follows.

    Args:
        make_env: returns a new environment. One is made for each episode that runs at a time.
        propositions: the names.
        label: `label(observation, info)` gives the names that hold. The default takes them from
            `info["propositions"]`.
        assignments: the sets of names that can hold together; by default all.
        horizon: replaces the environment's `TimeLimit`, which is the default.
        process_count: subprocesses that share the environments, or 0 to step them in this process.
    """

    def __init__(
        self,
        make_env: Callable[..., gymnasium.Env],
        propositions: Sequence[str],
        label: Labeller | None = None,
        assignments: Iterable[Iterable[str]] | None = None,
        horizon: int | None = None,
        process_count: int = 0,
    ) -> None:
        require_integer("process_count", process_count, 0, 1024)
        if not callable(make_env):
            raise DfarlError("make_env must be a function, such as lambda: gymnasium.make(NAME)")
        self.propositions = propositions
        self.assignments = (
            assignments if isinstance(assignments, set | frozenset | None) else list(assignments)
        )
        self.make_env, self.labeller, alphabet = make_env, label, as_alphabet(self)
        code_digest = digest_object([make_env, label])  # before any call changes what they hold
        require_single_env(env := make_env())
        with contextlib.closing(env):
            spaces = split_space(env.observation_space)
            self._spec = GymSpec(make_env, label, alphabet, spaces, env.action_space)
            vars(self).update(get_action_members(env.action_space))
            if horizon is None and (horizon := find_time_limit(env)) is None:
                raise DfarlError("the environment has no time limit of its own; give a horizon")
        require_integer("horizon", horizon, 1, MAX_HORIZON)
        self.horizon = horizon
        probe = probe_environment(make_env, spaces, self._spec.read_label)
        self._digest, self._bound_limit = (
            digest_object([code_digest, probe.digest]),
            probe.bound_limit,
        )
        if not probe.is_seeded:
            emit_warning(
                "reset(seed=) does not determine this environment's episodes, so runs will not "
                "repeat and records will not replay; draw all randomness from self.np_random"
            )
        elif not probe.is_reusable:
            emit_warning(
                "an episode of this environment depends on earlier ones as well as on its seed, "
                "so dfarl makes a new environment for each episode, which is slower"
            )
        batches = (
            WorkerBatches(self._spec, process_count) if process_count else LocalBatches(self._spec)
        )
        self._pool = EnvironmentPool(self._spec, batches, probe.is_reusable or not probe.is_seeded)
        self._is_stochastic = probe.is_stochastic

    @property
    def is_stochastic(self) -> bool:
        return self._is_stochastic

    @property
    def bound_limit(self) -> float | None:
        return None if self._bound_limit == BOUND_LIMIT else self._bound_limit

    def with_bound_limit(self, limit: float | None) -> "GymWorld":
        if limit == self.bound_limit:
            return self
        world = copy.copy(self)
        world._bound_limit = limit or BOUND_LIMIT
        return world

    def digest_behaviour(self) -> tuple[str, str]:
        return f"gymnasium {gymnasium.__version__}", self._digest

    def close(self) -> None:
        """Close the environments that are idle. A later episode makes new ones."""
        self._pool.close()

    def vectorize(self) -> EnvironmentPool:
        return self._pool

    def horizon_for(self, stages: float) -> int:
        return self.horizon

    def reset(self, key: jax.Array) -> GymState:
        return self._spec.sample_start(key)

    def step(self, key: jax.Array, state: GymState, action: Array) -> Any:
        raise DfarlError(
            "a GymWorld steps only inside dfarl; to drive your own, use `encode` and `decode`"
        )

    def observe(self, state: GymState) -> Any:
        return self.encode(state.observation)

    def label(self, state: GymState) -> Array:
        return state.flags[:TERMINATED]

    def encode(self, observation: Any) -> Any:
        """The environment's observation, as a `Policy` takes it."""
        scale = functools.partial(encode_value, bound_limit=self._bound_limit)
        return jax.tree.map(
            scale, self._spec.spaces, match_structure(self._spec.spaces, observation)
        )

    def decode(self, action: Action) -> Any:
        """A `Policy`'s action, as the environment takes it."""
        return decode_actions(self._spec.action_space, np.asarray(join_mixed_action(action))[None])[
            0
        ]

    def read_symbol(self, observation: Any, info: dict[str, Any]) -> int:
        """Return the symbol of the environment's step, as `Policy.advance_state` takes it."""
        return find_symbol(self._spec.read_label(observation, info), self._spec.alphabet)

    def format_actions(self, actions: Action) -> list[Any]:
        decoded = decode_actions(self._spec.action_space, np.asarray(join_mixed_action(actions)))
        if isinstance(actions, tuple):
            return [[*vector.ravel().tolist(), integer] for vector, integer in decoded]
        return np.asarray(decoded).tolist()

    def write_start(self, state: GymState) -> dict[str, Any]:
        return {"start": {"seed": int(state.seed)}}

    def read_start(self, case: Mapping[str, Any]) -> tuple[World, GymState]:
        if not isinstance(case.get("start"), dict) or case["start"].keys() != {"seed"}:
            raise DfarlError('a case in a Gymnasium world has "start": {"seed": N}')
        require_integer("the seed", case["start"]["seed"], 0, 2**31 - 1)
        return self, self._spec.make_unopened_state(np.int32(case["start"]["seed"]), np)

    def draw(self, axes: Axes, states: GymState) -> FrameUpdater:
        """Replay the episode in an environment that renders."""
        asks = "render_mode" in inspect.signature(self.make_env).parameters
        with self.make_env(**{"render_mode": "rgb_array"} if asks else {}) as env:
            lift_time_limit(env)
            if (
                "rgb_array" not in env.metadata.get("render_modes", ())
                and env.render_mode != "rgb_array"
            ):
                raise NotImplementedError
            env.unwrapped.render_mode = "rgb_array"
            steps, frames = len(states.time), {}
            env.reset(seed=int(states.seed[0]))
            for step in range(steps):
                if step:
                    env.step(self.decode(states.action[step]))
                if step % -(-steps // MAX_FRAMES) == 0 or step == steps - 1:
                    try:
                        frames[step] = np.array(env.render())
                    except gymnasium.error.DependencyNotInstalled as error:
                        emit_warning(f"the environment cannot render: {error}")
                        raise NotImplementedError from None
        image = axes.imshow(frames[0])
        axes.axis("off")

        def update_frame(step: int) -> list[Any]:
            image.set_data(frames[max(known for known in frames if known <= step)])
            return [image]

        return update_frame
