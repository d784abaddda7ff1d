"""Each command's wall-clock time and peak memory, from process start."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import dfarl
from dfarl.automata import to_json
from experiments.bench.functions import PATROLS
from experiments.bench.timing import duration, header, keys, row

SMALL = "!a U (b & F c)"
LARGE = " & ".join(f"F {letter}" for letter in "abcdefghij")
CRAFT = "G !water & F (wood & F (toolshed & F gem)) & F (iron & F (grass & F factory))"
ZONES = "!purple U (yellow & F red)", "--world", "zone-env"
FLAT = "!blue U (aqua | orange) & F yellow & F magenta", "--world", "flatworld"
CRAFTING = Path(__file__).parent.parent / "maps" / "crafting.txt"
# A child's peak memory starts at its parent's, so a small process stands in between.
LAUNCHER = """
import os, resource, sys
status = os.spawnv(os.P_WAIT, sys.argv[1], sys.argv[1:])
print("", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(status)
"""


def run(folder, *arguments):
    """Seconds, peak resident megabytes, programs compiled, and seconds to a share of 0.85."""
    cache = folder / "cache"
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    known, began, good, log = len(list(cache.glob("*"))), time.perf_counter(), None, ""
    process = subprocess.Popen(
        [sys.executable, "-c", LAUNCHER, sys.executable, "-m", "dfarl", *arguments],
        stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=environment, cwd=folder,
    )  # fmt: skip
    while output := os.read(process.stderr.fileno(), 65536).decode(errors="replace"):
        log += output
        if not good and any(float(x) >= 0.85 for x in re.findall(r"share (\d\.\d+)", output)):
            good = time.perf_counter() - began
    if process.wait():
        raise RuntimeError(f"dfarl {' '.join(arguments)} failed: {log[-500:]}")
    compiled = len(list(cache.glob("*"))) - known
    return time.perf_counter() - began, int(log.split()[-1]) // 1024, compiled, good


def write_cases(path, count):
    """Of each ten cases, eight are chains of 3 to 14 states and two are formulas of 4 to 256."""
    world, rng = dfarl.GridWorld(), np.random.default_rng(0)
    starts = jax.device_get(jax.jit(jax.vmap(world.reset))(keys(count)))
    chains = jax.device_get(jax.jit(jax.vmap(dfarl.ReachAvoid((1, 12), 1)))(keys(count)))
    pool = [rng.choice(world.alphabet, 2 + n % 7, replace=False) for n in range(140)]
    with open(path, "w") as file:
        for n in range(count):
            start, chain = jax.tree.map(lambda leaf, n=n: leaf[n], (starts, chains))
            formula = " & ".join(f"F {letter}" for letter in pool[n // 5 % len(pool)])
            task = to_json(chain) if n % 5 else formula
            file.write(json.dumps(world.write_start(start) | {"task": task}) + "\n")


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        header("Training", "To a share of 0.85", "To the end", "Compilations", "Peak memory")
        trainings = {
            "`train`, cold cache": ["--out", "run"],
            "`train`, another seed, steps and learning rate": [
                *["--out", "other", "--seed", "1", "--steps", "200000", "--learning-rate", "1.5e-3"]
            ],
        }
        for label, arguments in trainings.items():
            seconds, memory, compiled, good = run(folder, "train", *arguments)
            row(
                label,
                duration(good) if good else "never",
                duration(seconds),
                compiled,
                f"{memory} MB",
            )

        write_cases(folder / "cases.jsonl", 10_000)
        commands = {
            "`--help`": ["--help"],
            "`show`, 4 states": ["show", SMALL],
            "`show`, 1,024 states": ["show", LARGE],
            "`show --out` a picture": ["show", SMALL, "--out", "dfa.png"],
            "`solve`, 4 states": ["solve", SMALL],
            "`solve`, 1,024 states": ["solve", LARGE],
            "`solve --out` a GIF": ["solve", SMALL, "--out", "episode.gif"],
            "`solve`, 41x41 map, 16 states": ["solve", CRAFT, "--map", str(CRAFTING)],
            "`solve --forever`": ["solve", "GF a & GF b & G !c", "--forever"],
            "`solve`, ZoneEnv, `--out` a GIF": ["solve", *ZONES, "--out", "robot.gif"],
            "`eval`, 1,000 episodes": ["eval"],
            "`eval`, 1,000 in ZoneEnv": ["eval", "--task", *ZONES],
            "`eval`, 1,000 in FlatWorld, with the optimum": ["eval", "--task", *FLAT],
            "`eval --forever`, five patrols, 1,000 episodes": [
                "eval",
                "--task",
                PATROLS,
                "--forever",
            ],
            "`eval`, two runs, as CSV": ["eval", "run", "other", "--out", "table.csv"],
            "`eval`, 10,000 mixed cases": ["eval", "--cases", "cases.jsonl"],
            "`plot`": ["plot", "run", "other"],
        }
        header("Command", "First time", "Compilations", "Warm cache", "Peak memory")
        for label, arguments in commands.items():
            seconds, memory, compiled, _ = run(folder, *arguments)
            warm = [run(folder, *arguments)[0] for _ in range(1 if seconds > 10 else 3)]
            row(
                label,
                duration(seconds),
                compiled,
                duration(statistics.median(warm)),
                f"{memory} MB",
            )
