"""The settings and metrics in a run directory. Imports no JAX, and none of a user's code."""

import csv
import io
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dfarl.config.flags import KINDS, PARTS, TRACED
from dfarl.config.public import Config
from dfarl.config.schema import Parts, RunConfig, freeze_lists
from dfarl.errors import DfarlError, prefix_errors
from dfarl.files import File, parse_json, read_text
from dfarl.storage.migrations import FORMAT, migrate_config

CONFIG, METRICS, WEIGHTS, CURVES = "config.json", "metrics.csv", "weights.npz", "curves.png"
MAX_CONFIG_BYTES = 2**30

type Row = dict[str, Any]


class Run(NamedTuple):
    """A run directory, its settings, and a row of metrics for each member and evaluation."""

    folder: Path
    config: RunConfig
    metrics: list[Row]

    @property
    def last_rows(self) -> list[Row]:
        """The latest row of each member that has one."""
        names = [*self.config.vary, "seed"]
        return list({tuple(row[name] for name in names): row for row in self.metrics}.values())

    @property
    def start_description(self) -> str:
        """Where its metrics were measured."""
        if self.config.options.get("learner.fixed_start") or self.config.world == "map":
            return "the training map"
        return "new maps" if self.config.world in KINDS["world"] else "the world's own starts"

    def group_by_setting(self, rows: list[Row]) -> dict[str, list[Row]]:
        """`rows`, grouped under labels such as `discount=0.9`."""
        groups: dict[str, list[Row]] = {}
        for row in rows:
            label = ", ".join(f"{name}={row[name]:g}" for name in self.config.vary)
            groups.setdefault(label, []).append(row)
        return groups


def load_run(folder: File) -> Run:
    folder = Path(folder)
    config = read_config(folder)
    if not (folder / METRICS).exists():
        return Run(folder, config, [])
    text = read_text(folder / METRICS, 2**30).lstrip()
    # A spreadsheet that separates cells with semicolons or tabs may write decimal commas.
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    text = text if delimiter == "," else text.replace(",", ".")
    reader = csv.DictReader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    needed = {"seed", "step", "success", "optimal_success", *config.vary}
    try:
        rows = [
            {name.strip().lower(): _parse_number(row[name]) for name in row if name.strip()}
            for row in reader
            if any(row.values())
        ]
    except (ValueError, AttributeError, csv.Error):  # fmt: skip
        raise DfarlError(
            f"{folder / METRICS}, line {reader.line_num}: not a row of numbers"
        ) from None
    if rows and (missing := needed - rows[0].keys()):
        raise DfarlError(f"{folder / METRICS} lacks the columns {', '.join(sorted(missing))}")
    return Run(folder, config, rows)


def list_run_directories(directory: File) -> list[Path]:
    """Return the run at `directory`, or the runs of the sweep there."""
    inside = (
        [] if (Path(directory) / CONFIG).exists() else sorted(Path(directory).glob(f"*/{CONFIG}"))
    )
    return [path.parent for path in inside] or [Path(directory)]


def collect_curves(runs: Sequence[Run]) -> tuple[dict[str, list[Row]], str]:
    """Return the rows of each run and setting under a label, and where they were evaluated."""
    repeated, curves = len({run.folder.name for run in runs}) < len(runs), dict[str, list[Row]]()
    for run in runs:
        if not run.metrics:
            raise DfarlError(f"{run.folder} has no metrics yet")
        name = str(run.folder) if repeated else run.folder.resolve().name
        curves |= {
            f"{name} {k}".strip(): rows for k, rows in run.group_by_setting(run.metrics).items()
        }
    return curves, " or ".join(sorted({run.start_description for run in runs}))


def read_config(directory: Path) -> Config:
    path = directory / CONFIG
    if not path.is_file():
        inner = next(directory.glob(f"*/{CONFIG}"), None)
        hint = f". It holds a sweep; name one of its runs, such as {inner.parent}" if inner else ""
        raise DfarlError(f"{directory} is not a run directory: it has no {CONFIG}{hint}")
    text = read_text(path, MAX_CONFIG_BYTES)
    with prefix_errors(path):
        stored = freeze_lists(migrate_config(parse_json(text)))
        for key in (*PARTS, "vary", "interface"):
            if not isinstance(stored.get(key), dict):
                raise DfarlError(f"{key} must be an object of settings")
            if key in KINDS and not isinstance(stored[key].get("kind"), str):
                raise DfarlError(f"the {key} has no kind")
        if not all(name in TRACED and type(v) is tuple for name, v in stored["vary"].items()):
            raise DfarlError("vary must map traced settings to lists of values")
        options = {f"{part}.{k}": value for part in PARTS for k, value in stored[part].items()}
        return Config(
            parts=Parts.from_options(options),
            vary=stored["vary"],
            interface=stored["interface"],
            origin=stored.get("preset"),
            named=frozenset(stored.get("named", ())),
        )


def encode_config(config: RunConfig) -> bytes:
    stored: dict[str, Any] = {"format": FORMAT, "preset": config.origin}
    for option, value in config.options.items():
        part, _, name = option.partition(".")
        stored.setdefault(part, {})[name] = value
    stored |= {"vary": config.vary, "named": sorted(config.named), "interface": config.interface}
    return (json.dumps(stored, indent=1) + "\n").encode()


def _parse_number(text: str) -> float | None:
    if not text.strip():
        return None
    value = float(text)
    return int(value) if math.isfinite(value) and value.is_integer() else value
