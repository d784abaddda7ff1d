"""A plan as a picture: the value of each cell, for each state of the automaton."""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from dfarl.automata.dfa import distances, is_undecided
from dfarl.errors import DfarlError
from dfarl.policies.episodes import Episode
from dfarl.trees import index_tree

MAX_PANELS = 36


def plot_values(world: Any, episode: Episode, steps: np.ndarray) -> Figure:
    """`steps` [rows, columns, states] are those that the plan expects, or NaN where it has none."""
    dfa = episode.task
    states = np.flatnonzero(is_undecided(np.asarray(distances(dfa))))
    if len(states) > MAX_PANELS:
        raise DfarlError(f"{len(states)} states are too many to draw (the limit is {MAX_PANELS})")
    columns = min(len(states), max(3, math.ceil(len(states) ** 0.5)))
    rows = math.ceil(len(states) / columns)
    figure = Figure((3.4 * columns + 0.8, 3.5 * rows), dpi=100, layout="constrained")
    highest = np.nanmax(steps[..., states], initial=1)
    for number, state in enumerate(states, 1):
        axes = figure.add_subplot(rows, columns, number, title=f"state {state}")
        world.draw(axes, index_tree(episode.world_states, slice(1)))
        limits = {"xlim": axes.get_xlim(), "ylim": axes.get_ylim()}
        image = axes.imshow(steps[..., state], "YlGnBu", vmin=0, vmax=1.3 * highest, zorder=0.5)
        axes.set(**limits)
    bar = figure.colorbar(image, ax=figure.axes, label="planned steps to acceptance", shrink=0.8)
    bar.ax.set_ylim(0, highest)
    return figure
