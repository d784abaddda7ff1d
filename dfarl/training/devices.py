"""Sharding the members of a run over every device of every process."""

import math
import socket
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from dfarl.trees import index_tree, unwrap_keys

BY_MEMBER = PartitionSpec("member")


class MemberSharding:
    """Places `count` members on devices, padded with repeats of the last to divide evenly."""

    def __init__(self, count: int) -> None:
        devices = jax.devices()
        self.per_device = math.ceil(count / len(devices))
        if jax.process_count() == 1:
            devices = devices[: math.ceil(count / self.per_device)]
        self.count, self.padded = count, self.per_device * len(devices)
        self.mesh = Mesh(np.array(devices), ("member",))
        self.sharding = NamedSharding(self.mesh, BY_MEMBER)

    def jit(self, function: Callable[..., Any], shared: int = 0, **options: Any) -> Any:
        """Map `function` over the members in its first argument; `shared` more follow that."""

        def apply_unbatched(member: Any, *rest: Any) -> Any:
            # XLA's CPU kernels are slower with a batch axis of length one than with none.
            result = function(index_tree(member, 0), *rest)
            return index_tree(result, None)

        mapped = jax.shard_map(
            apply_unbatched if self.per_device == 1 else jax.vmap(function, (0, *[None] * shared)),
            mesh=self.mesh,
            in_specs=(BY_MEMBER, *[PartitionSpec()] * shared),
            out_specs=BY_MEMBER,
            check_vma=False,
        )
        return jax.jit(mapped, out_shardings=self.sharding, **options)

    def abstract(self, example: Any) -> Any:
        """Return the shapes of every member's copy of `example`."""
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(
                (self.padded, *x.shape), x.dtype, sharding=self.sharding
            ),
            example,
        )

    def scatter(self, tree: Any) -> Any:
        """Copy host arrays [count, ...] to the devices."""

        def put_on_devices(leaf: np.ndarray) -> jax.Array:
            leaf = leaf[np.minimum(np.arange(self.padded), self.count - 1)]
            return jax.make_array_from_callback(leaf.shape, self.sharding, leaf.__getitem__)

        return jax.tree.map(put_on_devices, tree)

    def gather(self, tree: Any) -> Any:
        """Copy device arrays to every host: [count, ...], with random keys as raw data."""
        tree = unwrap_keys(tree)
        if jax.process_count() > 1:
            tree = multihost_utils.process_allgather(tree, tiled=True)
        return jax.tree.map(lambda leaf: np.array(leaf)[: self.count], tree)


def is_writer() -> bool:
    return jax.process_index() == 0


def reduce_max_over_processes(value: int) -> int:
    """Return the largest of every process's `value`, so that all of them take the same decision."""
    if jax.process_count() == 1:
        return value
    return int(multihost_utils.process_allgather(np.int32(value)).max())


def get_memory_per_device() -> int:
    """Return the bytes that a program may use, leaving the host room to copy a checkpoint."""
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return int(0.8 * limit)
    return get_usable_memory() // 3 // jax.local_device_count() // _count_local_processes()


def get_usable_memory(root: Path = Path("/")) -> int:
    """Return the bytes that other programs have left, or fewer if a control group sets a limit."""
    limits = [psutil.virtual_memory().available + psutil.Process().memory_info().rss]
    groups, mount = root / "proc/self/cgroup", root / "sys/fs/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, name = line.split(":", 2)
        top, file = (
            (mount / "memory", "memory.limit_in_bytes") if controllers else (mount, "memory.max")
        )
        group = Path(name.lstrip("/"))
        for path in (top / level / file for level in (group, *group.parents)):
            if path.is_file() and (limit := path.read_text().strip()).isdecimal():
                limits.append(int(limit))
    return min(limits)


def _count_local_processes() -> int:
    if jax.process_count() == 1:
        return 1
    host = np.int32(zlib.crc32(socket.gethostname().encode()) >> 1)
    return int((multihost_utils.process_allgather(host) == host).sum())


def get_required_memory(compiled: Any) -> int:
    """Return the bytes that a compiled program takes on each device."""
    sizes = compiled.memory_analysis()
    return sizes.argument_size_in_bytes + sizes.temp_size_in_bytes
