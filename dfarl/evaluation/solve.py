"""Running one episode of a stored policy, for display."""

import contextlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.algebra import pad
from dfarl.automata.alphabet import BLANK
from dfarl.automata.dfa import DFA
from dfarl.automata.formats.dot import Missing
from dfarl.compilation import jit_for_device
from dfarl.errors import DfarlError, require_integer
from dfarl.evaluation.batching import get_padded_shape
from dfarl.evaluation.cases import Cases, make_evaluation_keys, sample_cases
from dfarl.evaluation.horizons import choose_horizon
from dfarl.evaluation.records import iterate_records, rollout_cases
from dfarl.evaluation.scores import get_outcomes
from dfarl.evaluation.task_kinds import get_task_kind, read_playable_task
from dfarl.evaluation.world_settings import apply_world_settings, read_map_start
from dfarl.files import File
from dfarl.policies.episodes import Episode, raise_invalid_label
from dfarl.policies.policy import Policy
from dfarl.storage.policies import get_member, open_run
from dfarl.trees import index_tree
from dfarl.worlds.protocol import MAX_HORIZON, SupportsPosition, World, WorldState, get_traits
from dfarl.worlds.records import write_start
from dfarl.worlds.vector import vectorize

HORIZON_FACTOR = 5  # one episode is cheap, so it gets several times the horizon of `eval`
_rollout_cases = jit_for_device(rollout_cases)


class Solution(NamedTuple):
    """An episode on the host, and a report of it: its record, its steps and the optimum's."""

    policy: Policy
    episode: Episode
    report: dict[str, Any]
    laps: np.ndarray | None  # before each step and after the last, if the task never ends


def solve(
    task: Any,
    run: File | None = None,
    *,
    map: File | None = None,
    member: int = 0,
    seed: int = 0,
    missing: Missing = None,
    forever: bool = False,
    world: Any = None,
    **world_settings: Any,
) -> Solution:
    """Play `task` once. Unless a horizon is given, it is several times what `eval` would use."""
    require_integer("seed", seed, 0, 2**31 - 1)
    kind, stored = get_task_kind(forever, missing), get_member(open_run(run, world), member)
    _, policy, start, _ = apply_world_settings(stored, world_settings, uses_fixed_start=True)
    (case_key, play_key), maps = make_evaluation_keys(seed), "new" if start is None else "training"
    if map is not None:
        variant, given = read_map_start(policy.world, map, world_settings)
        if get_traits(policy.world).has_one_map:
            start = policy.world.reset(case_key)
        if start is not None and policy.head.planner is None:
            _require_same_map(policy.world, start, variant, given)
        policy, start, maps = policy.moved_to(variant), given, "given"
    task, vector_world = read_playable_task(kind, task, policy.world), vectorize(policy.world)
    if start is None:
        cases = next(sample_cases(case_key, policy.world, kind, 1, task))
    else:
        cases = Cases(policy.world, kind, index_tree(start, None), [task], np.zeros(1, int))

    horizon = world_settings.get("horizon") or kind.get_fixed_horizon(policy.world, policy.horizon)
    if horizon is None:
        factor = HORIZON_FACTOR if vector_world.is_compiled else 1
        needed, _ = choose_horizon(cases, None, policy.horizon, 1)
        horizon = min(max(factor * policy.horizon, min(factor, 2) * needed), MAX_HORIZON)
    horizon, optimum = choose_horizon(cases, horizon, policy.horizon, 1)
    policy, tasks = (
        policy.replace(horizon_override=horizon),
        kind.stack([task], get_padded_shape(task)),
    )
    with contextlib.closing(vector_world):
        result, trajectories = jax.device_get(
            _rollout_cases(play_key, cases.indices, policy, cases.starts, tasks)
        )
    raise_invalid_label(policy.world, result.invalid_label)

    report = next(iterate_records(cases, get_outcomes(result), trajectories, horizon))
    report |= {"steps": len(report["actions"]), **kind.describe_optimum(index_tree(optimum, 0))}
    report["letters"] = [label for label in report["labels"] if label != BLANK]
    episode, lap_counts = kind.to_drawable(index_tree(result.episodes, 0), task)
    return Solution(policy, episode, report | {"maps": maps, "seed": seed}, lap_counts)


def _require_same_map(world: World, start: WorldState, own: World, given: WorldState) -> None:
    """Refuse a `given` map that differs from `start` in more than the agent's position."""
    known, asked = (
        str(write_start(*pair)).replace("@", BLANK) for pair in [(world, start), (own, given)]
    )
    if known != asked:
        raise DfarlError(
            "this policy trained on one fixed map and knows no other; `dfarl solve` without --map "
            "prints it. The planner, and a run with --maps random, serve new maps"
        )


def compute_planned_steps(solution: Solution) -> np.ndarray:
    """Return the steps that a planning policy expects from each cell: [rows, columns, states].

    Risk counts as further steps. A cell that is blocked, or has no path to acceptance, is NaN.
    """
    policy, episode = solution.policy, solution.episode
    if (planner := policy.head.planner) is None:
        raise DfarlError("only the planning head has a value for each cell")
    if not isinstance(policy.world, SupportsPosition):
        raise DfarlError("drawing the plan needs a world with `position(state)`")
    if not isinstance(episode.task, DFA):
        raise DfarlError("the planner searches a conjunction, and has no value for each cell of it")
    start = index_tree(episode.world_states, 0)

    @jax.jit
    def plan(policy: Policy, start: WorldState, task: DFA) -> jax.Array:
        world: Any = policy.world
        steps = planner.compute_steps_to_go(
            policy.params["head"], world.observe(start), policy.embed(task), world, policy.horizon
        )
        return jnp.roll(steps, world.position(start) - np.array(steps.shape[:2]) // 2, (0, 1))

    return np.asarray(plan(policy, start, pad(episode.task, get_padded_shape(episode.task).states)))
