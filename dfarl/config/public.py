"""The public configuration: `preset`, and a `RunConfig` that `dataclasses.replace` can change."""

# Reading a run's settings imports no JAX. Only resolving new settings does.
__lazy_modules__ = ["dfarl.config.resolution"]

import dataclasses
from typing import Any

from dfarl.config.resolution import change_settings, resolve_preset
from dfarl.config.schema import RunConfig


class Config(RunConfig):
    """Every setting of a run. `preset` makes one, and `Config(**settings)` is the default preset.

    `dataclasses.replace(config, discount=0.8)` changes what it names and nothing else.
    """

    def __init__(self, **settings: Any) -> None:
        names = [field.name for field in dataclasses.fields(RunConfig)]
        if "parts" in settings:
            config = RunConfig(**{name: settings.pop(name) for name in names if name in settings})
            config = change_settings(config, settings) if settings else config
        else:
            config = resolve_preset(settings.pop("name", "default"), settings)
        super().__init__(*(getattr(config, name) for name in names))


def preset(name: str = "default", **settings: Any) -> Config:
    """Return a preset with any settings changed: by short name, or as `**{"PART.NAME": value}`.

    Settings that are left out follow those given: `length` and `avoid` choose the chains sampler,
    `tasks` chooses the given one, and the world, encoder and relabeler bring their own defaults.
    """
    return Config(name=name, **settings)
