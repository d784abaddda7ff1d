"""Choosing a horizon that leaves time for the cases, and the optimum within it."""

import functools
from typing import Any

import jax
import numpy as np

from dfarl.automata.conjunction import SMALL_PRODUCT
from dfarl.automata.dfa import MAX_STATES, NEVER, get_goal_distance
from dfarl.compilation import jit_for_device
from dfarl.errors import require_integer
from dfarl.evaluation.batching import map_over_cases
from dfarl.evaluation.cases import Cases
from dfarl.evaluation.task_kinds import TaskKind
from dfarl.tasks.protocol import Task
from dfarl.trees import concatenate_trees, index_tree, to_host
from dfarl.worlds.identity import Snapshot, take_snapshot
from dfarl.worlds.protocol import (
    MAX_HORIZON,
    Optimum,
    SupportsOptimum,
    WorldState,
    get_default_horizon,
    get_traits,
)

MAX_SEARCHES = 64  # different tasks, in a world whose optimum is one long search for each
MAX_TOTAL_PRODUCT_STATES = 2**19  # in the products that are built only for their optima
MAX_TOTAL_STEPS = 2**27  # episodes x horizon
# Horizons are rounded up to these, so that similar tasks share a compiled program.
ROUNDED_HORIZONS = [
    round(step * 10**power) for power in (1, 2, 3) for step in (1, 1.5, 2, 3, 5, 7.5)
]


def require_step_limit(episode_count: int, horizon: int) -> None:
    require_integer("episodes x horizon", episode_count * horizon, 1, MAX_TOTAL_STEPS)


def compute_case_optima(cases: Cases, horizon: int) -> Any:
    """Return `TaskKind.compute_optimum` for each case, as a tree [n, ...], or None."""
    if not isinstance(cases.world, SupportsOptimum):
        return None
    is_constant = (np.all(leaf == leaf[:1]) for leaf in jax.tree.leaves(to_host(cases.starts)))
    if len(cases.tasks) > 1 and len(set(map(id, cases.tasks))) == 1 and all(is_constant):
        zeros = np.zeros(len(cases.tasks), int)
        return index_tree(compute_case_optima(cases.select_subset(zeros[:1]), horizon), zeros)
    distinct = {id(task): task for task in cases.tasks}
    reduced, max_states = {}, max(MAX_TOTAL_PRODUCT_STATES // len(distinct), SMALL_PRODUCT)
    for key, task in distinct.items():
        reduced[key] = cases.kind.reduce_for_optimum(task, min(max_states, MAX_STATES))
        if reduced[key] is None:
            return None
    cases = cases._replace(tasks=[reduced[id(task)] for task in cases.tasks])
    compute = functools.partial(_compute_optima, take_snapshot(cases.world), cases.kind, horizon)
    if not get_traits(cases.world).one_search:
        return map_over_cases(lambda _, starts, tasks: compute(starts, tasks), cases)
    if len(distinct) > MAX_SEARCHES:
        return None
    identities = np.array(list(map(id, cases.tasks)))
    groups = [np.flatnonzero(identities == identity) for identity in np.unique(identities)]
    optima = [
        compute(index_tree(cases.starts, group), index_tree(cases.tasks[group[0]], None))
        for group in groups
    ]
    return index_tree(concatenate_trees(jax.device_get(optima)), np.argsort(np.concatenate(groups)))


@functools.partial(jit_for_device, static_argnums=(0, 1))
def _compute_optima(
    world: Snapshot, kind: TaskKind, horizon: int, starts: WorldState, tasks: Task
) -> Any:
    """`tasks` is [n, ...], or [1, ...], in which case the work on the task alone is done once."""

    def compute(start: WorldState, task: Task) -> Any:
        return kind.compute_optimum(world.value, start, task, horizon)

    if tasks.batch_shape == (1,):
        return jax.vmap(compute, (0, None))(starts, index_tree(tasks, 0))
    return jax.vmap(compute)(starts, tasks)


def _fit_horizon(cases: Cases, optimum: Optimum | None, default: int, min_share: float) -> int:
    """Return `default` if `min_share` of the solvable cases fit it, and else a longer horizon.

    `optimum` is without a horizon. If it is None, the tasks' numbers of stages decide.
    """
    if optimum is None:
        distinct = {id(task): task for task in cases.tasks}.values()
        stages = [count for task in distinct if (count := get_goal_distance(task)) < NEVER]
        return max(default, get_default_horizon(cases.world, max(stages, default=1)))
    # Where actions can slip, the safest path is longer than the shortest.
    needed = optimum.steps[optimum.steps < NEVER] * (1 if optimum.certain.all() else 3)
    if not len(needed) or (needed <= default).mean() >= min_share:
        return default
    return next((x for x in ROUNDED_HORIZONS if x >= 1.5 * needed.max()), MAX_HORIZON)


def choose_horizon(
    cases: Cases, given: int | None, default: int, min_share: float, episode_count: int = 1
) -> tuple[int, Any]:
    """Return the horizon, which is `given` or else fits the cases, and the optimum within it.

    It is refused if `episode_count` episodes of that length pass the limit on steps.
    """
    horizon, optimum = given or cases.kind.get_fixed_horizon(cases.world, default), None
    if horizon is None:
        optimum = compute_case_optima(cases, MAX_HORIZON)
        horizon = _fit_horizon(cases, optimum, default, min_share)
    require_step_limit(episode_count, horizon)
    if optimum is None or not optimum.certain.all():
        return horizon, compute_case_optima(cases, horizon)
    return horizon, optimum._replace(success=optimum.success * (optimum.steps <= horizon))
