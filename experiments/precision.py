"""Train and score on a CPU with a GPU's matrix precision, beside the exact scores."""

import argparse
import contextlib
import sys
from pathlib import Path

import numpy as np

import dfarl
from dfarl.startup import prepare_jax
from dfarl.training.programs import clear_program_cache
from experiments import field, letterworld
from experiments.rounding import emulate_tf32

MIN_SHARE, MAX_SUCCESS_CHANGE = 0.93, 0.01
LETTERWORLD = {"task": list(letterworld.PUBLISHED), "horizon": 75}
SHIPPED = {
    "planner": LETTERWORLD,
    "model-free": LETTERWORLD,
    "flatworld": {"task": list(field.FLATWORLD), "horizon": 500},
    "zone-env": {"task": list(field.ZONES), "horizon": 1000},
    "zone-env-nm": {"task": list(field.ZONES), "horizon": 1000},
}


def score_formulas(run, settings):
    """Return the mean success and steps over the formulas."""
    rows = dfarl.evaluate(run, episodes=500, **settings)["rows"]
    return np.mean([(row["success"], row["mean_steps"]) for row in rows], 0)


def train_run(preset, directory, **settings):
    clear_program_cache()  # a cached program has the precision that it was compiled with
    return dfarl.train(dfarl.preset(preset, **settings), directory, progress=False).folder


def check_training(output_directory):
    rows, shares = [], []
    with emulate_tf32():
        for preset in ("default", "planner"):
            run = train_run(preset, output_directory / preset, seeds=3)
            own = [member["share"] for member in dfarl.evaluate(run, episodes=4000)["members"]]
            rows.append([preset, ", ".join(f"{share:.3f}" for share in own)])
            shares += own
    letterworld.print_table(["Trained with rounding", "Share of seeds 0 to 2"], rows)
    return len(shares) == 6 and min(shares) >= MIN_SHARE


def check_scores(output_directory):
    scores = {name: [] for name in ["general", *SHIPPED]}
    for label, precision in [("exact", contextlib.nullcontext), ("rounded", emulate_tf32)]:
        with precision():
            general = train_run("general", output_directory / f"general-{label}")
            scores["general"].append(score_formulas(general, LETTERWORLD))
            for name, settings in SHIPPED.items():
                scores[name].append(score_formulas(name, settings))
    rows = [[name, *("{:.3f} / {:.1f}".format(*x) for x in pair)] for name, pair in scores.items()]
    letterworld.print_table(["Success / steps", "Exact", "Rounded"], rows)
    return all(
        abs(exact[0] - rounded[0]) <= MAX_SUCCESS_CHANGE for exact, rounded in scores.values()
    )


def main():
    checks = {"training": check_training, "scores": check_scores}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=checks, default=list(checks))
    parser.add_argument("--out", type=Path, default=Path("runs/precision"))
    args = parser.parse_args()
    prepare_jax()
    if failed := [name for name in args.only if not checks[name](args.out)]:
        sys.exit(f"Failed with rounded operands: {', '.join(failed)}")


if __name__ == "__main__":
    main()
