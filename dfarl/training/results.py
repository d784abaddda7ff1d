"""The files of a run that users read. They follow from its checkpoints."""

from collections.abc import Sequence
from pathlib import Path

from dfarl.config.schema import RunConfig
from dfarl.errors import DfarlError
from dfarl.files import encode_csv, write_files
from dfarl.plotting.canvas import encode_figure
from dfarl.plotting.curves import plot_curves
from dfarl.storage import archive, checkpoints
from dfarl.storage.checkpoints import Progress
from dfarl.storage.run_directory import CURVES, METRICS, WEIGHTS, Run, collect_curves


def encode_results(
    directory: Path, config: RunConfig, slices: dict[int, Progress]
) -> dict[Path, bytes]:
    """Return the results of the slices that have begun to train."""
    if not (started := {first: part for first, part in slices.items() if part.step}):
        return {}
    rows = checkpoints.merge_rows(started)
    return {
        directory / WEIGHTS: archive.to_bytes(checkpoints.merge_weights(started)),
        directory / METRICS: encode_csv(rows),
        directory / CURVES: encode_curves([Run(directory, config, rows)]),
    }


def encode_curves(runs: Sequence[Run]) -> bytes:
    return encode_figure(plot_curves(*collect_curves(runs)), Path(CURVES))


def restore_results(directory: Path, config: RunConfig, slices: dict[int, Progress]) -> None:
    """Write again any result that is missing, and refuse weights that training would destroy."""
    covered = sum(part.size for part in slices.values())
    if (directory / WEIGHTS).exists() and len(
        archive.read(directory / WEIGHTS).get("diverged", ())
    ) > covered:
        raise DfarlError(
            f"{directory} has weights but no "
            f"{checkpoints.get_checkpoint_path(directory, covered).name}, so training would "
            "overwrite them; choose a new directory"
        )
    if not all((directory / name).exists() for name in (WEIGHTS, METRICS, CURVES)):
        write_files(
            {
                p: data
                for p, data in encode_results(directory, config, slices).items()
                if not p.exists()
            }
        )
