"""Drawing an automaton in layers, from the start on the left. Needs no Graphviz."""

import collections
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

from dfarl.automata.alphabet import Alphabet, Symbols, group_edges
from dfarl.automata.dfa import DFA, NEVER, distances
from dfarl.automata.formulas.guards import format_guard
from dfarl.errors import DfarlError
from dfarl.plotting.canvas import escape_math

MAX_DRAWN_STATES = 64  # states; more than this cannot be read
MAX_FIGURE_STATES = 512
HIGHLIGHT_COLOUR = "#ffd23f"


def plot_automata(dfas: Sequence[DFA], alphabets: Sequence[Alphabet]) -> Figure:
    """Draw each automaton over its own alphabet, in a grid that is filled column by column."""
    sizes = [dfa.num_states for dfa in dfas]
    if max(sizes) > MAX_DRAWN_STATES or sum(sizes) > MAX_FIGURE_STATES:
        raise DfarlError(
            f"{sum(sizes)} states are too many to draw (the limit is {MAX_DRAWN_STATES} in an "
            f"automaton, and {MAX_FIGURE_STATES} in all); write a .dot or .json file instead"
        )
    columns, rows = np.max([_get_layout_size(_compute_layout(dfa)) for dfa in dfas], 0)
    is_letters = all(alphabet.is_letters for alphabet in alphabets)
    width, height = np.clip([(1.7 if is_letters else 2.4) * columns, 1.2 * rows + 1.8], (4, 0), 24)
    height = height if len(dfas) < 4 else 0.9 * rows + 0.2
    column_count = max(1, round((len(dfas) * height / width) ** 0.5 - 0.2))
    row_count = -(-len(dfas) // column_count)
    figure = Figure((width * column_count, height * row_count), dpi=110)
    for index, (dfa, alphabet) in enumerate(zip(dfas, alphabets, strict=True)):
        column, row = divmod(index, row_count)
        corner = column / column_count, 1 - (row + 1) / row_count
        axes = figure.add_axes((*corner, 1 / column_count, 1 / row_count))
        draw_automaton(axes, dfa, alphabet)
        if len(dfas) > 1:
            axes.text(0.01, 0.85, f"({index + 1})", transform=axes.transAxes, color="grey")
    return figure


def draw_automaton(axes: Axes, dfa: DFA, alphabet: Alphabet) -> PathCollection:
    """Draw every state and every edge but self-loops. Returns the states' discs."""
    positions, goal_distances = _compute_layout(dfa), distances(dfa)
    columns, rows = _get_layout_size(positions)
    # Working in points keeps circles round and puts labels on their arcs.
    width, height = 72 * np.array(axes.bbox.size) / axes.figure.dpi
    positions = (positions + np.array([0.6, 0.55])) * [width / (columns + 0.1), height / 1.1]
    radius = min(14, width / columns / 4, height / rows / 3)
    font = float(np.clip(width / columns / 11, 6, 9))
    axes.set(xlim=(0, width), ylim=(0, height))
    axes.axis("off")

    def draw_arrow(tail: np.ndarray, head: np.ndarray, gap: float, **style: Any) -> None:
        style |= {"shrinkA": gap, "shrinkB": radius + 1, "mutation_scale": 10, "arrowstyle": "-|>"}
        axes.add_patch(FancyArrowPatch(tuple(tail), tuple(head), **style))

    def write(position: np.ndarray, text: str, **style: Any) -> None:
        axes.text(position[0], position[1], escape_math(text), ha="center", va="center", **style)

    draw_arrow(positions[dfa.state] - [2.2 * radius, 0], positions[dfa.state], 0, color="black")
    for state, row in enumerate(group_edges(dfa)):
        row.pop(state, None)
        for order, (target, symbols) in enumerate(row.items()):
            tail, span = positions[state], positions[target] - positions[state]
            fatal, next_column = (
                goal_distances[target] == NEVER,
                0 < span[0] < 1.5 * width / columns,
            )
            others = np.delete(positions, [state, target], 0)
            bend = _choose_curvature(
                tail, span, 0.0 if next_column else 0.12 if fatal else -0.22, others, radius
            )
            colour = "#c0504d" if fatal else "#444444"
            draw_arrow(tail, tail + span, radius, color=colour, connectionstyle=f"arc3,rad={bend}")
            # Crossing edges meet half way, so in a busy picture labels stay nearer the tail.
            along = 0.5 if dfa.num_states < 8 or next_column else 0.3 + 0.05 * (order % 3)
            label_position = _interpolate_arc(tail, span, bend, along)
            box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            max_width = max(np.hypot(*span) - 2 * radius, width / columns - 2 * radius) / (
                0.6 * font
            )
            write(
                label_position,
                _wrap_guard(symbols, alphabet, max_width),
                size=font,
                color=colour,
                bbox=box,
                zorder=5,
            )

    for state, position in enumerate(positions):
        write(position, str(state), size=min(10, radius), zorder=6)
    x, y = positions.T
    axes.scatter(
        x[goal_distances == 0],
        y[goal_distances == 0],
        (1.6 * radius) ** 2,
        "none",
        edgecolors="k",
        zorder=5,
    )
    fill = np.where(
        goal_distances == 0, "#d5efd0", np.where(goal_distances == NEVER, "#f3d5d3", "white")
    )
    return axes.scatter(x, y, (2 * radius) ** 2, fill, edgecolors="k", zorder=4)


def _interpolate_arc(tail: np.ndarray, span: np.ndarray, bend: float, along: Any) -> np.ndarray:
    return tail + along * span + 2 * along * (1 - along) * bend * span[::-1] * [1, -1]


def _choose_curvature(
    tail: np.ndarray, span: np.ndarray, default: float, others: np.ndarray, radius: float
) -> float:
    """Return the bend nearest the `default` one at which an edge clears the `others`."""
    for bend in default + 0.08 * np.array([0, 1, -1, 2, -2, 3, -3, 4, -4, 5, -5]):
        arc = _interpolate_arc(tail, span, bend, np.linspace(0, 1, 64)[:, None])
        if (np.linalg.norm(arc[:, None] - others, axis=-1) > 2 * radius).all():
            return bend
    return default


def _wrap_guard(symbols: Symbols, alphabet: Alphabet, max_width: float) -> str:
    """A guard, in lines of about `max_width` characters."""
    guard, width = format_guard(symbols, alphabet), int(np.clip(max_width, 8, 24))
    return textwrap.fill(guard, width, max_lines=4, placeholder=" ...", break_long_words=False)


def _get_layout_size(positions: np.ndarray) -> tuple[int, int]:
    """Return the number of columns, and of states in the fullest."""
    counts = np.bincount(positions[:, 0].astype(int))
    return len(counts), int(counts.max())


def _compute_layout(dfa: DFA) -> np.ndarray:
    """For each state, a column, and a height between -0.5 and 0.5: float[states, 2]."""
    goal_distances, rows = distances(dfa), dfa.table.tolist()
    # A state's column is its longest path from the start, with the edges that close cycles cut.
    finished, seen = [], set()

    def visit(state: int) -> None:
        seen.add(state)
        for target in rows[state]:
            if target not in seen:
                visit(target)
        finished.append(state)

    visit(int(dfa.state))
    order = finished[::-1]
    column, parents = dict.fromkeys(order, 0), collections.defaultdict(list)
    for index, state in enumerate(order):
        for target in set(rows[state]).intersection(order[index + 1 :]):
            column[target] = max(column[target], column[state] + 1)
            parents[target].append(state)
    for state in order:
        if goal_distances[state] == NEVER and parents[state]:
            column[state] = round(np.mean([column[parent] + 0.6 for parent in parents[state]]))

    positions = np.zeros((dfa.num_states, 2))
    has_floor = bool((goal_distances == NEVER).any() and (goal_distances < NEVER).any())
    for layer in sorted(set(column.values())):
        states = [state for state in order if column[state] == layer]
        live = [state for state in states if goal_distances[state] < NEVER or not has_floor]
        live.sort(
            key=lambda state: (
                sum(positions[p, 1] for p in parents[state]) / max(len(parents[state]), 1)
            )
        )
        positions[states] = layer, -0.42
        heights = (np.arange(len(live)) + 0.5) / max(len(live), 1) - 0.5
        positions[live, 1] = 0.12 + 0.76 * heights if has_floor else heights
    return positions
