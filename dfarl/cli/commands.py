"""What each command does. Imports are lazy, since they take most of the time of a short one."""

__lazy_modules__ = [
    "dfarl.automata.load",
    "dfarl.cli.show",
    "dfarl.cli.text",
    "dfarl.evaluation.evaluate",
    "dfarl.evaluation.solve",
    "dfarl.plotting.canvas",
    "dfarl.plotting.curves",
    "dfarl.plotting.episode",
    "dfarl.plotting.values",
    "dfarl.startup",
    "dfarl.tasks.chains",
    "dfarl.training.devices",
    "dfarl.training.loop",
    "dfarl.training.sweeps",
]

import json
import math
import time
from argparse import Namespace
from typing import Any

from dfarl.automata.load import TaskList
from dfarl.cli.arguments import WORLD_SETTINGS, get_given_arguments
from dfarl.cli.outputs import write_output
from dfarl.cli.show import show_task
from dfarl.cli.text import (
    describe_config,
    describe_evaluation,
    describe_run,
    describe_solution,
)
from dfarl.config.flags import FLAGS, SHORT_NAMES, TRACED, RawValue, get_flag
from dfarl.config.public import preset
from dfarl.errors import DfarlError
from dfarl.evaluation.evaluate import evaluate
from dfarl.evaluation.solve import compute_planned_steps, solve
from dfarl.files import encode_csv
from dfarl.plotting.canvas import encode_figure
from dfarl.plotting.curves import plot_curves
from dfarl.plotting.episode import encode_episode
from dfarl.plotting.values import plot_values
from dfarl.startup import join_processes, prepare_jax
from dfarl.storage.run_directory import CURVES, collect_curves, list_run_directories, load_run
from dfarl.tasks.chains import ReachAvoid
from dfarl.training.devices import is_writer
from dfarl.training.loop import train
from dfarl.training.sweeps import RESULTS, sweep


def run_train(args: Namespace) -> None:
    start_time, settings = time.monotonic(), _collect_settings(args)
    writes = _start_jax(args, _get_seed_count(settings))
    config = preset(args.preset, **settings)
    if args.dry_run:
        print(describe_config(config))
        return
    run = train(config, args.out, parallel=args.parallel, tensorboard=args.tensorboard)
    if writes:
        print(describe_run(run))
        print(
            f"Took {time.monotonic() - start_time:.0f} s. The learning curve is {args.out / CURVES}"
        )


def run_sweep(args: Namespace) -> None:
    settings = _collect_settings(args)
    vary = {
        name: list(map(RawValue, map(str.strip, v.split(","))))
        for name, v in _parse_assignments("--vary", args.vary).items()
    }
    traced = [values for name, values in vary.items() if SHORT_NAMES.get(name, name) in TRACED]
    writes = _start_jax(args, _get_seed_count(settings) * math.prod(map(len, traced)))
    options = {"parallel": args.parallel, "tensorboard": args.tensorboard}
    table = sweep(vary, args.out, args.preset, **options, **settings)
    if writes:
        print(
            *(describe_run(load_run(directory)) for directory in list_run_directories(args.out)),
            sep="\n",
        )
        print(f"The {len(table)} rows are in {args.out / RESULTS}, drawn in {args.out / CURVES}")
    last = {tuple(row.get(name) for name in ("run", "seed", *TRACED)): row for row in table}
    if all(row["diverged"] for row in last.values()):
        raise DfarlError("every member diverged; try a lower learning_rate")


def run_eval(args: Namespace) -> None:
    prepare_jax()
    if args.length is None and args.avoid is not None:
        raise DfarlError("--avoid needs --length")
    if args.length is not None and args.tasks is not None:
        raise DfarlError("give --length or --tasks, but not both")
    if args.out and args.out.suffix.lower() != ".csv":
        raise DfarlError(f"cannot write {args.out}: the name must end in .csv")
    tasks = (
        args.tasks
        if args.length is None
        else ReachAvoid(RawValue(args.length).parse_like(1), args.avoid or 0)
    )
    names = (
        "task",
        "cases",
        "map",
        "episodes",
        "maps",
        "seed",
        "missing",
        "record",
        "world",
        "forever",
    )
    report = evaluate(args.runs, tasks=tasks, **get_given_arguments(args, *names, *WORLD_SETTINGS))
    print(json.dumps(report) if args.json else describe_evaluation(report))
    if args.out:
        write_output(args.out, encode_csv(report["rows"]), args.force)


def run_solve(args: Namespace) -> None:
    prepare_jax()
    options = get_given_arguments(
        args, "map", "member", "seed", "missing", "world", "forever", *WORLD_SETTINGS
    )
    policy, episode, report, laps = solution = solve(args.task, args.run, **options)
    if args.values:
        figure = plot_values(policy.world, episode, compute_planned_steps(solution))
        write_output(args.values, encode_figure(figure, args.values), args.force)
    if args.out:
        write_output(args.out, encode_episode(policy.world, episode, args.out, laps), args.force)
    print(json.dumps(report) if args.json else describe_solution(report))


def run_show(args: Namespace) -> None:
    show_task(args)


def run_plot(args: Namespace) -> None:
    runs = [load_run(directory) for given in args.runs for directory in list_run_directories(given)]
    figure = plot_curves(*collect_curves(runs), args.metric)
    write_output(args.out, encode_figure(figure, args.out), args.force)


def _parse_assignments(flag: str, texts: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        name = name.strip().replace("-", "_")
        if not equals or name in pairs:
            raise DfarlError(f"{flag} takes NAME=VALUE once for each setting, not {text!r}")
        get_flag(name)
        pairs[name] = value
    return pairs


def _collect_settings(args: Namespace) -> dict[str, Any]:
    flags, more = get_given_arguments(args, *FLAGS), _parse_assignments("--set", args.set)
    for name in flags.keys() & more.keys():
        raise DfarlError(f"{name} is given twice")
    settings: dict[str, Any] = {name: RawValue(text) for name, text in (flags | more).items()}
    if args.task or args.tasks:
        settings["tasks"] = [*(args.task or ()), *([TaskList(args.tasks)] if args.tasks else ())]
    return (
        settings
        | get_given_arguments(args, "missing")
        | ({"forever": True} if args.forever else {})
    )


def _get_seed_count(settings: dict[str, Any]) -> int:
    """Needed before JAX starts, which building a user's world would make it do."""
    seeds = settings.get("seeds", settings.get("run.seeds", RawValue("1"))).parse_like(1)
    return seeds if isinstance(seeds, int) else 1


def _start_jax(args: Namespace, members: int) -> bool:
    """Set JAX up for training, and say whether this is the process that writes."""
    prepare_jax(1 if args.distributed else min(members, args.parallel or members))
    if args.distributed:
        join_processes()
    return is_writer()
