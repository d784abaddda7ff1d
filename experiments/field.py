"""The field's benchmarks beside the published agents. Training never sees these formulas."""

import argparse
from pathlib import Path

import numpy as np

import dfarl
from dfarl.startup import prepare_jax
from experiments.letterworld import print_table

# Success / steps of DeepLTL after 15M steps (github.com/mathiasj33/deep-ltl).
FLATWORLD = {
    "F ((red & magenta) & F ((blue & green) & F yellow))": ["1.000 / 79.7"],
    "F (orange & (!red U magenta))": [".999 / 52.8"],
    "(!red U (green & blue & aqua)) & F (orange & F (red & magenta))": [".978 / 71.8"],
    "((!yellow & !orange) U (green & blue)) & (!green U magenta)": [".860 / 43.9"],
    "(blue -> F magenta) U (yellow | ((green & blue) & F orange))": [".996 / 37.0"],
}
# Those of DeepLTL, GenZ-LTL and StructLTL on ZoneEnv-NM after 20M steps, from
# paper/main_table_results.csv at commit 946a0fe of github.com/mathiasj33/structltl.
ZONES = {
    "F red & (!red U (green & F yellow))": [".872 / 276", ".916 / 179", ".930 / 222"],
    "F (red | green) & F yellow & F purple": [".963 / 258", ".971 / 188", ".990 / 193"],
    "!(purple | yellow) U (red & F green)": [".851 / 202", ".934 / 126", ".943 / 157"],
    "!green U ((red | purple) & (!green U yellow))": [".937 / 187", ".988 / 122", ".977 / 140"],
    "((green | red) -> (!yellow U purple)) U yellow": [".959 / 136", ".996 / 84", ".979 / 103"],
    "F (green & (!red U yellow)) & F purple": [".880 / 291", ".490 / 180", ".944 / 238"],
    "F (yellow | purple | red) & (!yellow U green)": [".886 / 180", ".653 / 112", ".943 / 126"],
    "F purple & F green & F yellow & F red": [".777 / 333", ".515 / 227", ".923 / 276"],
}
HORIZONS = {"grid": 75, "flatworld": 500, "zone-env": 1000, "zone-env-nm": 1000}
TABLES = {
    "flatworld": (["DeepLTL"], FLATWORLD),
    "zone-env-nm": (["DeepLTL", "GenZ-LTL", "StructLTL"], ZONES),
    "zone-env": ([], {formula: [] for formula in ZONES}),
}
# The best peer's accepting transitions. Those without one are the same patrols in a fixed order.
FOREVER = {
    "grid": {
        "GF (e & (!a U f))": "17.84 (DeepLTL)",
        "GF a & GF b & GF c & GF d & G (!e & !f)": "3.05 (DeepLTL)",
        "GF (a & F (b & F (c & F d))) & G (!e & !f)": "",
    },
    "flatworld": {
        "GF (blue & green) & GF (red & magenta)": "12.12 (DeepLTL)",
        "GF (blue & green & F (red & magenta))": "",
        "GF (aqua & blue) & GF red & GF yellow & G !green": "6.98 (DeepLTL)",
        "GF (aqua & blue & F (red & F yellow)) & G !green": "",
    },
    "zone-env-nm": {
        "GF red & GF green & GF yellow": "4.44 (GenZ-LTL)",
        "GF (red & F (green & F yellow))": "",
        "FG red": "646 (StructLTL)",
        "FG red & F (yellow & F green)": "465 (StructLTL)",
        "FG purple & G !yellow": "651 (StructLTL)",
        "G ((green | yellow) -> F red) & FG (green | purple)": "672 (StructLTL)",
        "F ((red | purple) & F yellow) & GF green & GF red": "4.55 (StructLTL)",
        "F (red & F (green | purple)) & G (red -> F (green & F yellow)) & G (yellow -> F red)": (
            "3.19 (StructLTL)"
        ),
        "F (purple & F (green | red)) & FG yellow": "491 (StructLTL)",
    },
}
ASSUMPTIONS = """\
dfarl's learner replays stored steps under other tasks, repeats actions, and uses the
extremes and the middle of a box of actions. In ZoneEnv it is told which lidar shows which colour,
and it observes its motion in its own frame, where the peers' robot has the world's and no heading.
After a stall its policy raises its temperature, and after a lap it takes the idle action if that
is safe. In FlatWorld it learns which symbol each action will read.
The peers count the accepting transitions of their own automata, which may fix an order among the
goals, so the patrols are also given in a fixed order. The planner plans with a learned model."""


def finite_table(world: str, run: object, episodes: int) -> None:
    peers, published = TABLES[world]
    report = dfarl.evaluate(run, task=list(published), episodes=episodes, horizon=HORIZONS[world])
    rows, cells = report["rows"], []
    for row in rows:
        ratio = [f"{row['steps_ratio']:.3f}x"] if row["steps_ratio"] else []
        ours = f"{row['success']:.3f} / {row['mean_steps']:.1f}"
        worst = min(seed["success"] for seed in report["members"] if seed["task"] == row["task"])
        cells.append([f"`{row['task']}`", *published[row["task"]], ours, f"{worst:.3f}", *ratio])
    means = np.mean([(row["success"], row["mean_steps"]) for row in rows], 0)
    extra = ["Worst seed", *["Over the optimum's steps"] * (world == "flatworld")]
    theirs = np.array([[cell.split("/") for cell in row] for row in published.values()], float)
    theirs = ["{:.3f} / {:.0f}".format(*mean) for mean in theirs.mean(0)]
    cells.append(["Mean", *theirs, "{:.3f} / {:.1f}".format(*means), *[""] * len(extra)])
    print_table([f"{world}: success / steps", *peers, "dfarl", *extra], cells)


def forever_rows(world: str, run: object, episodes: int) -> list[list[str]]:
    settings = {"episodes": episodes, "forever": True, "horizon": HORIZONS[world]}
    rows = dfarl.evaluate(run, task=list(FOREVER[world]), **settings)["rows"]
    return [
        [
            f"{world}, {Path(str(run)).name}" if world == "grid" else world,
            f"`{row['task']}`",
            FOREVER[world][row["task"]],
            f"{row['laps']:.2f}",
            f"{row['violations']:.3f}",
            f"{row['optimal_laps']:.2f}" if row["optimal_laps"] else "",
        ]
        for row in rows
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=["grid", *TABLES], default=["grid", *TABLES])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--episodes", type=int, default=500)
    parser.add_argument("--out", type=Path, default=Path("runs/field"))
    args, laps = parser.parse_args(), []
    prepare_jax()
    for world in args.only:
        runs: list[object] = ["planner", "model-free"]
        if world != "grid":
            steps = {"steps": args.steps} if args.steps else {}
            config = dfarl.preset("general", world=world, seeds=args.seeds, **steps)
            run = dfarl.train(config, args.out / world, parallel=1)
            seconds = ", ".join(f"{row['seconds']:.0f}" for row in run.last_rows)
            print(f"{world}: {config.steps:,} steps in {seconds} s, after compiling\n")
            runs = [run.folder]
        if world in TABLES:
            finite_table(world, runs[0], args.episodes)
        laps += [
            row
            for run in runs
            if world in FOREVER
            for row in forever_rows(world, run, args.episodes)
        ]
    if laps:
        print_table(["World", "Formula", "Best peer", "Laps", "Violations", "The most"], laps)
    print(ASSUMPTIONS)


if __name__ == "__main__":
    main()
