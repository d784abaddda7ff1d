"""An episode as a GIF or a still: the world beside the automaton and its current state."""

import contextlib
import io
import itertools
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from dfarl.automata.alphabet import Alphabet, as_alphabet
from dfarl.automata.conjunction import Conjunction
from dfarl.automata.dfa import NEVER, distances
from dfarl.plotting.automaton import HIGHLIGHT_COLOUR, MAX_DRAWN_STATES, draw_automaton
from dfarl.plotting.canvas import IMAGE_SUFFIXES, check_suffix, encode_figure, escape_math
from dfarl.plotting.signature import CREATOR
from dfarl.policies.episodes import Episode
from dfarl.trees import index_tree
from dfarl.worlds.protocol import FrameUpdater, SupportsDraw, SupportsRender, World, WorldState

MAX_FRAMES = 150
MAX_ROWS = 24  # propositions in a picture of labels over time


def encode_episode(
    world: World, episode: Episode, path: Path, laps: np.ndarray | None = None
) -> bytes:
    """A .gif of every step, or a still of the whole path. `episode` is on the host."""
    check_suffix(path, ".gif", *IMAGE_SUFFIXES)
    figure, length = Figure((9, 3.8), dpi=90), int(episode.length)
    title = figure.text(0.196, 0.93, "", ha="center", size=12)

    def count(step: int) -> list[Any]:
        title.set_text(
            f"step {step} of {length}" + ("" if laps is None else f", laps: {laps[step]}")
        )
        return [title]

    automaton = _draw_task(figure.add_axes((0.39, 0, 0.61, 1)), as_alphabet(world), episode)
    states = index_tree(episode.world_states, slice(length + 1))
    symbols = np.asarray(episode.symbols)[:length]
    frame_updaters = [_draw_world(figure, 0.39, world, states, symbols), automaton, count]
    if path.suffix.lower() != ".gif":
        for update_frame in frame_updaters:
            update_frame(length)
        return encode_figure(figure, path)

    # Only what moves is drawn for each frame.
    canvas, frames = FigureCanvasAgg(figure), []
    for artist in itertools.chain(*(update_frame(0) for update_frame in frame_updaters)):
        artist.set_animated(True)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    for step in np.unique(np.linspace(0, length, MAX_FRAMES).round().astype(int)):
        canvas.restore_region(background)
        for artist in itertools.chain(*(update_frame(step) for update_frame in frame_updaters)):
            figure.draw_artist(artist)
        frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())[..., :3]))
    ends = np.concatenate([np.asarray(frames[index]) for index in (0, len(frames) // 2, -1)])
    palette = Image.fromarray(ends).quantize(128, Image.Quantize.FASTOCTREE)
    frames = [frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames]
    pauses, file = [max(60, min(450, 8000 // len(frames)))] * (len(frames) - 1), io.BytesIO()
    frames[0].save(
        file,
        "GIF",
        save_all=True,
        append_images=frames[1:],
        duration=[*pauses, 2000],
        loop=0,
        comment=CREATOR,
    )
    return file.getvalue()


def render_world(world: World, states: WorldState, symbols: np.ndarray) -> np.ndarray:
    """The world alone, after these steps: uint8[rows, columns, 3]."""
    canvas = FigureCanvasAgg(Figure((4, 4), dpi=80))
    _draw_world(canvas.figure, 1, world, states, symbols)(len(symbols))
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def _draw_world(
    figure: Figure, width: float, world: World, states: WorldState, symbols: np.ndarray
) -> FrameUpdater:
    axes = figure.add_axes((0.025 * width, 0.02, 0.95 * width, 0.88))
    if isinstance(world, SupportsDraw):
        with contextlib.suppress(NotImplementedError):
            shown: FrameUpdater | None = world.draw(axes, states)
            return shown or (lambda step: [])
    if not isinstance(world, SupportsRender):
        axes.set_position((0.24 * width, 0.14, 0.73 * width, 0.76))
        return _draw_label_timeline(axes, as_alphabet(world), symbols)
    image = axes.imshow(world.render(index_tree(states, 0)), interpolation="nearest")
    axes.axis("off")

    def update_frame(step: int) -> list[Any]:
        image.set_data(world.render(index_tree(states, step)))
        return [image]

    return update_frame


def _draw_label_timeline(axes: Axes, alphabet: Alphabet, symbols: np.ndarray) -> FrameUpdater:
    holds = alphabet.holds[symbols].T
    rows = np.sort(np.argsort(~holds.any(1), stable=True)[:MAX_ROWS])
    extent = (0.5, max(len(symbols), 1) + 0.5, len(rows) - 0.5, -0.5)
    axes.imshow(
        holds[rows],
        "Blues",
        vmin=0,
        vmax=1.4,
        aspect="auto",
        extent=extent,
        interpolation="nearest",
    )
    axes.set_yticks(range(len(rows)), [escape_math(alphabet.propositions[r]) for r in rows], size=8)
    axes.set(xlabel="step", xlim=(0, len(symbols) + 0.5))
    axes.locator_params("x", integer=True)
    now = axes.axvline(0, color=HIGHLIGHT_COLOUR, linewidth=3)

    def update_frame(step: int) -> list[Any]:
        now.set_xdata([step, step])
        return [now]

    return update_frame


def _draw_task(axes: Axes, alphabet: Alphabet, episode: Episode) -> FrameUpdater:
    dfa, goal_distances = episode.task, distances(episode.task)
    if isinstance(dfa, Conjunction):
        return _draw_conjunct_distances(
            axes, goal_distances[episode.dfa_states[: episode.length + 1]]
        )
    if dfa.num_states > MAX_DRAWN_STATES:
        axes.axis("off")
        note = axes.text(0.5, 0.5, "", ha="center", va="center", size=13)

        def update_text(step: int) -> list[Any]:
            state = episode.dfa_states[step]
            rest = (
                "dead"
                if goal_distances[state] == NEVER
                else f"{goal_distances[state]} from acceptance"
            )
            note.set_text(f"{dfa.num_states} states, too many to draw\n\nstate {state}: {rest}")
            return [note]

        return update_text

    discs = draw_automaton(axes, dfa, alphabet)
    highlight = axes.scatter(
        [0], [0], s=discs.get_sizes(), c=HIGHLIGHT_COLOUR, edgecolors="black", zorder=4.5
    )
    on_top = [
        artist for artist in axes.get_children() if artist.get_zorder() > highlight.get_zorder()
    ]

    def update_frame(step: int) -> list[Any]:
        highlight.set_offsets(np.asarray(discs.get_offsets())[episode.dfa_states[step]])
        return [highlight, *on_top]

    return update_frame


def _draw_conjunct_distances(axes: Axes, goal_distances: np.ndarray) -> FrameUpdater:
    """Draw a bar for each conjunct, from its distance to acceptance, int[steps + 1, conjuncts]."""
    is_dead, numbers = goal_distances == NEVER, 1 + np.arange(goal_distances.shape[1])
    longest = np.where(is_dead, 0, goal_distances).max(0)
    axes.set_position((0.47, 0.14, 0.5, 0.78))
    axes.bar(numbers, longest, color="#e6e6e6")
    bars = axes.bar(numbers, longest)
    axes.set(xlabel="conjunct", ylabel="stages to acceptance")
    axes.locator_params(integer=True)

    def update_frame(step: int) -> list[Any]:
        heights = np.where(is_dead[step], longest.max(), goal_distances[step])
        for bar, height, is_rejected in zip(bars, heights, is_dead[step], strict=True):
            bar.set(height=height, color="#c0504d" if is_rejected else HIGHLIGHT_COLOUR)
        return list(bars)

    return update_frame
