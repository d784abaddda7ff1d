"""What dfarl's compiled programs take from the kind of device: XLA's options, and batch sizes."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax

# These kernels run no faster for LLVM's further passes, which add a third to the compile time.
COMMON_OPTIONS = {"xla_backend_optimization_level": 1}
GPU_OPTIONS = {
    # Whole loops become CUDA graphs, so no loop predicate is copied to the host, and kernels that
    # do not depend on each other overlap.
    "xla_gpu_enable_command_buffer": (
        "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,CONDITIONAL,WHILE"
    ),
    "xla_gpu_graph_min_graph_size": 1,
    "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
    # Generating and tuning a kernel for each small matrix product doubles the compile time.
    "xla_gpu_enable_triton_gemm": False,
    "xla_gpu_autotune_level": 0,
}
BYTES_PER_BATCH, MAX_BATCH_FACTOR = 3 * 2**30, 16


def is_gpu_backend() -> bool:
    return jax.default_backend() == "gpu"


def get_batch_factor() -> int:
    """Return how many times larger than on a CPU a batch of episodes may be: a power of two."""
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)
    factor = min(max(memory // BYTES_PER_BATCH, 1), MAX_BATCH_FACTOR) if is_gpu_backend() else 1
    return 1 << factor.bit_length() - 1


def get_compiler_options() -> dict[str, Any]:
    """Return `compiler_options` for a top-level `jax.jit`, less any that `XLA_FLAGS` sets."""
    options = COMMON_OPTIONS | (GPU_OPTIONS if is_gpu_backend() else {})
    flags = os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in options.items() if f"--{name}=" not in flags}


def jit_for_device(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` with `get_compiler_options`, which JAX refuses inside another `jit`.

    The options are read at the first call, since reading them starts the backend.
    """

    @functools.cache
    def get_jitted() -> Callable[..., Any]:
        return jax.jit(function, compiler_options=get_compiler_options(), **options)

    return functools.wraps(function)(lambda *args: get_jitted()(*args))
