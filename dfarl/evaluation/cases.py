"""Cases to evaluate, drawn or read from JSON Lines, and records of their episodes."""

import functools
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from dfarl.automata.alphabet import as_alphabet
from dfarl.errors import DfarlError, prefix_errors, require_integer
from dfarl.evaluation.task_kinds import TaskKind
from dfarl.files import File, parse_json, read_text
from dfarl.tasks.protocol import Task
from dfarl.tasks.sampling import TaskSampler, sample_tasks, unstack_tasks
from dfarl.trees import concatenate_trees, index_tree
from dfarl.worlds.identity import Snapshot, take_snapshot
from dfarl.worlds.protocol import MAX_HORIZON, World, WorldState
from dfarl.worlds.records import read_start

MAX_CASE_BYTES = 2**29
SAMPLE_CHUNK_SIZE = 4096  # which bounds the memory, however many episodes there are
EVALUATION_STREAM = 2**31 - 1  # keeps these episodes apart from those of a run with the same seed


class Cases(NamedTuple):
    """n cases in one world: its states [n, ...] on the host, tasks, and indices among all cases.

    Equal tasks may be the same object. `horizon` is the one that the cases' file gives them.
    """

    world: World
    kind: TaskKind
    starts: WorldState
    tasks: list[Any]
    indices: np.ndarray
    horizon: int | None = None

    def select_subset(self, indices: np.ndarray) -> "Cases":
        tasks = [self.tasks[index] for index in indices]
        return self._replace(
            starts=index_tree(self.starts, indices), tasks=tasks, indices=self.indices[indices]
        )

    def with_start(self, start: WorldState) -> "Cases":
        return self._replace(
            starts=index_tree(index_tree(start, None), np.zeros(len(self.tasks), int))
        )


@jax.jit
def make_evaluation_keys(seed: int) -> tuple[jax.Array, jax.Array]:
    """Keys for drawing cases and for playing them."""
    first, second = jax.random.split(jax.random.fold_in(jax.random.key(seed), EVALUATION_STREAM))
    return first, second


def sample_cases(
    key: jax.Array, world: World, kind: TaskKind, count: int, tasks: TaskSampler | Task
) -> Iterator[Cases]:
    """Yield new world states, each with a sampled task or with the one task."""
    sampler, size = tasks if callable(tasks) else None, min(count, SAMPLE_CHUNK_SIZE)
    for first in range(0, count, size):
        drawn = _sample_chunk(key, first, count, size, take_snapshot(world), take_snapshot(sampler))
        starts, dfas = index_tree(jax.device_get(drawn), slice(count - first))
        indices = np.arange(first, min(first + size, count))
        yield Cases(
            world,
            kind,
            starts,
            unstack_tasks(dfas) if sampler else [tasks] * len(indices),
            indices,
        )


@functools.partial(jax.jit, static_argnums=(2, 3, 4, 5))
def _sample_chunk(
    key: jax.Array, first: int, count: int, size: int, world: Snapshot, sampler: Snapshot
) -> Any:
    start_keys, task_keys = (
        jax.random.split(key, count).at[first + np.arange(size)].get(mode="clip")
        for key in jax.random.split(key)
    )
    letters = as_alphabet(world.value).num_letters
    return jax.vmap(world.value.reset)(start_keys), sampler.value and sample_tasks(
        task_keys, sampler.value, letters
    )


def read_cases(path: File, world: World, kind: TaskKind, forever: bool) -> list[Cases]:
    """Return the lines with a "task" and a start, grouped by world. Other keys are ignored."""
    read_task = functools.cache(lambda text, alphabet: kind.parse(json.loads(text), alphabet))
    groups: dict[Any, list[Any]] = {}
    lines = [
        pair
        for pair in enumerate(read_text(path, MAX_CASE_BYTES).split("\n"), 1)
        if pair[1].strip()
    ]
    for case_index, (number, line) in enumerate(lines):
        with prefix_errors(f"{path}, line {number}"):
            case = parse_json(line)
            if not isinstance(case, dict) or "task" not in case:
                raise DfarlError('a case is one object with a "task", and a "map" or a "start"')
            if case.get("forever") and not forever:
                raise DfarlError("this is the record of a never-ending task; pass --forever")
            own, start = read_start(world, case)
            if (horizon := case.get("horizon")) is not None:
                require_integer("horizon", horizon, 1, MAX_HORIZON)
            task = read_task(json.dumps(case["task"]), as_alphabet(own))
        group = groups.setdefault((None if own is world else own, horizon), [])
        group.append((index_tree(start, None), task, case_index))
    found = []
    for (own, horizon), group in groups.items():
        starts, tasks, case_indices = zip(*group, strict=True)
        found.append(
            Cases(
                own or world,
                kind,
                concatenate_trees(starts),
                list(tasks),
                np.array(case_indices),
                horizon,
            )
        )
    return found
