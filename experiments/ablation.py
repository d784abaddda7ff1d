"""Encoder x relabeler, on reach-avoid tasks and new maps, at an equal number of steps."""

import argparse
from pathlib import Path

import dfarl
from dfarl.plotting.curves import compute_mean_curve
from dfarl.startup import prepare_jax

RELABELERS = "none", "hindsight", "inverse", "counterfactual"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--steps", type=int, default=300_000)
    parser.add_argument("--out", type=Path, default=Path("runs/ablation"))
    args = parser.parse_args()
    prepare_jax(args.seeds)

    # Everything but the two parts is equal, the number of updates included.
    shared = {"length": 4, "avoid": 1, "seeds": args.seeds, "steps": args.steps}
    shared |= {"replay_ratio": 4.0, "exploration_steps": args.steps // 2, "eval_every": 96_000}
    shared |= {"envs": 64, "batch_tasks": 30, "batch_steps": 8, "encoder_width": 32}
    shared |= {"learning_rate": 2e-3, "target_rate": 0.2, "final_exploration": 0.1}
    lines = ["| Share, first evaluation / end | " + " | ".join(RELABELERS) + " |", "|---" * 5 + "|"]
    for encoder in ("rgcn", "symmetric"):
        shares = []
        for relabel in RELABELERS:
            config = dfarl.preset(encoder=encoder, relabel=relabel, **shared)
            run = dfarl.train(config, args.out / f"{encoder}-{relabel}")
            early = compute_mean_curve(run.metrics, "share")[1, 1]
            shares.append(f"{early:.2f} / {dfarl.evaluate(run.folder)['share']:.2f}")
        lines.append(f"| {encoder} | {' | '.join(shares)} |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
