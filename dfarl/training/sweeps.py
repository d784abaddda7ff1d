"""Seeds x settings. Traced settings share a run; each of the others' combinations gets its own."""

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dfarl.config.build import build_learner
from dfarl.config.flags import SHORT_NAMES, TRACED, format_option, get_flag
from dfarl.config.resolution import PARSING_SETTINGS, reject_unused, resolve_config
from dfarl.config.schema import RunConfig, find_differences
from dfarl.errors import DfarlError
from dfarl.files import File, encode_csv, write_files
from dfarl.storage.locking import LOCK
from dfarl.storage.resuming import reconcile_config
from dfarl.storage.run_directory import CONFIG, CURVES, Row, Run, load_run
from dfarl.training import devices
from dfarl.training.loop import train_members
from dfarl.training.programs import get_state_shapes
from dfarl.training.results import encode_curves

RESULTS = "results.csv"


def sweep(
    vary: Mapping[str, Sequence[Any]],
    out: File,
    preset: str = "default",
    *,
    parallel: int | None = None,
    tensorboard: bool = False,
    progress: bool = True,
    **settings: Any,
) -> list[Row]:
    """Train every combination of the values in `vary`, on a preset changed by `settings`.

    Returns a row for each member and evaluation, as `out/results.csv` has them, with a column for
    every setting that differs between the runs. A member that diverges ends with a row whose
    "diverged" is 1. Calling it again resumes.
    """
    out = Path(out)
    configs = _plan_runs(vary, out, preset, settings)
    _check_sweep_directory(out, configs)
    # A bad last point should fail now, not after the others have trained.
    settled = [reconcile_config(directory, config) for directory, config in configs.items()]
    for config in settled:
        get_state_shapes(build_learner(config))
    named = [get_flag(name).option for name in vary if SHORT_NAMES.get(name, name) not in TRACED]
    columns = find_differences(settled, named)
    runs = {f: load_run(f) for f in configs if (f / CONFIG).exists()}
    for directory, config in configs.items():
        runs[directory] = train_members(config, directory, parallel, tensorboard, progress)
        started: list[Run] = [runs[f] for f in configs if f in runs and runs[f].metrics]
        table = [
            {"run": run.folder.name, **columns[list(configs).index(run.folder)], **row}
            for run in started
            for row in run.metrics
        ]
        if devices.is_writer():
            write_files({out / RESULTS: encode_csv(table), out / CURVES: encode_curves(started)})
    return table


def _plan_runs(
    vary: Mapping[str, Any], out: Path, preset: str, fixed: Mapping[str, Any]
) -> dict[Path, RunConfig]:
    """Return the directory and the config of each run."""
    given = [get_flag(name).option for name in [*fixed, *vary] if name not in PARSING_SETTINGS]
    traced, shaping = {}, {}
    for name, values in vary.items():
        option = get_flag(name).option
        if given.count(option) > 1:
            raise DfarlError(f"cannot vary {name}: it is also given one value")
        if isinstance(values, str) or not 0 < len(values) == len(set(map(repr, values))):
            raise DfarlError(f"{name} needs a list of different values, not {values!r}")
        if SHORT_NAMES.get(option) in TRACED:
            traced[SHORT_NAMES[option]] = values
        else:
            shaping[name] = values
    configs: dict[Path, RunConfig] = {}
    for values in itertools.product(*shaping.values()):
        point = dict(zip(shaping, values, strict=True))
        config = resolve_config(preset, {**fixed, "vary": traced}, point)
        reject_unused(point, [config])
        directory = out / (
            ",".join(_format_run_name(name, point[name], config) for name in point) or "run"
        )
        if directory in configs:
            raise DfarlError(f"two points of the sweep are both {directory.name}")
        configs[directory] = config
    reject_unused(fixed, list(configs.values()))
    return configs


def _format_run_name(name: str, typed: Any, config: RunConfig) -> str:
    option = get_flag(name).option
    value = format_option(option, config.options.get(option, typed))[1]
    shown = Path(str(typed)).name if name in ("map", "world") else str(value)
    return f"{name}=" + re.sub(r"[^\w.+-]+", "_", shown)[:80]


def _check_sweep_directory(out: Path, configs: Mapping[Path, RunConfig]) -> None:
    held = {path.parent for name in (CONFIG, LOCK) for path in out.glob(f"*/{name}")}
    if out.is_file() or (any(out.glob("*")) and not held):
        raise DfarlError(f"{out} already exists and is not a dfarl sweep; choose a new directory")
    for unexpected in sorted(held - configs.keys()):
        raise DfarlError(
            f"{out} holds a different sweep, with the run {unexpected.name}; repeat its --vary to "
            "resume it, or choose a new directory"
        )
