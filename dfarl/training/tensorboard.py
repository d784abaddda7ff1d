"""A copy of a run's metrics for TensorBoard."""

import contextlib
import importlib.util
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from dfarl.config.schema import RunConfig
from dfarl.errors import DfarlError
from dfarl.storage.run_directory import Row


def require_tensorboard() -> None:
    if importlib.util.find_spec("tensorboardX") is None:
        raise DfarlError("TensorBoard output needs `pip install 'dfarl[tensorboard]'`")


@contextlib.contextmanager
def open_event_log(directory: Path, config: RunConfig) -> Iterator[Callable[[list[Row]], None]]:
    """A function that logs rows. A member's earlier events are purged, so none is repeated."""
    from tensorboardX import SummaryWriter

    names, writers = [*config.vary, "seed"], dict[str, Any]()

    def log(rows: list[Row]) -> None:
        for row in rows:
            member = ",".join(f"{name}={row[name]}" for name in names)
            if member not in writers:
                writers[member] = SummaryWriter(
                    str(directory / "tensorboard" / member), purge_step=0
                )
            for name, value in row.items():
                if value is not None and name not in (*names, "step"):
                    writers[member].add_scalar(name, value, row["step"])

    try:
        yield log
    finally:
        for writer in writers.values():
            writer.close()
