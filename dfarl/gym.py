"""Gymnasium, both ways: its environments as worlds, and tasks for its learners. Needs `gym`."""

__lazy_modules__ = ["dfarl.plotting.episode"]

import dataclasses
import functools
import types
from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from dfarl.automata.alphabet import TooManyPropositionsError, as_alphabet
from dfarl.errors import DfarlError
from dfarl.gym_tasks import LocalTaskTracker, Step, TaskTracker
from dfarl.plotting.episode import render_world
from dfarl.tasks.chains import ReachAvoid
from dfarl.trees import concatenate_trees, index_tree
from dfarl.worlds.actions import get_action_space, get_continuous_action_space
from dfarl.worlds.checks import check_user_world
from dfarl.worlds.grid import GridWorld
from dfarl.worlds.gym_envs import Labeller, read_label_names, require_single_env
from dfarl.worlds.gymnasium import GymWorld
from dfarl.worlds.identity import Snapshot, take_snapshot
from dfarl.worlds.protocol import (
    World,
    WorldState,
    describe_invalid_label,
    get_observation_shapes,
    get_traits,
    symbol_of,
)
from dfarl.worlds.vector import step_world

__all__ = ["GridTaskEnv", "GymWorld", "TaskWrapper"]


class TaskWrapper(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """Gives any environment a task, in place of its own reward.

    Observations hold its own as "view", and the task's "table", "accepting" and "state". Acceptance
    (reward 1) and rejection terminate an episode.

    Args:
        env: the environment.
        task: a sampler, or one task in any form that `as_task` takes.
        propositions: as for `GymWorld`, and so are `label` and `assignments`.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        task: Any,
        propositions: Sequence[str],
        label: Labeller | None = None,
        assignments: Iterable[Iterable[str]] | None = None,
    ) -> None:
        require_single_env(env)
        self._tasks: TaskTracker
        try:
            names = types.SimpleNamespace(propositions=propositions, assignments=assignments)
            self._tasks = TaskTracker(task, as_alphabet(names))
            assignments = self._tasks.alphabet.symbols
        except TooManyPropositionsError as error:
            if callable(task):
                raise
            self._tasks = LocalTaskTracker(task, error.names)
        recorded = {
            "task": task,
            "propositions": propositions,
            "label": label,
            "assignments": assignments,
        }
        gymnasium.utils.RecordConstructorArgs.__init__(self, **recorded)
        gymnasium.Wrapper.__init__(self, env)
        self._label = label
        self.observation_space = self._tasks.make_space(env.observation_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        view, info = self.env.reset(seed=seed, options=options)
        if seed is not None and self.np_random_seed != seed:  # the environment seeds no np_random
            self.np_random = np.random.default_rng(seed)
        # A child stream leaves the environment's own draws as they are.
        return self._tasks.begin(self.np_random.spawn(1)[0], view), info

    def step(self, action: Any) -> Step:
        self._tasks.require_running()
        view, _, ended, truncated, info = self.env.step(action)
        names = read_label_names(self._label, view, info, self._tasks.alphabet)
        return self._tasks.read(self._tasks.find_columns(names), view, ended, truncated, info)


class GridTaskEnv(gymnasium.Env):
    """A world of dfarl's, with a task, as in `TaskWrapper`. Its id is `dfarl/GridTask-v0`.

    Args:
        task: a sampler, or one task in any form that `as_task` takes. The default is reach-7.
        world: any JAX world. The default is `GridWorld()`.
        render_mode: None or "rgb_array".
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self, task: Any = None, world: World | None = None, render_mode: str | None = None
    ) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):  # type: ignore[misc]
            raise DfarlError(f"render_mode must be None or 'rgb_array', not {render_mode!r}")
        self.world = world = world or GridWorld()
        check_user_world(world)
        self.render_mode = render_mode
        self._tasks = TaskTracker(ReachAvoid() if task is None else task, world)
        self._states: list[WorldState] = []
        self._symbols: list[int] = []
        self.action_space = _make_action_space(world)
        view = get_observation_shapes(world)
        self.observation_space = self._tasks.make_space(
            _make_view_space(view, *get_traits(world).bounds)
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self._seed = int(self.np_random.integers(2**31))
        state, view = _reset(self._seed, take_snapshot(self.world))
        self._states, self._symbols = [state], []
        return self._tasks.begin(self.np_random, _to_numpy(view)), {}

    def step(self, action: Any) -> Step:
        action, time = _convert_action(self.action_space, action), len(self._states)
        self._tasks.require_running()
        state, outputs = _step(
            self._seed, time, self._states[-1], action, take_snapshot(self.world)
        )
        view, symbol, ended = jax.device_get(outputs)
        if symbol < 0:
            label = np.asarray(self.world.label(state))
            raise DfarlError(f"the world's {describe_invalid_label(label, self._tasks.alphabet)}")
        self._states.append(state)
        self._symbols.append(int(symbol))
        return self._tasks.read(
            symbol, _to_numpy(view), ended, time >= get_traits(self.world).horizon, {}
        )

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        if not self._states:
            raise gymnasium.error.ResetNeeded("there is no episode to render; call reset")
        states = concatenate_trees(
            [index_tree(jax.device_get(state), None) for state in self._states]
        )
        return render_world(self.world, states, np.array(self._symbols, int))


@functools.partial(jax.jit, static_argnums=1)
def _reset(seed: int, world: Snapshot) -> tuple[WorldState, Any]:
    state = world.value.reset(jax.random.fold_in(jax.random.key(seed), 0))
    return state, world.value.observe(state)


@functools.partial(jax.jit, static_argnums=4)
def _step(seed: int, time: int, state: WorldState, action: jax.Array, world: Snapshot) -> Any:
    key = jax.random.fold_in(jax.random.key(seed), time)
    state, ended = step_world(key, world.value, state, action)
    return state, (world.value.observe(state), symbol_of(world.value, state), ended)


def _convert_action(space: spaces.Space, action: Any) -> Any:
    """Return `action` in 32-bit arrays, clipped to a box. Raise if it is not in `space`."""
    if isinstance(space, spaces.Tuple) and isinstance(action, tuple | list) and len(action) == 2:
        return tuple(map(_convert_action, space.spaces, action))
    action = np.asarray(action)
    if action.dtype.kind == "f" and isinstance(space, spaces.Box):
        action = action.clip(space.low, space.high).astype("f4")
    if not space.contains(action):
        raise DfarlError(f"the action {action} is not in {space}")
    return action.astype("f4" if action.dtype.kind == "f" else "i4")


def _to_numpy(view: Any) -> Any:
    if isinstance(view, list | tuple):
        return tuple(map(_to_numpy, view))
    return {k: _to_numpy(view[k]) for k in view} if isinstance(view, dict) else np.array(view, "f4")


def _make_view_space(view: Any, low: float, high: float) -> spaces.Space:
    if isinstance(view, list | tuple):
        return spaces.Tuple(_make_view_space(part, low, high) for part in view)
    if isinstance(view, dict):
        return spaces.Dict({name: _make_view_space(view[name], low, high) for name in view})
    return spaces.Box(low, high, view.shape, np.float32)


def _make_action_space(world: Any) -> spaces.Space:
    actions = get_action_space(world)
    if actions.scalar:
        return spaces.Discrete(actions.shape[0])
    if not actions.has_box:
        return spaces.MultiDiscrete(world.num_actions)
    low, high, integer_count = dataclasses.astuple(get_continuous_action_space(world))
    box = spaces.Box(*np.array([low, high], np.float32))
    return spaces.Tuple([box, spaces.Discrete(integer_count)]) if actions.is_mixed else box


gymnasium.register("dfarl/GridTask-v0", "dfarl.gym:GridTaskEnv")
