"""The task of a Gymnasium episode, on the host: drawn at each reset, and shown beside the view."""

import functools
from collections.abc import Sequence
from typing import Any, SupportsFloat

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from dfarl.automata.alphabet import Alphabet, as_alphabet
from dfarl.automata.conjunction import FiniteTask, conjoin
from dfarl.automata.dfa import distances, is_undecided
from dfarl.automata.load import as_task, open_task
from dfarl.automata.local_alphabets import parse_local_conjuncts
from dfarl.tasks.given import GivenTasks
from dfarl.tasks.sampling import bind_to_world, check_sampler
from dfarl.worlds.gym_envs import find_symbol
from dfarl.worlds.identity import Snapshot, take_snapshot

type Step = tuple[dict[str, Any], SupportsFloat, bool, bool, dict[str, Any]]


class TaskTracker:
    """Follows a task, or tasks from a sampler, over the alphabet of `names`."""

    _task: FiniteTask
    _goal_distances: np.ndarray

    def __init__(self, task: Any, names: Any) -> None:
        self.alphabet = as_alphabet(names)
        self._start_sampling(task if callable(task) else as_task(task, self.alphabet), names)

    def _start_sampling(self, task: Any, names: Any) -> None:
        if callable(task):
            self._sampler, self._letter_count = (
                bind_to_world(task, names),
                self.alphabet.num_letters,
            )
            check_sampler(self._sampler, self._letter_count)
        else:
            self._sampler, self._letter_count = GivenTasks([task]), task.num_letters
        self._is_running = False
        self._draw(0)

    def make_space(self, view: spaces.Space) -> spaces.Dict:
        size, shape = self._task.num_states, self._task.state_shape
        return spaces.Dict(
            view=view,
            table=spaces.Box(0, size - 1, self._task.table.shape, np.int32),
            accepting=spaces.MultiBinary(size),
            state=spaces.MultiDiscrete(np.full(shape, size)) if shape else spaces.Discrete(size),
        )

    def begin(self, random: np.random.Generator, view: Any) -> dict[str, Any]:
        self._draw(int(random.integers(2**31)))
        self._is_running = True
        return self._make_observation(view)

    def require_running(self) -> None:
        if not self._is_running:
            raise gymnasium.error.ResetNeeded("no episode is under way; call reset")

    def find_columns(self, names: list[str]) -> Any:
        """Return the column of the table that is read when exactly `names` hold."""
        return find_symbol(names, self.alphabet)

    def read(self, columns: Any, view: Any, ended: bool, truncated: bool, info: dict) -> Step:
        self._task = task = self._task._replace(state=self._task.table[self._task.state, columns])
        goal_distance = task.join_distances(self._goal_distances[task.state])
        terminated = bool(ended or not is_undecided(goal_distance))
        self._is_running = not (terminated or truncated)
        reward, is_cut_off = float(goal_distance == 0), bool(truncated and not terminated)
        return self._make_observation(view), reward, terminated, is_cut_off, info

    def _draw(self, seed: int) -> None:
        self._task, self._goal_distances = jax.device_get(
            _sample_task(seed, take_snapshot(self._sampler), self._letter_count)
        )

    def _make_observation(self, view: Any) -> dict[str, Any]:
        return {
            "view": view,
            "table": np.array(self._task.table, np.int32),
            "accepting": self._task.accepting.astype(np.int8),
            "state": np.int64(self._task.state),
        }


class LocalTaskTracker(TaskTracker):
    """Follows a conjunction over many free `names`. Each conjunct reads only its own.

    Bit j of conjunct c's column is whether the proposition with the index `reads[c, j]` holds. A
    conjunct with fewer propositions is padded with -1, which never holds.
    """

    def __init__(self, task: Any, names: Sequence[str]) -> None:
        self.alphabet = Alphabet.of_letters(names)  # only its names are used
        with open_task(task) as content:
            conjuncts = parse_local_conjuncts(content, names)
        width = max(len(alphabet.propositions) for _, alphabet in conjuncts)
        self._reads, dfas = np.full((len(conjuncts), width), -1, np.int32), []
        for row, (dfa, alphabet) in zip(self._reads, conjuncts, strict=True):
            own = alphabet.propositions
            row[: len(own)] = [names.index(name) for name in own]
            columns = np.argsort(alphabet.holds @ (1 << np.arange(len(own))))
            dfas.append(dfa._replace(table=dfa.table[:, np.resize(columns, 2**width)]))
        self._start_sampling(conjoin(dfas), names)

    def make_space(self, view: spaces.Space) -> spaces.Dict:
        reads = spaces.Box(-1, len(self.alphabet.propositions) - 1, self._reads.shape, np.int32)
        return spaces.Dict(super().make_space(view).spaces | {"reads": reads})

    def find_columns(self, names: list[str]) -> np.ndarray:
        holds = np.append(np.isin(self.alphabet.propositions, names), False)
        return holds[self._reads] @ (1 << np.arange(self._reads.shape[1]))

    def _make_observation(self, view: Any) -> dict[str, Any]:
        return super()._make_observation(view) | {"reads": self._reads.copy()}


@functools.partial(jax.jit, static_argnums=(1, 2))
def _sample_task(seed: int, sampler: Snapshot, num_letters: int) -> tuple[FiniteTask, jax.Array]:
    task = sampler.value(jax.random.key(seed), num_letters)
    return task, distances(task)
