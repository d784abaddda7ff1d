"""What each part of the learner gives in the field's worlds, on the formulas used for tuning."""

import argparse
from pathlib import Path

import numpy as np

import dfarl
from dfarl.startup import prepare_jax
from experiments.letterworld import print_table

FORMULAS = {
    "flatworld": [
        "F ((blue & aqua) & F (orange & F (green & blue)))",
        "F (yellow & (!blue U (red & magenta)))",
        "(!blue U (green & aqua | orange)) & F (magenta & F yellow)",
        "(!(green | red) U (blue & aqua)) & (!aqua U orange)",
        "!(blue | red) U (magenta & (!blue U green))",
        "(red -> F yellow) U (orange | (aqua & F magenta))",
        "!magenta U (red & F (blue & green & aqua))",
        "!blue U (green & F yellow)",
        "!magenta U (red & F orange)",
        "F (yellow & (!orange U (red & magenta)))",
        "F (magenta & !red & (!(red | orange) U yellow))",
        "!green U (aqua & F (red & magenta))",
        "!(aqua | green) U (blue & F orange)",
        "F (orange & (!blue U aqua))",
        "(!blue U yellow) & (!yellow U orange)",
        "F (yellow & (!(blue | red) U green))",
        "F (orange & (!magenta U (blue & green)))",
        "!aqua U (blue & green & F magenta)",
        "F (aqua & F (blue & !aqua & !green & (!(green | aqua) U magenta)))",
        "F (green & !blue & (!blue U orange))",
    ],
    "zone-env-nm": [
        "F yellow & (!yellow U (red & F green))",
        "F (yellow | green) & F red & F purple",
        "!(red | green) U (yellow & F purple)",
        "!yellow U ((green | purple) & (!yellow U red))",
        "((yellow | purple) -> (!red U green)) U red",
        "F (purple & (!yellow U red)) & F green",
        "F (red | purple) & (!red U green)",
        "F red & F green & F (yellow & F purple)",
    ],
}
VARIANTS = {
    "preset": {},
    "grounded-head": {"head": "grounded"},
    "log-scale": {"head": "grounded", "head.scale": "log"},
    "no-names": {"head": "grounded", "encoder": "symmetric"},
    "no-gap": {"gap": 0.0},
    "no-arrivals": {"relabeler.arrivals": 1.0},
}


def score(policy: dfarl.Policy, formulas: list[str]) -> str:
    rows = dfarl.evaluate(policy, task=formulas, episodes=256, horizon=500, seed=100)["rows"]
    means = np.mean([(row["success"], row["mean_steps"] or 0) for row in rows], 0)
    return "{:.3f} / {:.1f}".format(*means)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=FORMULAS, default=list(FORMULAS))
    parser.add_argument("--steps", type=int, default=600_000)
    parser.add_argument("--out", type=Path, default=Path("runs/field-ablation"))
    args = parser.parse_args()
    prepare_jax()
    shared = {"steps": args.steps, "exploration_steps": args.steps // 3, "seed": 100}
    shared |= {"eval_every": args.steps}
    for world in args.only:
        rows, seen = [], []
        for name, changes in VARIANTS.items():
            config = dfarl.preset("general", world=world, **shared, **changes)
            if config not in seen:
                seen.append(config)
                policy = dfarl.load_policy(dfarl.train(config, args.out / world / name).folder)
                rows.append([name, score(policy, FORMULAS[world])])
            if name == "preset":
                rows.append(["no-patience", score(policy.replace(patience=0), FORMULAS[world])])
        print_table([world, "Success / steps"], rows)


if __name__ == "__main__":
    main()
