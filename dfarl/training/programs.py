"""The compiled programs that the host loop calls, sized to fit in memory."""

import concurrent.futures
import functools
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from dfarl.automata.dfa import DFA
from dfarl.compilation import get_compiler_options
from dfarl.errors import DfarlError
from dfarl.evaluation.scores import Outcomes, get_outcomes
from dfarl.learning.protocol import Learner, LearnerState, rollout_sampled_tasks
from dfarl.policies.episodes import InvalidLabel
from dfarl.training import devices
from dfarl.trees import index_tree, unwrap_keys
from dfarl.worlds.identity import take_snapshot
from dfarl.worlds.measurements import has_cheap_optimum
from dfarl.worlds.protocol import compute_optimum

CURVE_STREAM = 2**32 - 1  # folded into a member's key; training's counters never reach it


class Programs(NamedTuple):
    """`init((seeds, hyper))`, `train(state, steps)` and `score(state)`, over a slice of members."""

    sharding: devices.MemberSharding
    init: Any
    train: Any
    score: Any


_PROGRAM_CACHE: dict[Any, Programs] = {}


def clear_program_cache() -> None:
    _PROGRAM_CACHE.clear()


def get_state_shapes(learner: Learner) -> LearnerState:
    """Return the shapes of one member's state."""
    return jax.eval_shape(lambda: learner.init(jax.random.key(0)))


def compile_programs(
    learner: Learner, example: LearnerState, episodes: int, count: int
) -> Programs:
    """Return programs from a small cache, so that another seed or a resume is not traced again."""
    parts = vars(learner) | {
        "world": take_snapshot(learner.world),
        "tasks": take_snapshot(learner.tasks),
    }
    key = (*parts.values(), episodes, count)
    _PROGRAM_CACHE[key] = (
        _PROGRAM_CACHE.pop(key)
        if key in _PROGRAM_CACHE
        else _compile(learner, example, episodes, count)
    )
    for old in list(_PROGRAM_CACHE)[:-4]:
        del _PROGRAM_CACHE[old]
    return _PROGRAM_CACHE[key]


def _compile(learner: Learner, example: LearnerState, episodes: int, count: int) -> Programs:
    scores_optimum = has_cheap_optimum(learner.world)

    def init(member: tuple[jax.Array, Any]) -> LearnerState:
        return learner.init(jax.random.key(member[0]), member[1])

    def score(state: LearnerState) -> tuple[Outcomes, InvalidLabel]:
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key), CURVE_STREAM)
        result, optimum = rollout_sampled_tasks(key, learner, state, episodes), None
        if scores_optimum and isinstance(result.episodes.task, DFA):
            starts = index_tree(result.episodes.world_states, np.s_[:, 0])
            horizon = learner.policy(state).horizon
            compute = functools.partial(compute_optimum, learner.world, horizon=horizon)
            optimum = jax.vmap(compute)(starts, result.episodes.task)
        return get_outcomes(result)._replace(optimum=optimum), result.invalid_label

    sharding, options = devices.MemberSharding(count), get_compiler_options()
    state = sharding.abstract(example)
    # XLA compiles each program while Python traces the next.
    with concurrent.futures.ThreadPoolExecutor() as pool:
        train = sharding.jit(learner.train, shared=1, donate_argnums=0).lower(state, np.int32(0))
        jobs = [pool.submit(train.compile, options)]
        jobs += [pool.submit(sharding.jit(score).lower(state).compile, options)]
        jobs += [pool.submit(sharding.jit(init).lower((state.steps, state.hyper)).compile, options)]
        train, scorer, starter = (job.result() for job in jobs)
    return Programs(sharding, starter, train, scorer)


def fit_programs(
    learner: Learner, example: LearnerState, episodes: int, max_members: int
) -> Programs:
    """Programs for as many as `max_members` members at a time, or for fewer if memory is short."""
    budget = (
        -devices.reduce_max_over_processes(-(devices.get_memory_per_device() >> 16)) << 16
    )  # the same everywhere
    each = sum(
        leaf.size * leaf.dtype.itemsize
        for leaf in jax.tree.leaves(jax.eval_shape(unwrap_keys, example))
    )
    while each <= budget:
        count = min(max_members, budget // each * jax.device_count())
        slice_count = math.ceil(max_members / count)
        count = math.ceil(max_members / slice_count)  # even slices share their programs
        programs = compile_programs(learner, example, episodes, count)
        needed = max(map(devices.get_required_memory, (programs.train, programs.score)))
        if not devices.reduce_max_over_processes(needed > budget):
            return programs
        each = needed // programs.sharding.per_device + 1
    raise DfarlError(
        f"one seed needs {each / 1e9:.1f} GB, and a device has {budget / 1e9:.1f} GB to spare; "
        "lower buffer_size, eval_episodes, envs or the batch, or use smaller tasks"
    )
