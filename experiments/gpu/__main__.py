"""Time each preset on a GPU from process start, and check that it computes what the CPU does."""

import concurrent.futures
import multiprocessing
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import dfarl
from dfarl.startup import prepare_jax
from experiments.gpu import checks
from experiments.gpu.runs import RUNS, run_training
from experiments.letterworld import print_table
from experiments.precision import SHIPPED

# A child process asks, so that this one holds no GPU context during the timings.
DESCRIBE_DEVICE = "import jax; print(jax.devices('gpu')[0].device_kind, 'jax', jax.__version__)"


def time_runs(root):
    """Train each run alone, with an empty compilation cache. Returns whether all learned."""
    rows, has_learned = [], []
    for name, (flags, min_success) in RUNS.items():
        seconds = run_training(
            root / name, flags, JAX_COMPILATION_CACHE_DIR=str(root / f"{name}.cache")
        )
        last_rows = dfarl.load_run(root / name).last_rows
        success = np.mean([row["success"] or 0 for row in last_rows])
        rate = sum(row["step"] for row in last_rows) / last_rows[0]["seconds"]
        times = f"{seconds:.1f} s", f"{last_rows[0]['seconds']:.1f} s"
        rows.append([name, *times, f"{rate:,.0f}", f"{success:.3f}"])
        print(*rows[-1], sep="; ", file=sys.stderr, flush=True)
        has_learned.append(success >= min_success)
    print_table(["Run", "From process start", "Training alone", "Steps a second", "Success"], rows)
    return all(has_learned)


def run_checks(root):
    """Run every check in a process of its own. Returns whether all of them passed."""
    jobs = [
        (checks.check_repetition, root),
        (checks.check_resuming_on_cpu, root / "default", root / "on-cpu"),
        *[(checks.check_share, root / name) for name in ("default", "planner")],
        (checks.check_formulas, root / "general", "model-free"),
        (checks.check_formulas, root / "flatworld", "flatworld"),
        (checks.check_formulas, root / "zone-env-10", "zone-env"),
        *[(checks.check_shipped_policy, name) for name in SHIPPED],
        *[(checks.check_update, root / name) for name in RUNS],
    ]
    context, results = multiprocessing.get_context("spawn"), []
    with concurrent.futures.ProcessPoolExecutor(
        mp_context=context, initializer=prepare_jax
    ) as pool:
        for future in [pool.submit(*job) for job in jobs]:
            text, passed = (
                (repr(error), False) if (error := future.exception()) else future.result()
            )
            print("ok    " if passed else "FAILED", text, flush=True)
            results.append(passed)
    return all(results)


def main():
    if subprocess.run(
        [sys.executable, "-c", DESCRIBE_DEVICE], stderr=subprocess.DEVNULL
    ).returncode:
        sys.exit("JAX finds no GPU. Install the `cuda` extra on a machine that has one")
    with tempfile.TemporaryDirectory() as root:
        if not all([time_runs(Path(root)), run_checks(Path(root))]):
            sys.exit("A run did not learn, or a check failed")


if __name__ == "__main__":
    main()
