"""Warehouse, Point Zones, Spheres and Conveyor, beside the published agents.

Training never sees these formulas.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np

import dfarl
from dfarl.startup import prepare_jax
from experiments.letterworld import print_table


def deliver(item: str, region: str) -> str:
    return f"({item} & {region} & ({region} U (!{item} & {region})))"


def make_chain(names: list[str]) -> str:
    return " & ".join(f"F ({name}" for name in names) + ")" * len(names)


def make_conveyor_tasks(length: int) -> dict[str, str]:
    shared = [f"p{number}" for number in range(1, length)]
    return {make_chain([*shared, f"p{last}"]): "" for last in (length, length + 1)}


VASE_TO_A, VASE_TO_B, VASE_TO_DOOR = (deliver("vase", r) for r in ("region_a", "region_b", "door"))
CRATE_TO_A, CRATE_TO_B = deliver("crate", "region_a"), deliver("crate", "region_b")
# StructLTL's success / steps, and the best peer's accepting transitions, from
# paper/main_table_results.csv at commit 946a0fe of github.com/mathiasj33/structltl.
WAREHOUSE = {
    "F (region_a & F (crate & F region_b))": ".986 / 202",
    "!(region_a | door) U (vase & region_b)": ".948 / 144",
    "!door U (region_a & (!vase U region_b))": ".994 / 173",
    "!(vase | crate) U (region_a & F (door & F region_b))": ".797 / 371",
    f"F {VASE_TO_A}": ".995 / 127",
    "F (vase & crate & region_b & (region_b U (!vase & !crate & region_b)))": ".970 / 193",
    f"(crate -> (crate U region_b)) U {CRATE_TO_B}": ".954 / 140",
    f"(vase -> (vase U door)) U (F {CRATE_TO_B} & F {VASE_TO_DOOR})": ".840 / 329",
    f"(crate -> (!(region_a | region_b) U door)) U {VASE_TO_DOOR}": ".956 / 151",
    f"F {CRATE_TO_A} & F {VASE_TO_DOOR}": ".881 / 300",
}
WAREHOUSE_FOREVER = {
    "GF region_a & GF region_b & GF door": "2.78",
    "GF (vase & F !vase) & GF (crate & F !crate) & G !region_a": "15.9",
    f"F {VASE_TO_A} & GF door & GF region_b": "3.19",
    f"GF {VASE_TO_A} & GF {CRATE_TO_B}": "3.93",
    "FG region_a": "881",
    f"F {VASE_TO_B} & FG region_b": "657",
    "FG (crate & region_a)": "683",
    "FG (vase & region_b) & G !region_a & G !crate": "351",
    "G ((door | region_b) -> F region_a) & FG (vase | crate)": "784",
    "FG crate & G (vase -> F (door & !crate))": "858",
}
# DeepLTL's, from results/PointLtl2-v0.csv of github.com/mathiasj33/deep-ltl.
POINT_ZONES = {
    "F (green & (!blue U yellow)) & F magenta": ".922 / 303",
    "F blue & (!blue U (green & F yellow))": ".912 / 300",
    "F (blue | green) & F yellow & F magenta": ".962 / 260",
    "!(magenta | yellow) U (blue & F green)": ".901 / 203",
    "!green U ((blue | magenta) & (!green U yellow))": ".912 / 187",
    "((green | blue) -> (!yellow U magenta)) U yellow": ".978 / 106",
}
SPHERES = dict.fromkeys(
    [
        "F (c0 & F (c1 & F c4)) & F (c5 & F (c7 & F c6))",
        "(!c7 U c6) & F (c7 & F c0)",
        "!(c1 | c3) U ((c0 | c2) & (!(c4 | c7) U (c6 | c5)))",
        "G !(c0 | c7) & F ((c1 | c4) & F (c3 & F (c6 & F c5)))",
        make_chain([f"c{index}" for index in range(8)]),
    ],
    "",
)


class Benchmark(NamedTuple):
    world: str
    settings: dict
    published: dict[str, str]


BENCHMARKS = {
    "warehouse": Benchmark("warehouse", {}, WAREHOUSE),
    "point-zones": Benchmark("point-zones", {}, POINT_ZONES),
    "spheres-8": Benchmark("spheres", {}, SPHERES),
    "spheres-16": Benchmark("spheres", {"world.color_count": 16}, SPHERES),
    "conveyor-8": Benchmark("conveyor", {"steps": 48_000}, make_conveyor_tasks(8)),
    "conveyor-32": Benchmark("conveyor", {"world.length": 32}, make_conveyor_tasks(32)),
}


def score_runs(
    runs: list[Path], world: str, tasks: list[str], keys: tuple, **options
) -> np.ndarray:
    """Return [runs, tasks, keys], with NaN for the steps of a task that never succeeds."""
    reports = [dfarl.evaluate(run, task=tasks, world=world, **options) for run in runs]
    return np.array([[[row[k] for k in keys] for row in r["rows"]] for r in reports], float)


def print_finite_table(name: str, published: dict[str, str], scores: np.ndarray) -> None:
    scores = np.concatenate([scores, scores.mean(1, keepdims=True)], 1)
    labels = [*((f"`{task}`", peer) for task, peer in published.items()), ("Mean", "")]
    rows = [
        [*label, "{:.3f} / {:.1f}".format(*seeds.mean(0)), f"{seeds[:, 0].min():.3f}"]
        for label, seeds in zip(labels, scores.swapaxes(0, 1), strict=True)
    ]
    print_table([f"{name}: success / steps", "Published", "dfarl", "Worst seed"], rows)


def print_forever_table(scores: np.ndarray) -> None:
    rows = [
        [f"`{task}`", peer, f"{laps:.2f}", f"{violations:.3f}"]
        for (task, peer), (laps, violations) in zip(
            WAREHOUSE_FOREVER.items(), scores.mean(0), strict=True
        )
    ]
    print_table(["Never-ending", "Best peer", "Laps", "Violations"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--flat", action="store_true", help="use experiments/worlds/flattened.py")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--episodes", type=int, default=500)
    parser.add_argument("--out", type=Path, default=Path("runs/hard-worlds"))
    parser.add_argument("--no-training", action="store_true", help="score the runs in --out")
    args = parser.parse_args()
    prepare_jax()
    for name in args.only:
        world, settings, published = BENCHMARKS[name]
        if args.flat:
            world = f"experiments.worlds.flattened:make_{world.replace('-', '_')}"
        runs = [args.out / f"{'flat-' * args.flat}{name}-{seed}" for seed in range(args.seeds)]
        for seed, run in () if args.no_training else enumerate(runs):
            dfarl.train(dfarl.preset("general", world=world, seed=seed, **settings), run)
        options = {"runs": runs, "world": world if args.flat else None, "episodes": args.episodes}
        scores = score_runs(tasks=list(published), keys=("success", "mean_steps"), **options)
        print_finite_table(name, published, scores)
        if name == "warehouse":
            options |= {"keys": ("laps", "violations"), "forever": True}
            print_forever_table(score_runs(tasks=list(WAREHOUSE_FOREVER), **options))


if __name__ == "__main__":
    main()
