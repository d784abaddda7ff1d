"""Process-wide JAX settings. Programs apply these; importing dfarl never does."""

import os

import jax
import platformdirs

from dfarl.errors import DfarlError


def prepare_jax(members: int = 1) -> None:
    """Keep compiled programs on disk, and give the CPU a device for each member, up to its cores.

    Call it before the first JAX computation. Whatever the user has configured is left alone.
    """
    # Otherwise each process claims 75% of a GPU's memory, and a second one cannot start.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = platformdirs.user_cache_path("dfarl") / "jax"
        jax.config.update("jax_compilation_cache_dir", str(cache))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # The networks are too small for XLA to keep several cores busy with one member.
    affinity = getattr(os, "sched_getaffinity", None)
    devices = min(members, len(affinity(0)) if affinity else os.cpu_count() or 1)
    chosen = "device_count" in os.environ.get("XLA_FLAGS", "")
    if devices > 1 and not chosen and jax.config.values["jax_num_cpu_devices"] < 0:
        jax.config.update("jax_num_cpu_devices", devices)


def join_processes() -> None:
    """Start `jax.distributed`. JAX detects Slurm; other launches set the DFARL_ variables."""
    # JAX's own handler would swallow the SIGTERM on which training saves.
    jax.config.update("jax_enable_preemption_service", False)
    address = os.environ.get("DFARL_COORDINATOR")
    try:
        if address is None:
            jax.distributed.initialize()
        else:
            count, rank = int(os.environ["DFARL_PROCESSES"]), int(os.environ["DFARL_PROCESS_ID"])
            jax.distributed.initialize(address, count, rank, coordinator_bind_address=address)
    except (KeyError, ValueError):  # fmt: skip
        raise DfarlError(
            "--distributed needs a Slurm job, or DFARL_COORDINATOR=host:port, DFARL_PROCESSES=N "
            "and DFARL_PROCESS_ID from 0 to N - 1"
        ) from None
