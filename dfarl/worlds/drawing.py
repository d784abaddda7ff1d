"""Drawing the worlds that ship. Only pictures import this, since Matplotlib is slow to load."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Circle, Rectangle

from dfarl.automata.alphabet import Alphabet
from dfarl.worlds.cells import WALL, GridState
from dfarl.worlds.protocol import FrameUpdater

MAX_NAMED_CELLS = 300


def draw_grid(axes: Axes, states: GridState, alphabet: Alphabet, wrap: bool) -> FrameUpdater:
    cells = states.cells[0] if wrap else states.cells[0, :-1, :-1]
    (rows, columns), side = cells.shape, max(cells.shape)
    colours = colormaps["Set3"](cells % 12)
    colours[cells == alphabet.num_letters], colours[cells == WALL] = 1, (0.3, 0.3, 0.33, 1)
    axes.imshow(colours)
    lines = {"color": "#cccccc", "linewidth": min(0.6, 8 / side)}
    axes.hlines(np.arange(rows) - 0.5, -0.5, columns - 0.5, **lines)  # type: ignore[arg-type]
    axes.vlines(np.arange(columns) - 0.5, -0.5, rows - 0.5, **lines)  # type: ignore[arg-type]
    # Small cells cannot each hold a name, so there a patch of one kind is named once.
    before = np.pad(cells, ((1, 0), (1, 0)), constant_values=WALL)
    repeats = (cells == before[:-1, 1:]) | (cells == before[1:, :-1])
    named = (cells != WALL) & (cells < alphabet.num_letters) & ~(repeats & (side > 9))
    for row, column in np.argwhere(named)[:MAX_NAMED_CELLS]:
        held = alphabet.symbols[cells[row, column]]
        size = np.clip(400 / side / max(map(len, held)), 4.5, max(84 / side, 4.5))
        style = {"ha": "left", "va": "top", "size": size, "parse_math": False}
        axes.text(column - 0.45, row - 0.45, "\n".join(held), **style)
    axes.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))

    positions, shape = states.position.astype(float), np.array(states.cells.shape[1:])
    legs = [positions[:1, ::-1]]
    for here, there in itertools.pairwise(positions):
        move = np.where(abs(there - here) > 1, (there - here + 1) % shape - 1, there - here)
        # A step over the edge is drawn as leaving on one side and entering on the other.
        legs.append(np.array([here + move, [np.nan, np.nan], there - move, there])[:, ::-1])
    return draw_trail(axes, legs, min(12, max(4, 130 / side)))


def draw_discs(axes: Axes, discs: Iterable[tuple[str, Any, Any, float]]) -> list[Artist]:
    """Named discs (colour, x, y, radius)."""
    drawn: list[Artist] = []
    for name, x, y, radius in discs:
        drawn.append(axes.add_patch(Circle((x, y), radius, color=name, alpha=0.4, linewidth=0)))
        drawn.append(axes.text(x, y, name, ha="center", va="center", size=7))
    return drawn


def draw_rectangles(axes: Axes, corners: Mapping[str, Any]) -> None:
    """Named rectangles, each given by its lower left and upper right corners."""
    for index, (name, (low, high)) in enumerate(corners.items()):
        size, colour = np.subtract(high, low), colormaps["Set2"](index)
        axes.add_patch(Rectangle(low, *size, color=colour, alpha=0.5, linewidth=0))
        x, y = low + size / 2
        axes.text(x, y, name, ha="center", va="center", size=8)


def draw_robot(axes: Axes, positions: np.ndarray, angles: np.ndarray) -> FrameUpdater:
    """The path through `positions` [steps, 2], and a line along the current heading."""
    trail, (nose,) = draw_trail(axes, list(positions[:, None]), 7), axes.plot([], [], "k")

    def update_frame(step: int) -> list[Artist]:
        ahead = 0.25 * np.array([np.cos(angles[step]), np.sin(angles[step])])
        nose.set_data(*np.transpose([positions[step], positions[step] + ahead]))
        return [nose, *trail(step)]

    return update_frame


def draw_spheres(
    axes: Axes, names: Sequence[str], centres: np.ndarray, radius: float, positions: np.ndarray
) -> FrameUpdater:
    """Spheres from above: each outline, and filled, its section at the agent's height."""
    sections = []
    for index, (name, (x, y, _)) in enumerate(zip(names, centres, strict=True)):
        colour = colormaps["tab20"](index)
        axes.add_patch(Circle((x, y), radius, color=colour, fill=False))
        sections.append(Circle((x, y), 0, color=colour, alpha=0.6, linewidth=0))
        axes.add_patch(sections[-1])
        axes.text(x, y, name, ha="center", va="center", size=8)
    trail = draw_trail(axes, list(positions[:, None, :2]), 7)

    def update_frame(step: int) -> list[Artist]:
        for section, height in zip(sections, centres[:, 2] - positions[step, 2], strict=True):
            section.set_radius(max(radius**2 - height**2, 0) ** 0.5)
        return [*sections, *trail(step)]

    return update_frame


def draw_column(axes: Axes, names: Sequence[str], rows: np.ndarray) -> FrameUpdater:
    """One column of named cells, from the top, and the path through `rows`."""
    half_width = len(names) / 16
    for row, name in enumerate(names):
        colour = colormaps["Set3"](sorted(set(names)).index(name) % 12) if name else "white"
        corner = -half_width, row - 0.5
        axes.add_patch(Rectangle(corner, 2 * half_width, 1, facecolor=colour, edgecolor="#cccccc"))
        axes.text(1.3 * half_width, row, name, va="center", size=min(9, 220 / len(names)))
    axes.set(xlim=(-3 * half_width, 4 * half_width), ylim=(len(names) - 0.5, -0.5))
    return draw_trail(axes, [np.array([[0, row]]) for row in rows], 7)


def draw_trail(axes: Axes, legs: list[np.ndarray], size: float = 10) -> FrameUpdater:
    """The path so far, from the points (x, y) that each step passes through."""
    (line,) = axes.plot([], [], color="#222222", linewidth=size / 6, alpha=0.7)
    (agent,) = axes.plot([], [], "o", color="#ffd23f", markeredgecolor="black", markersize=size)
    axes.plot(*legs[0][0], "s", color="#222222", markersize=size / 2, zorder=1)
    axes.set(xticks=[], yticks=[], aspect="equal")

    def update_frame(step: int) -> list[Artist]:
        x, y = np.concatenate(legs[: step + 1]).T
        line.set_data(x, y)
        agent.set_data(x[-1:], y[-1:])
        return [line, agent]

    return update_frame
