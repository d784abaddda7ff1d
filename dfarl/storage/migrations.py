"""Stored runs of every released format, brought up to the current one as they are read.

Each released format is frozen as data in `formats/`, so that no later rename or default can change
what a stored run means:

- `format_1.json` has each setting of that flat format. Its "options" are those of format 2 that it
  becomes, each with the values that other settings must have for it to apply. "words" translates
  its values, and "preset_values" are those that a preset, and not the user, may have given it.
- `format_2.json` has, for each kind of part, the value of each option that a run may lack.
- `array_paths.json` has substitutions, applied in order, from the path of an array in the training
  state to its name in a checkpoint. Renaming a field adds one, and changes no stored name.
"""

import functools
import json
import re
from importlib import resources
from typing import Any

from dfarl.errors import DfarlError

FORMAT = 2
# Arrays of the training state that older checkpoints lack, and that start as zeros.
ZERO_FILLED_PREFIXES = ("state/backlog/", "state/stray/", "state/hyper/")


@functools.cache
def load_schema(name: str) -> dict[str, Any]:
    return json.loads((resources.files("dfarl.storage") / f"formats/{name}.json").read_text())


def get_stored_name(path: str) -> str:
    """Return the stored name of the array at `path`, such as `state/params/head/bias`."""
    for pattern, replacement in load_schema("array_paths").items():
        path = re.sub(pattern, replacement, path)
    return path


def migrate_config(stored: Any) -> dict[str, Any]:
    """Return the contents of a config.json in the current format."""
    version = stored.get("format") if isinstance(stored, dict) else None
    if not isinstance(version, int) or version < 1:
        raise DfarlError(f"it has no format version; expected a 'format' from 1 to {FORMAT}")
    if version > FORMAT:
        raise DfarlError(
            f"format version {version} is newer than this dfarl's {FORMAT}; upgrade dfarl"
        )
    return _fill_format_2(_convert_format_1(stored) if version == 1 else stored)


def _convert_format_1(settings: dict[str, Any]) -> dict[str, Any]:
    schema = load_schema("format_1")
    if unexpected := settings.keys() ^ (schema.keys() | {"format", "vary"}):
        raise DfarlError(f"unknown or missing settings: {', '.join(sorted(unexpected))}")
    config: dict[str, Any] = {
        "vary": settings["vary"],
        "interface": {},
        "preset": None,
        "named": [],
    }
    for name, entry in schema.items():
        value = settings[name]
        for option, conditions in entry["options"].items():
            if all(settings[other] in values for other, values in conditions.items()):
                part, key = option.split(".")
                config.setdefault(part, {})[key] = entry.get("words", {}).get(str(value), value)
                config["named"] += [option] * (value not in entry.get("preset_values", ()))
    return config


def _fill_format_2(config: dict[str, Any]) -> dict[str, Any]:
    config.setdefault("combiner", {"kind": "none"})
    if isinstance(config.get("learner"), dict):
        config["learner"].setdefault("kind", "soft-dqn")
    for heading, defaults in load_schema("format_2").items():
        part, _, kind = heading.partition("/")
        options = config.get(part)
        if isinstance(options, dict) and options.get("kind", "") == kind:
            options |= {name: value for name, value in defaults.items() if name not in options}
    return config
