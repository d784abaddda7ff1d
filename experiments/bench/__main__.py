"""dfarl's benchmarks. They run on whichever device JAX finds."""

import argparse
import importlib
import importlib.metadata
import os
import platform
from pathlib import Path

import jax

SECTIONS = "peers", "training", "commands", "functions", "gymnasium", "growth"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    sections = parser.parse_args().only
    # The commands section starts other processes, which need some of the GPU's memory too.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    info = Path("/proc/cpuinfo")
    models = (
        [x for x in info.read_text().splitlines() if "model name" in x] if info.exists() else []
    )
    processor = models[0].split(": ")[1] if models else platform.processor()
    print(f"{processor}, {os.cpu_count()} cores; JAX device: {jax.devices()[0].device_kind}")
    versions = (f"{name} {importlib.metadata.version(name)}" for name in ("jax", "flax", "dfarl"))
    print(f"Python {platform.python_version()}, {', '.join(versions)}")
    for section in sections:
        importlib.import_module(f"experiments.bench.{section}").main()


main()
