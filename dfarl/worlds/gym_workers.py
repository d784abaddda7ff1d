"""Batches of Gymnasium environments that step in the subprocesses of an `AsyncVectorEnv`."""

import functools
import multiprocessing
import signal
import sys
import threading
from typing import Any

import cloudpickle
import gymnasium
import jax
import numpy as np

from dfarl.errors import DfarlError
from dfarl.worlds.gym_batches import GymSpec, LocalBatches, Results
from dfarl.worlds.identity import WORLD_MODULE_PREFIX


class _Shard(gymnasium.Env):
    """One worker's share of each batch.

    A vector environment steps all its members at once, and dfarl's episodes end at different
    times. So each member is a shard that holds real environments, and is driven through `call`.
    """

    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, spec: GymSpec, index: int, count: int) -> None:
        self._batches, self._index, self._count = LocalBatches(spec), index, count
        if multiprocessing.current_process().daemon:
            signal.signal(
                signal.SIGINT, signal.SIG_IGN
            )  # after Ctrl-C the parent trains on, to save

    def run_method(self, name: str, *arguments: Any) -> Any:
        """Call the method `name` on this shard's rows of each array. Return any exception."""
        own = [
            np.array_split(x, self._count)[self._index] if isinstance(x, np.ndarray) else x
            for x in arguments
        ]
        try:
            return getattr(self._batches, name)(*own)
        except Exception as error:
            return error

    def close(self) -> None:
        self._batches.close()


class WorkerBatches:
    """The `EnvironmentBatches` of `process_count` workers, which start at the first episode."""

    def __init__(self, spec: GymSpec, process_count: int) -> None:
        self._spec, self._process_count = spec, process_count
        self._workers: gymnasium.vector.AsyncVectorEnv | None = None
        self._lock = threading.RLock()  # members on several devices call from several threads
        self._open_handles: set[int] = set()

    def open(self, handle: int, seeds: np.ndarray) -> Results:
        with self._lock:
            self._workers = self._workers or self._start_workers()
            self._open_handles.add(handle)
            return _concatenate(self._call("open", handle, seeds))

    def step(self, handle: int, times: np.ndarray, actions: np.ndarray) -> Results:
        return _concatenate(self._call("step", handle, times, actions))

    def release(self, handle: int, keeps_envs: bool) -> None:
        with self._lock:
            if self._workers is not None:
                self._call("release", handle, keeps_envs)
            self._open_handles.discard(handle)

    def close(self) -> None:
        with self._lock:
            if self._workers is not None and not self._open_handles:
                self._workers.close()
                self._workers = None

    def _start_workers(self) -> gymnasium.vector.AsyncVectorEnv:
        for name in list(sys.modules):
            if name.startswith(WORLD_MODULE_PREFIX):  # a worker cannot import these by name
                cloudpickle.register_pickle_by_value(sys.modules[name])
        count = self._process_count
        shards = [functools.partial(_Shard, self._spec, index, count) for index in range(count)]
        try:
            return gymnasium.vector.AsyncVectorEnv(shards, shared_memory=False, context="spawn")
        except (EOFError, OSError) as error:
            raise DfarlError(
                "a worker process did not start; a script that uses process_count needs "
                '`if __name__ == "__main__":`'
            ) from error

    def _call(self, name: str, *arguments: Any) -> tuple[Any, ...]:
        with self._lock:
            try:
                results = self._workers.call("run_method", name, *arguments)  # type: ignore[union-attr]
            except (EOFError, OSError) as error:
                for process in self._workers.processes:  # type: ignore[union-attr]
                    process.kill()
                self._workers.closed, self._workers = True, None  # type: ignore[union-attr]
                raise DfarlError("an environment's worker process has died") from error
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results


def _concatenate(results: tuple[Results, ...]) -> Results:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)
