"""Measuring compiled functions, and printing Markdown tables."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax


class Timing(NamedTuple):
    compile: float  # seconds, tracing included
    median: float  # seconds a call, once compiled
    memory: int  # bytes of arguments, results and temporaries at their peak


def median_seconds(call: Callable[[], Any], budget: float = 0.5) -> float:
    """The median of at least three calls after a warm-up, each waited for."""
    jax.block_until_ready(call())
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        began = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def peak_bytes(compiled: Any) -> int:
    sizes = compiled.memory_analysis()
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return held + sizes.temp_size_in_bytes


def measure(function: Callable[..., Any], *args: Any) -> Timing:
    args, began = jax.device_put(args), time.perf_counter()
    compiled = jax.jit(function).lower(*args).compile()
    seconds = time.perf_counter() - began
    return Timing(seconds, median_seconds(lambda: compiled(*args)), peak_bytes(compiled))


def keys(count: int) -> jax.Array:
    return jax.random.split(jax.random.key(0), count)


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
