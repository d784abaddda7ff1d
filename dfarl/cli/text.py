"""Formatting results as text for a terminal."""

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dfarl.automata.alphabet import Alphabet, as_symbols, group_edges
from dfarl.automata.dfa import DFA, NEVER, NEVER_SATISFIABLE, distances, get_trivial_task_reason
from dfarl.automata.forever import LAP, NO_EVENT, RESET, Branch
from dfarl.automata.formulas.guards import format_guard
from dfarl.config.schema import RunConfig
from dfarl.evaluation.scores import compute_means
from dfarl.storage.run_directory import Run

MAPS = {"new": "new maps", "training": "the training map", "given": "the given maps"}
FOOTNOTE = "Any other step stays in its state; . is a step on which nothing holds."
MAX_PRINTED_STEPS = 300  # steps of a path

type Report = Mapping[str, Any]


def describe_scores(summary: Report) -> str:
    if "laps" in summary:
        most = (
            ""
            if summary["optimal_laps"] is None
            else f"; at most {summary['optimal_laps']:.2f} laps"
        )
        return f"{summary['laps']:.2f} laps, {summary['violations']:.3f} of episodes lost{most}"

    def scores(prefix: str) -> str:
        steps = summary[f"{prefix}mean_steps"]
        steps_text = "" if steps is None else f" in {steps:.2f} steps"
        return f"success {summary[f'{prefix}success']:.3f}{steps_text}"

    if summary["optimal_success"] is None:
        return f"{scores('')}; no exact optimum is known"
    share = "" if summary["share"] is None else f"; share {summary['share']:.3f}"
    return f"{scores('')}; optimum: {scores('optimal_')}{share}"


def describe_config(config: RunConfig) -> str:
    return "\n".join(
        f"{option}={json.dumps(value):.200}" for option, value in config.options.items()
    )


def describe_run(run: Run) -> str:
    """Return the last evaluation of each setting, as a mean over its seeds."""
    steps = max(row["step"] for row in run.metrics)
    lines = [
        f"{run.folder}: {steps:,} steps, evaluated on {run.start_description}, horizon "
        f"{run.config.horizon}"
    ]
    for name, rows in run.group_by_setting(run.last_rows).items():
        name += ", " * bool(name)
        if good := [row for row in rows if not row["diverged"]]:
            scores = describe_scores(compute_means(good))
            lines.append(f"  {name}{_format_count(len(good), 'seed')}: {scores}")
        lines += [f"  {name}seed {row['seed']} diverged" for row in rows if row["diverged"]]
    return "\n".join(lines)


def describe_evaluation(report: Report) -> str:
    rows, members = report["rows"], report["members"]
    if len(rows) > 1:
        lines = _format_table(rows)
    else:
        location = MAPS[report["maps"]]
        lines = [f"{report['episodes']:,} episodes on {location}, horizon {report['horizon']}"]
        if len(members) > 1:
            lines += [f"  seed={member['seed']}: {describe_scores(member)}" for member in members]
        lines.append(("mean " if len(members) > 1 else "") + describe_scores(report))
    if count := rows[0]["already_satisfied"]:
        lines.append(f"{count} of the tasks are already satisfied, and count as won in 0 steps")
    if count := rows[0]["never_satisfiable"]:
        lines.append(f"{count} of the tasks can never be satisfied, and count as lost")
    solvable = [
        row["optimal_success"] * row["episodes"]
        for row in rows
        if 0 < (row.get("optimal_success") or 0) < 0.5
    ]
    if solvable:
        lines.append(
            f"a share here rests on only {_format_count(round(min(solvable)), 'episode')} that can "
            "be won"
        )
    lines += [
        "diverged, and left out: " + ", ".join(f"{k}={v}" for k, v in m.items())
        for m in report["diverged"]
    ]
    return "\n".join(lines)


