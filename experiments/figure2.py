"""The paper's Figure 2, and the same reach-7 task on new maps. Run it again to resume."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

import dfarl
from dfarl.files import encode_csv, write_files
from dfarl.plotting.canvas import encode_figure
from dfarl.plotting.curves import compute_mean_curve, draw_curve
from dfarl.startup import prepare_jax
from dfarl.storage.run_directory import Row

PANELS = {"reach": (0, (4, 5, 6, 7)), "reach-avoid": (2, (3, 4, 5, 6))}
STYLES = {"hindsight": "-", "none": "--"}
NEW_MAPS = {"concat": {}, "painted": {"head": "painted"}}


def experiments() -> dict[str, dict]:
    """The settings, beyond the paper preset's, of each run."""
    runs = {
        f"{panel}-{length}-{relabel}": {"length": length, "avoid": avoid, "relabel": relabel}
        for panel, (avoid, lengths) in PANELS.items()
        for length in lengths
        for relabel in STYLES
    }
    return runs | {f"new-maps-{head}": {"maps": "random", **s} for head, s in NEW_MAPS.items()}


def draw(curves: dict[str, list[Row]], out: Path) -> None:
    figure = Figure((11, 4), dpi=110, layout="constrained")
    for axes, (panel, (avoid, lengths)) in zip(figure.subplots(1, 2), PANELS.items(), strict=True):
        for colour, length in enumerate(lengths):
            for relabel, style in STYLES.items():
                label = f"length {length}" if relabel == "hindsight" else None
                rows = curves[f"{panel}-{length}-{relabel}"]
                draw_curve(axes, rows, color=f"C{colour}", linestyle=style, label=label)
        keys = [
            Line2D([], [], color="black", linestyle=style, label=label)
            for style, label in zip(STYLES.values(), ("hindsight", "no relabeling"), strict=True)
        ]
        handles = axes.get_legend_handles_labels()[0] + keys
        axes.legend(handles=handles, ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.16))
        axes.set_title(f"Reach-avoid tasks, k = {avoid}" if avoid else "Reach tasks")
    write_files({out: encode_figure(figure, out)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=2_000_000)
    parser.add_argument("--parallel", type=int, help="the most seeds to train at a time")
    parser.add_argument("--out", type=Path, default=Path("runs/figure2"))
    args = parser.parse_args()
    prepare_jax(args.parallel or args.seeds)

    curves = {}
    for name, settings in experiments().items():
        config = dfarl.preset("paper", seeds=args.seeds, steps=args.steps, **settings)
        curves[name] = dfarl.train(config, args.out / name, parallel=args.parallel).metrics
    columns = "seed", "step", "success", "optimal_success"
    table = [
        {"run": name, **{c: row[c] for c in columns}} for name in curves for row in curves[name]
    ]
    write_files({args.out / "figure2.csv": encode_csv(table)})
    draw(curves, args.out / "figure2.png")

    print("| Run | Success | Standard error | Optimum | Share |\n|---|---|---|---|---|")
    for name, rows in curves.items():
        _, success, error = compute_mean_curve(rows, "success")[:, -1]
        best = compute_mean_curve(rows, "optimal_success")[1, -1]
        print(f"| {name} | {success:.2f} | {error:.2f} | {best:.2f} | {success / best:.2f} |")


if __name__ == "__main__":
    main()
