"""Train the policies that ship in `dfarl/pretrained`, each from seed 0."""

import argparse
import shutil
from pathlib import Path

import dfarl
from dfarl.startup import prepare_jax
from dfarl.storage.policies import PRETRAINED_DIRECTORY
from dfarl.storage.run_directory import CONFIG, WEIGHTS

# The preset and the settings of each.
POLICIES = {
    "planner": ("planner", {}),
    "model-free": (
        "general",
        {
            "sampler": "conjunctions",
            "tasks.broad": 0.6,
            "encoder_width": 24,
            "encoder.rounds": 3,
            "width": 192,
            "depth": 3,
            "batch_tasks": 8,
            "learning_rate": 4e-3,
            "buffer_size": 400_000,
            "steps": 320_000,
            "eval_every": 160_000,
        },
    ),
    "flatworld": ("general", {"world": "flatworld"}),
    # At the preset's discount, `Policy.act` stalls between goals in 2% of episodes. This discount
    # cures that, but is not the preset's, since one seed in three then fails on some formulas.
    "zone-env": ("general", {"world": "zone-env", "discount": 0.94, "head.worst": 10.0}),
    "zone-env-nm": ("general", {"world": "zone-env-nm"}),
    "warehouse": ("general", {"world": "warehouse"}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=POLICIES, default=list(POLICIES))
    parser.add_argument("--out", type=Path, default=Path("runs/pretrained"))
    parser.add_argument("--install", action="store_true", help="replace the shipped policies")
    args = parser.parse_args()
    prepare_jax()
    for name in args.only:
        preset, settings = POLICIES[name]
        run = dfarl.train(dfarl.preset(preset, **settings), args.out / name)
        for file_name in (CONFIG, WEIGHTS) if args.install else ():
            shutil.copyfile(run.folder / file_name, PRETRAINED_DIRECTORY / name / file_name)


if __name__ == "__main__":
    main()
