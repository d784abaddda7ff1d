"""Matching a requested configuration with the run that a directory already holds."""

import dataclasses
from pathlib import Path
from typing import Any

from dfarl.config.flags import PARTS, format_option
from dfarl.config.parts import get_defaults
from dfarl.config.schema import Parts, RunConfig, select_options
from dfarl.config.worlds import find_changes
from dfarl.errors import DfarlError
from dfarl.storage.locking import LOCK
from dfarl.storage.run_directory import CONFIG, read_config


def fill_missing_options(stored: RunConfig) -> RunConfig:
    """A stored config, with the options that were added after it was written."""
    options = dict(stored.options)
    for part in PARTS[1:]:
        kind = options.get(f"{part}.kind")
        if kind == "custom" or (part, kind) == ("tasks", "none"):
            continue  # a policy that was saved from Python
        defaults = get_defaults(part, kind)
        if unknown := select_options(options, part).keys() - defaults.keys():
            raise DfarlError(
                f"the run's {part} has the unknown option {min(unknown)}; upgrade dfarl"
            )
        for name, default in defaults.items():
            options.setdefault(f"{part}.{name}", default)
    return dataclasses.replace(stored, parts=Parts.from_options(options))


def reconcile_config(directory: Path, requested: RunConfig) -> RunConfig:
    """Return the config to train in `directory`: `requested`, or the same run's stored one.

    What the user named neither then nor now keeps its stored value, though its default has changed.
    """
    if not (directory / CONFIG).exists():
        others = set(directory.glob("*")) - {directory / LOCK, *directory.glob(".*.partial")}
        if directory.is_file() or others:
            raise DfarlError(
                f"{directory} already exists and is not a dfarl run; choose a new directory"
            )
        return requested
    stored = fill_missing_options(read_config(directory))
    old, new, named = dict(stored.options), requested.options, stored.named | requested.named
    if "run.steps" in named and new["run.steps"] > old["run.steps"]:
        old["run.steps"] = new["run.steps"]  # a run may be extended
    if _is_moved(old["world.kind"], new["world.kind"]):
        old["world.kind"] = new["world.kind"]
    # A run from an earlier release may lack an option that its world object is now seen to hold.
    unknown = {
        o for o in new.keys() - old.keys() if o.startswith("world.") and requested.given_world
    }
    changes = [
        _describe_change(option, old.get(option), new.get(option))
        for option in old | dict(new)
        if old.get(option) != new.get(option) and option in named - unknown
    ]
    if stored.origin not in (None, requested.origin) and old != new:
        changes.insert(0, f"the preset is {stored.origin}, not {requested.origin}")
    if list(stored.vary.items()) != list(requested.vary.items()):
        changes.append(f"vary is {dict(stored.vary)}, not {dict(requested.vary)}")
    world_changes = find_changes(stored.interface, requested.interface).values()
    changes += [f"the world has changed: {change}" for change in world_changes]
    if changes:
        raise DfarlError(
            f"{directory} holds a run with different settings ({'; '.join(changes[:4])}). Repeat "
            "its settings to resume it, or choose a new directory"
        )
    named = named if old != stored.options else stored.named
    return dataclasses.replace(
        stored, parts=Parts.from_options(old), given_world=requested.given_world, named=named
    )


def _describe_change(option: str, stored: Any, requested: Any) -> str:
    name, stored_text = format_option(option, stored)
    if requested is None:
        return f"{name} was given, and now is not"
    return f"{name} is {stored_text!s:.60}, not {format_option(option, requested)[1]!s:.60}"


def _is_moved(old: str, new: str) -> bool:
    """Whether a world's file is gone from where it was, and one of that name is given instead."""
    (was, _, old_name), (now, _, new_name) = old.rpartition(":"), new.rpartition(":")
    return (
        was.endswith(".py")
        and (Path(was).name, old_name) == (Path(now).name, new_name)
        and not Path(was).exists()
    )
