"""The settings of a run, as frozen dataclasses. Imports no JAX and none of a user's code."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from dfarl.config.flags import FLAGS, KINDS, format_option
from dfarl.errors import DfarlError, require_integer

type Options = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class RunOptions:
    steps: int = 256_000
    seed: int = 0
    seeds: int = 1
    eval_every: int = 16_000
    eval_episodes: int = 512

    def __post_init__(self) -> None:
        for name in ("steps", "seed", "eval_every"):
            require_integer(name, getattr(self, name), int(name != "seed"), 10**9)
        require_integer("seeds", self.seeds, 1, 100_000)
        require_integer("eval_episodes", self.eval_episodes, 1, 2**16)


@dataclasses.dataclass(frozen=True)
class PartConfig:
    """Which implementation a part uses, and the arguments of that implementation's constructor."""

    kind: str
    options: Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Parts:
    """The configuration of each part of a run."""

    world: PartConfig
    tasks: PartConfig
    encoder: PartConfig
    combiner: PartConfig
    head: PartConfig
    relabeler: PartConfig
    learner: PartConfig
    run: RunOptions

    @classmethod
    def from_options(cls, options: Options) -> "Parts":
        """Build it from options that are keyed by `PART.NAME`, with a `PART.kind` for each part."""
        run = select_options(options, "run")
        for name in run.keys() - vars(RunOptions()).keys():
            raise DfarlError(f"the run has the unknown option {name}; upgrade dfarl")
        parts = {part: select_part(options, part) for part in KINDS}
        return cls(**parts, run=RunOptions(**run))

    def to_options(self) -> dict[str, Any]:
        """Return the inverse of `from_options`."""
        parts = {part: getattr(self, part) for part in KINDS}
        nested = {part: {"kind": own.kind, **own.options} for part, own in parts.items()}
        nested["run"] = vars(self.run)
        return {f"{part}.{name}": nested[part][name] for part in nested for name in nested[part]}


def select_options(options: Options, part: str) -> dict[str, Any]:
    """Return the options of `part` by their own names, without its kind."""
    pairs = ((option.partition("."), value) for option, value in options.items())
    return {name: value for (owner, _, name), value in pairs if owner == part and name != "kind"}


def select_part(options: Options, part: str) -> PartConfig:
    return PartConfig(options[f"{part}.kind"], select_options(options, part))


@dataclasses.dataclass(frozen=True)
class RunConfig:
    """Every setting of a run.

    Read an option as `config["learner.discount"]`, or by its short name as `config.discount`.

    Attributes:
        vary: values of traced settings. A run has a member for each combination and seed.
        interface: the world's symbols, actions and digests, to detect that it has changed.
        origin: the name of the preset, if that is known.
        named: the options that the user gave. The others came from defaults.
        given_world: the world, if it was given as an object.
    """

    parts: Parts
    vary: Mapping[str, tuple[float, ...]] = dataclasses.field(default_factory=dict)
    interface: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False)
    origin: str | None = dataclasses.field(default=None, compare=False)
    named: frozenset[str] = dataclasses.field(default=frozenset(), compare=False)
    given_world: Any = dataclasses.field(default=None, compare=False, repr=False)

    @functools.cached_property
    def options(self) -> Options:
        """Every option, keyed by `PART.NAME`."""
        return self.parts.to_options()

    def __getitem__(self, option: str) -> Any:
        return self.options[option]

    def __getattr__(self, name: str) -> Any:
        if name not in FLAGS or (option := FLAGS[name].option) not in self.options:
            raise AttributeError(f"the setting {name} does not apply to this run")
        return format_option(option, self[option])[1] if FLAGS[name].words else self[option]

    @property
    def members(self) -> list[dict[str, Any]]:
        """The varied settings and the seed of each member."""
        run = self.parts.run
        axes = {**self.vary, "seed": range(run.seed, run.seed + run.seeds)}
        return [dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values())]


def freeze_lists(value: Any) -> Any:
    """`value` with tuples for its lists, so that it is the same after a trip through JSON."""
    if isinstance(value, list | tuple):
        return tuple(map(freeze_lists, value))
    return (
        {key: freeze_lists(item) for key, item in value.items()}
        if isinstance(value, dict)
        else value
    )


def find_differences(
    configs: Sequence[RunConfig], always: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """For each config, the settings on which they disagree, and those that `always` lists."""
    options = dict.fromkeys(option for config in configs for option in config.options)
    differing = [o for o in options if len({repr(c.options.get(o)) for c in configs}) > 1]
    return [
        dict(format_option(o, config.options.get(o)) for o in [*always, *differing])
        for config in configs
    ]
