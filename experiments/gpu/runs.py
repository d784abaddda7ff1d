"""The runs that `make gpu` trains, each by the command line in a new process."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class RunSpec(NamedTuple):
    """Flags of `dfarl train`, and the least mean success at the end of its learning curve."""

    flags: str
    min_success: float


RUNS = {
    "default": RunSpec("", 0.8),
    "paper-5": RunSpec("--preset paper --seeds 5", 0.5),
    "zone-env-10": RunSpec("--preset general --world zone-env --seeds 10", 0.8),
    "general": RunSpec("--preset general", 0.9),
    "planner": RunSpec("--preset planner", 0.8),
    "flatworld": RunSpec("--preset general --world flatworld", 0.8),
}


def run_training(directory, flags, **environment):
    """Run `dfarl train` with these further environment variables. Returns the elapsed seconds."""
    command = [sys.executable, "-m", "dfarl", "train", "--out", directory, *flags.split()]
    start_time = time.perf_counter()
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"dfarl train {flags} failed:\n{result.stderr[-2000:]}")
    return time.perf_counter() - start_time