def _format_table(rows: Sequence[Report]) -> list[str]:
    """Means over seeds, each with its standard error if there are several."""

    def format_cell(row: Report, name: str) -> str:
        value, error = row.get(name), row.get(f"{name}_error")
        if name in labels or not isinstance(value, float):
            return "-" if value is None else f"{value!s:.70}"
        digits = 2 if name.endswith(("mean_steps", "laps")) else 3
        return f"{value:.{digits}f}" + ("" if error is None else f" +- {error:.{digits}f}")

    labels = dict.fromkeys(
        name for row in rows for name in itertools.takewhile("seeds".__ne__, row)
    )
    hidden = "_error", "_satisfied", "_satisfiable"
    every = dict.fromkeys([*labels, *(name for row in rows for name in row)])
    names = [
        n for n in every if not n.endswith(hidden) and any(row.get(n) is not None for row in rows)
    ]
    table = [names, *([format_cell(row, name) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in table]


def describe_solution(report: Report) -> str:
    def format_truncated(items: list[Any]) -> str:
        return " ".join(map(_format_item, items[:MAX_PRINTED_STEPS])) + " ..." * (
            len(items) > MAX_PRINTED_STEPS
        )

    lines = [line if ":" in line else " ".join(line) for line in report.get("map", ())]
    changes = [
        label for label, _ in itertools.groupby(report["labels"]) if label in report["letters"]
    ]
    lines += [
        "",
        f"path: {format_truncated(report['actions'])}",
        f"letters: {format_truncated(changes)}",
    ]
    if "laps" in report:
        most = (
            ""
            if report["optimal_laps"] is None
            else f"; the most possible is {report['optimal_laps']}"
        )
        outcome = " and ".join(_format_count(report[f"{x}s"], x) for x in ("lap", "violation"))
        return "\n".join([*lines, f"{outcome} in {report['steps']} steps{most}"]).lstrip()
    best, horizon = report["optimal_success"], report["horizon"]
    if best is None:
        optimum_text = "no exact optimum is known"
    elif not isinstance(best, bool):
        optimum_text = f"the optimum succeeds with probability {best:.3f}"
    elif best:
        optimum_text = f"the optimum takes {report['optimal_steps']}"
    else:
        optimum_text = f"no path from this start does the task within {horizon} steps"
    outcome = f"{'success' if report['success'] else 'failure'} after {report['steps']} steps"
    return "\n".join([*lines, f"{outcome}; {optimum_text} (horizon {horizon})"]).lstrip()


def describe_dfa(dfa: DFA, alphabet: Alphabet, is_conjunct: bool = False) -> str:
    goal_distances = np.asarray(distances(dfa))
    optimum_text = (
        get_trivial_task_reason(dfa)
        or f"takes at least {_format_count(goal_distances[dfa.state], 'step')}"
    )
    lines = [
        f"{_format_count(dfa.num_states, 'state')}"
        + f"; the task {optimum_text}" * (not is_conjunct)
    ]
    for state, row in enumerate(group_edges(dfa)):
        flags = {
            "start": state == dfa.state,
            "accepting": goal_distances[state] == 0,
            "dead": goal_distances[state] == NEVER,
        }
        notes = ", ".join(name for name, holds in flags.items() if holds)
        lines.append(f"state {state}" + (f" ({notes})" if notes else ""))
        lines += [
            f"  {format_guard(on, alphabet)} -> {to}" for to, on in row.items() if to != state
        ]
    return "\n".join([*lines, FOOTNOTE])


def describe_branches(branches: Sequence[Branch], alphabet: Alphabet) -> str:
    if not branches:
        return f"the task {NEVER_SATISFIABLE}"
    lines, effects = [], {NO_EVENT: "", LAP: ", a lap", RESET: ", the count restarts"}
    for number, (table, events) in enumerate(branches, 1):
        lines.append(f"way {number} of {len(branches)}: {_format_count(len(table), 'state')}")
        for state, (targets, kinds) in enumerate(zip(table, events, strict=True)):
            lines.append(f"state {state}" + " (start)" * (state == 0))
            for target, event in dict.fromkeys(zip(targets.tolist(), kinds.tolist(), strict=True)):
                guard = format_guard(as_symbols((targets == target) & (kinds == event)), alphabet)
                if (target, event) != (state, NO_EVENT):
                    lines.append(
                        f"  {guard} -> {target if target >= 0 else 'lost'}{effects[event]}"
                    )
    return "\n".join([*lines, FOOTNOTE])


def _format_item(item: Any) -> str:
    if isinstance(item, list):
        return f"[{','.join(map(_format_item, item))}]"
    return f"{item:.3g}" if isinstance(item, float) else str(item)


def _format_count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * int(number != 1)}"
