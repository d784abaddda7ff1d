"""Whether long chains are learned, and stay learned to the end of the run."""

import argparse
from pathlib import Path

import dfarl
from dfarl.startup import prepare_jax

RUNS = {
    "default-10": {"length": 10},
    "default-15": {"length": 15, "horizon": 60},
    "default-20-avoid-2": {"length": 20, "avoid": 2},
    "general-20-avoid-2": {"name": "general", "length": 20, "avoid": 2, "steps": 64_000},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--out", type=Path, default=Path("runs/chains"))
    args = parser.parse_args()
    prepare_jax()
    print("| Run | Horizon | Best share on the curve | Last | On 2,000 new episodes |")
    print("|---" * 5 + "|")
    for name in args.only:
        run = dfarl.train(dfarl.preset(**RUNS[name]), args.out / name, progress=False)
        shares, fresh = (
            [row["share"] for row in run.metrics],
            dfarl.evaluate(run.folder, episodes=2000),
        )
        cells = f"{max(shares):.3f} | {shares[-1]:.3f} | {fresh['share']:.3f}"
        print(f"| {name} | {run.config.horizon} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
