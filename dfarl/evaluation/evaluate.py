"""Scoring stored policies: on sampled tasks, on given ones, or on a file of cases."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from dfarl.automata.alphabet import as_alphabet
from dfarl.automata.formats.dot import Missing
from dfarl.automata.load import get_task_name, read_list
from dfarl.config.build import build_tasks
from dfarl.config.schema import RunConfig
from dfarl.errors import DfarlError, emit_warning, require_choice, require_integer
from dfarl.evaluation.cases import make_evaluation_keys, read_cases, sample_cases
from dfarl.evaluation.horizons import require_step_limit
from dfarl.evaluation.scores import SCORES, compute_means, compute_standard_errors
from dfarl.evaluation.task_kinds import TaskKind, get_task_kind, read_playable_task
from dfarl.evaluation.trials import Scorer, Trial
from dfarl.evaluation.world_settings import (
    apply_world_settings,
    read_map_start,
    require_settings_met,
)
from dfarl.files import File, write_files
from dfarl.policies.policy import Policy
from dfarl.storage.policies import Member, open_run
from dfarl.storage.run_directory import list_run_directories
from dfarl.tasks.sampling import SupportsStages, TaskSampler, bind_to_world, check_sampler
from dfarl.worlds.checks import check_user_world
from dfarl.worlds.protocol import get_default_horizon, get_traits
from dfarl.worlds.vector import vectorize

MAX_EPISODES = 1_000_000


class _Request(NamedTuple):
    task: Any
    tasks: TaskSampler | File | None
    cases: File | None
    map: File | None
    episodes: int | None
    maps: str | None
    seed: int
    forever: bool
    kind: TaskKind


def evaluate(
    run: File | Policy | Sequence[File] | None = None,
    *,
    task: Any = None,
    tasks: TaskSampler | File | None = None,
    cases: File | None = None,
    map: File | None = None,
    episodes: int | None = None,
    maps: str | None = None,
    seed: int = 0,
    missing: Missing = None,
    record: File | None = None,
    forever: bool = False,
    world: Any = None,
    **world_settings: Any,
) -> dict[str, Any]:
    """Return success and steps, beside the optimum's.

    The report's "rows" has the mean over seeds for each run, setting and task, and its "members"
    has each seed. The scores of a single row also stand at the top, or else those are None.

    Args:
        run: a policy, a run or sweep directory, or a list of those. The default ships with dfarl.
        task: a task for every episode, in any form that `as_dfa` takes, or a list of them.
        tasks: a sampler to draw tasks from, or a file that lists tasks. The default is the run's.
        cases: a file of starts and tasks, in place of those two.
        map: a map file, from which every episode starts.
        episodes: how many to draw for each row; 1,000 by default.
        maps: "random" to try a policy that trained on a fixed map on new ones.
        seed: for the maps, the tasks and the policy's choices.
        missing: see `as_dfa`.
        record: a new file, to which each episode is written as a line of JSON.
        forever: read the tasks over infinite traces, and report laps and violations.
        world: see `load_policy`.
        world_settings: such as `horizon` or `letters`, where they differ from the run's.
    """
    request = _Request(
        task, tasks, cases, map, episodes, maps, seed, forever, get_task_kind(forever, missing)
    )
    _check_request(request, record)
    rows, members, diverged = [], [], []
    with _open_record(record) as lines, contextlib.ExitStack() as worlds:
        for name, config, stored in _open_runs(run, world, seed):
            worlds.enter_context(contextlib.closing(vectorize(stored[0].policy.world)))
            diverged += [name | member.settings for member in stored if member.diverged]
            finite = [
                apply_world_settings(m, world_settings, cases is None and maps != "random")
                for m in stored
                if not m.diverged
            ]
            trials = _build_trials(request, config, finite[0], world_settings) if finite else []
            for trial in trials:
                scorer = Scorer(trial, make_evaluation_keys(seed)[1], finite[0].policy.horizon)
                label = name | (trial.label if len(trials) > 1 else {})
                scores = [
                    scorer.score(m.policy, m.fixed_start_state, lines, name | m.settings)
                    for m in finite
                ]
                members += [label | m.settings | own for m, own in zip(finite, scores, strict=True)]
                rows += [
                    label | row | scorer.describe_trial()
                    for row in _aggregate_by_setting(finite, scores)
                ]
        if not rows:
            raise DfarlError(
                "training diverged, so there is no policy to score; lower the learning_rate"
            )
    for settings in diverged:
        emit_warning(
            "left out, since it diverged: " + ", ".join(f"{k}={v}" for k, v in settings.items())
        )
    top = rows[0] if len(rows) == 1 else dict.fromkeys(SCORES)
    return top | {"rows": rows, "members": members, "diverged": diverged}


def _check_request(request: _Request, record: File | None) -> None:
    listed = isinstance(request.tasks, str | os.PathLike)
    given = request.task is not None or listed
    if given + (request.tasks is not None and not listed) + (request.cases is not None) > 1:
        raise DfarlError("give tasks, a sampler of tasks or a file of cases, but not several")
    if request.cases is not None and (request.episodes, request.map) != (None, None):
        raise DfarlError("a file of cases is played once through, so episodes and map do not apply")
    if request.forever and not given and request.cases is None:
        raise DfarlError("--forever needs a task, a list of tasks or a file of cases")
    if request.episodes is not None:
        require_integer("episodes", request.episodes, 1, MAX_EPISODES)
    require_integer("seed", request.seed, 0, 2**31 - 1)
    require_choice("maps", request.maps or "random", ("random", "fixed"))
    if record is not None and os.path.lexists(record):
        raise DfarlError(f"{record} already exists; record to a new file")


@contextlib.contextmanager
def _open_record(path: File | None) -> Iterator[IO[str] | None]:
    """A file for the records, which appears at `path` only if all goes well."""
    if path is None:
        yield None
        return
    with tempfile.TemporaryFile("w+") as lines:
        yield lines
        lines.seek(0)
        write_files({Path(path): (line.encode() for line in lines)})


def _open_runs(
    run: Any, world: Any, seed: int
) -> Iterator[tuple[dict, RunConfig | None, list[Member]]]:
    """Yield, for each run, the column that names it, its config and its members."""
    if isinstance(run, Policy):
        check_user_world(run.world)
        yield {}, None, [Member({"seed": seed}, run, None, False)]
        return
    given = run if isinstance(run, list | tuple) else [] if run is None else [run]
    directories: list[Any] = [
        directory for each in given for directory in list_run_directories(each)
    ] or [None]
    for directory in directories:
        _, config, members = open_run(directory, world)
        yield {"run": str(directory)} if len(directories) > 1 else {}, config, members


def _build_trials(
    request: _Request, config: RunConfig | None, member: Member, changes: dict
) -> list[Trial]:
    policy, kind, horizon = member.policy, request.kind, changes.get("horizon")
    world, count = policy.world, request.episodes or 1000
    if request.maps == "fixed" and member.fixed_start_state is None:
        raise DfarlError("maps can be fixed only for a run that trained on a fixed map")
    if request.cases is not None:
        groups = read_cases(request.cases, world, kind, request.forever)
        for group in groups:
            require_settings_met(world, changes, group.world, group.starts)
        return [
            Trial({}, lambda: groups, "given", horizon, sum(len(g.tasks) for g in groups), True)
        ]
    has_new_maps = member.fixed_start_state is None or request.maps == "random"
    start, maps = None, "new" if has_new_maps else "training"
    if config is not None and get_traits(world).has_one_map:
        if request.maps == "random":
            raise DfarlError("this run's world is one map, so it has no random ones; pass --map")
        maps = "given"
    if request.map is not None:
        (world, start), maps = read_map_start(world, request.map, changes), "given"

    # No horizon that is chosen later is shorter than this, so a refusal need not wait for it.
    require_step_limit(
        count, horizon or kind.get_fixed_horizon(world, policy.horizon) or policy.horizon
    )

    def trial(label: dict[str, Any], tasks: Any, horizon: int | None) -> Trial:
        def cases() -> Iterator[Any]:
            case_key, _ = make_evaluation_keys(request.seed)
            for group in sample_cases(case_key, world, kind, count, tasks):
                yield group if start is None else group.with_start(start)

        return Trial(label, cases, maps, horizon, count)

    named = _read_named_tasks(request, world)
    if named:
        return [trial({"task": name}, task, horizon) for name, task in named]
    if callable(request.tasks):
        sampler = bind_to_world(request.tasks, world)
        check_sampler(sampler, as_alphabet(world).num_letters)
    elif config is not None and config.parts.tasks.kind != "none":
        sampler = build_tasks(config.parts.tasks, world)
        if start is None and not changes:
            return [trial({}, sampler, policy.horizon)]
    else:
        raise DfarlError("to evaluate this policy, give it a task, a sampler of tasks, or cases")
    if horizon is None and start is None and isinstance(sampler, SupportsStages):
        horizon = max(policy.horizon, get_default_horizon(world, sampler.stages))
    return [trial({}, sampler, horizon)]


def _read_named_tasks(request: _Request, world: Any) -> list[tuple[str, Any]]:
    given = request.task if type(request.task) is list else [request.task]
    named = [
        (get_task_name(task, f"task {n}"), read_playable_task(request.kind, task, world))
        for n, task in enumerate(given, 1)
        if task is not None
    ]
    if isinstance(request.tasks, str | os.PathLike):
        named += read_list(
            request.tasks, lambda task: read_playable_task(request.kind, task, world)
        )
    return named


def _aggregate_by_setting(
    members: list[Member], scores: list[dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    """Yield means and standard errors over the seeds of each setting."""
    groups: dict[tuple, list[dict[str, Any]]] = {}
    for member, own in zip(members, scores, strict=True):
        setting = tuple(pair for pair in member.settings.items() if pair[0] != "seed")
        groups.setdefault(setting, []).append(own)
    for setting, group in groups.items():
        names = list(group[0])
        uncertain = [name for name in names if not name.startswith("optimal")]
        yield (
            dict(setting)
            | {"seeds": len(group)}
            | compute_means(group, names)
            | compute_standard_errors(group, uncertain)
        )
