"""Success and steps, beside the optimum's on the same episodes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dfarl.automata.arrays import Array
from dfarl.policies.rollout import RolloutResult

SCORES = "success", "mean_steps", "optimal_success", "optimal_mean_steps", "share", "steps_ratio"


class Outcomes(NamedTuple):
    """How each of n episodes ended; see `RolloutResult`.

    Attributes:
        steps: int32[n].
        optimum: an `Optimum`, or the most laps of a never-ending task, or None if it is unknown.
    """

    is_accepted: Array
    is_violated: Array
    steps: Array
    lap_counts: Array
    optimum: Any = None


def get_outcomes(result: RolloutResult) -> Outcomes:
    return Outcomes(
        result.is_accepted, result.is_violated, result.episodes.length, result.lap_counts
    )


def summarise_laps(results: Outcomes) -> dict[str, Any]:
    """`violations` is the share of violated episodes, and `share` is of the most laps."""
    laps = float(results.lap_counts.mean())
    most = None if results.optimum is None else float(results.optimum.mean())
    summary = {"laps": laps, "violations": float(results.is_violated.mean()), "optimal_laps": most}
    summary["share"] = laps / most if most else None
    return {name: value and round(value, 6) for name, value in summary.items()}


def summarise_success(results: Outcomes) -> dict[str, Any]:
    """Return means over the episodes, with None for any that does not exist.

    Steps are averaged over successes. `share` is success over the optimum's, and `steps_ratio` is
    steps over the optimum's on the episodes in which the policy succeeded.
    """

    def compute_ratio(top: Any, bottom: Any) -> float | None:
        return round(float(top / bottom), 6) if bottom else None

    is_accepted, steps, best = results.is_accepted, results.steps, results.optimum
    summary = dict.fromkeys(SCORES)
    summary |= {
        "success": compute_ratio(is_accepted.sum(), len(is_accepted)),
        "mean_steps": compute_ratio(steps[is_accepted].sum(), is_accepted.sum()),
    }
    if best is not None:
        solvable = best.success.sum(dtype=float)
        summary |= {
            "optimal_success": compute_ratio(solvable, len(is_accepted)),
            "share": compute_ratio(is_accepted.sum(), solvable),
        }
    if best is not None and best.certain.all():
        summary["optimal_mean_steps"] = compute_ratio(
            best.steps[best.success > 0].sum(dtype=float), solvable
        )
        summary["steps_ratio"] = compute_ratio(
            steps[is_accepted].sum(), best.steps[is_accepted].sum(dtype=float)
        )
    return summary


def compute_means(
    summaries: Sequence[dict[str, Any]], names: Sequence[str] = SCORES
) -> dict[str, Any]:
    """Return the mean of each score over the members that have it."""
    known = {name: [s[name] for s in summaries if s[name] is not None] for name in names}
    return {name: round(float(np.mean(v)), 6) if v else None for name, v in known.items()}


def compute_standard_errors(
    summaries: Sequence[dict[str, Any]], names: Sequence[str]
) -> dict[str, Any]:
    """The standard error of each of those means, as `NAME_error`. One member has none."""
    known = {name: [s[name] for s in summaries if s[name] is not None] for name in names}
    return {
        f"{name}_error": round(float(np.std(v, ddof=1) / len(v) ** 0.5), 6) if len(v) > 1 else None
        for name, v in known.items()
    }
