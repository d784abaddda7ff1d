"""Learning curves: means over seeds, with standard errors."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from dfarl.errors import DfarlError
from dfarl.plotting.canvas import escape_math

type Rows = Sequence[Mapping[str, Any]]


def compute_mean_curve(rows: Rows, column: str) -> np.ndarray:
    """Steps, means and standard errors [3, points] of a column, over the rows that have it."""
    by_step = collections.defaultdict(list)
    for row in rows:
        if row.get(column) is not None:
            by_step[row["step"]].append(row[column])
    points = [
        (step, np.mean(values), np.std(values) / np.sqrt(max(len(values) - 1, 1)))
        for step, values in sorted(by_step.items())
    ]
    return np.reshape(points, (-1, 3)).T


def draw_curve(axes: Axes, rows: Rows, metric: str = "success", **style: Any) -> Line2D:
    """Return the mean of a column against steps, in a band of one standard error."""
    steps, mean, error = compute_mean_curve(rows, metric)
    (line,) = axes.plot(steps, mean, **style)
    axes.fill_between(steps, mean - error, mean + error, color=line.get_color(), alpha=0.2, lw=0)
    axes.set(xlabel="environment steps", ylabel=escape_math(metric.replace("_", " ")))
    if metric == "success":
        axes.set_ylim(-0.02, 1.02)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(True, alpha=0.3)
    return line


def plot_curves(curves: Mapping[str, Rows], position: str, metric: str = "success") -> Figure:
    """Return a curve for each label, with the optimum's dotted if it has that column."""
    columns = dict.fromkeys(name for rows in curves.values() for name in rows[0])
    if metric not in columns:
        raise DfarlError(f"there is no column {metric!r}; the columns are {', '.join(columns)}")
    figure = Figure((7, 4.4), dpi=120, layout="constrained")
    axes, lines, labels = figure.subplots(), [], []
    has_optimum = False
    for name, rows in curves.items():
        lines.append(draw_curve(axes, rows, metric))
        steps, best, _ = compute_mean_curve(rows, f"optimal_{metric}")
        axes.plot(steps, best, ":", color=lines[-1].get_color())
        has_optimum |= len(best) > 0
        seeds = len({row["seed"] for row in rows})
        labels.append(escape_math(f"{name} ({seeds} seed{'s' * (seeds > 1)})"))
    if has_optimum:
        lines.append(Line2D([], [], color="grey", linestyle=":"))
        labels.append("optimum on the same episodes")
    axes.set_title(f"Evaluated on {position}")
    axes.legend(lines, labels, fontsize="small" if len(lines) < 9 else "xx-small")
    return figure
