"""Running a compiled function over many cases with tasks of mixed sizes, in a few shapes."""

import collections
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from dfarl import compilation
from dfarl.automata.dfa import MAX_STATES
from dfarl.evaluation.cases import Cases
from dfarl.evaluation.task_kinds import PaddedShape
from dfarl.tasks.protocol import Task
from dfarl.trees import concatenate_trees, index_tree
from dfarl.worlds.protocol import WorldState
from dfarl.worlds.vector import vectorize

PADDED_SIZES = (16, 64, 256, 512, 1024, 2048, 4096, MAX_STATES + 1)  # tasks are padded to the next
MIN_PADDED_CONJUNCTS = 4
MAX_BATCH_STATES = 4096  # states encoded in one call
MAX_BATCH_EPISODES = 256
MAX_BATCH_ELEMENTS = 2**24  # a start's numbers x states x episodes, as in a search or a plan


def get_padded_shape(task: Task) -> PaddedShape:
    """A conjunction needs one more state, for its padding conjuncts."""
    count = math.prod(shape) if (shape := task.get_policy_dfa().state_shape) else 0
    size = next(size for size in PADDED_SIZES if size >= task.num_states + bool(count))
    return PaddedShape(size, count and max(MIN_PADDED_CONJUNCTS, 2 ** math.ceil(math.log2(count))))


def map_over_cases(function: Callable[[np.ndarray, WorldState, Task], Any], cases: Cases) -> Any:
    """Return `function(case indices, starts, tasks)` for all cases: a tree [n, ...] on the host."""
    order, parts = [], []
    for indices, width, tasks in _iterate_batches(cases):
        case_indices, starts = index_tree((cases.indices, cases.starts), np.resize(indices, width))
        parts.append((len(indices), function(case_indices, starts, tasks)))
        order += indices
    unpadded = [index_tree(jax.device_get(part), slice(count)) for count, part in parts]
    return index_tree(concatenate_trees(unpadded), np.argsort(order))


def _iterate_batches(cases: Cases) -> Iterator[tuple[list[int], int, Task]]:
    """Yield the cases' indices, the batch's width, and their tasks: one each, or one for all."""
    tasks, numbers = cases.tasks, sum(np.size(x[0]) for x in jax.tree.leaves(cases.starts))
    by_task = collections.defaultdict(list)
    by_shape = collections.defaultdict[PaddedShape, list[int]](list)
    factor = compilation.get_batch_factor() if vectorize(cases.world).is_compiled else 1

    def choose_width(width: int, size: int, count: int) -> int:
        # Padding a few large maps out to a full batch would cost far more than a compilation.
        enough = 4 ** int(np.ceil(np.log2(count) / 2)) if count == 1 or numbers > 100 else width
        default = max(1, min(width, enough, MAX_BATCH_ELEMENTS // (numbers * size)))
        # A batch grows by powers of two, for as long as there are cases to fill it.
        return default * min(factor, 2 ** math.ceil(math.log2(math.ceil(count / default))))

    for index, task in enumerate(tasks):
        by_task[id(task)].append(index)
    for indices in by_task.values():
        task = tasks[indices[0]]
        size, _ = shape = get_padded_shape(task)
        if len(indices) < 64 or (size == PADDED_SIZES[0] and len(by_task) > 1):
            by_shape[shape] += indices
            continue
        width = choose_width(
            min(MAX_BATCH_EPISODES, max(8, 16 * MAX_BATCH_STATES // size)), size, len(indices)
        )
        for first in range(0, len(indices), width):
            yield indices[first : first + width], width, cases.kind.stack([task], shape)
    for shape, indices in by_shape.items():
        width = choose_width(MAX_BATCH_STATES // shape.states, shape.states, len(indices))
        for first in range(0, len(indices), width):
            batch = indices[first : first + width]
            yield (
                batch,
                width,
                cases.kind.stack([tasks[index] for index in np.resize(batch, width)], shape),
            )
