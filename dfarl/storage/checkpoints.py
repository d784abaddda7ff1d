"""Checkpoints: the whole state of a slice of members, from which a run's other files follow."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dfarl.config.schema import RunConfig
from dfarl.errors import DfarlError, prefix_errors
from dfarl.storage import archive
from dfarl.storage.migrations import ZERO_FILLED_PREFIXES
from dfarl.storage.run_directory import Row


class Progress(NamedTuple):
    """How far a slice of members has come.

    Attributes:
        weights: each member's last finite "params/...", its "home/...", and "diverged".
    """

    step: int
    rows: list[Row]
    weights: archive.Arrays

    @property
    def size(self) -> int:
        return len(self.weights["diverged"])

    def is_finished(self, config: RunConfig) -> bool:
        return self.step >= config.parts.run.steps or bool(self.weights["diverged"].all())


def get_checkpoint_path(directory: Path, first: int) -> Path:
    """Return the checkpoint of the slice that begins with member `first`."""
    return directory / f"checkpoint-{first}.npz"


def read_progress(directory: Path) -> dict[int, Progress]:
    """Return the progress of each stored slice, by its first member."""
    slices: dict[int, Progress] = {}
    first = 0
    while (path := get_checkpoint_path(directory, first)).exists():
        arrays = archive.read(path, ("step", "rows", "weights/"))
        if not {"step", "rows", "weights/diverged"} <= arrays.keys():
            raise DfarlError(f"{path} is corrupt: it is not a whole dfarl checkpoint")
        step, rows = int(arrays.pop("step")), json.loads(arrays.pop("rows").tobytes())
        slices[first] = Progress(
            step, rows, {k.removeprefix("weights/"): arrays[k] for k in arrays}
        )
        first += slices[first].size
    return slices


def read_state(directory: Path, first: int, example: Any) -> Any:
    path = get_checkpoint_path(directory, first)
    arrays = archive.read(path, ("state/",))
    with prefix_errors(path):
        return archive.unflatten(arrays, {"state": example}, ZERO_FILLED_PREFIXES)["state"]


def encode_checkpoint(progress: Progress, state: Any) -> bytes:
    rows = np.frombuffer(json.dumps(progress.rows).encode(), np.uint8)
    tree = {"step": progress.step, "rows": rows, "weights": progress.weights, "state": state}
    return archive.to_bytes(tree)


def merge_weights(slices: dict[int, Progress]) -> dict[str, np.ndarray]:
    parts = [slices[first].weights for first in sorted(slices)]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def merge_rows(slices: dict[int, Progress]) -> list[Row]:
    return [row for first in sorted(slices) for row in slices[first].rows]
