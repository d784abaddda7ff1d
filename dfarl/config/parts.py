"""Which options each part takes, read off what builds it."""

import dataclasses
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from dfarl.config.flags import KINDS
from dfarl.config.schema import RunOptions
from dfarl.errors import require_choice
from dfarl.learning.exploration import Explorer

REQUIRED = inspect.Parameter.empty
# Arguments that are other parts, that follow from other options, or that are Flax's own.
_INJECTED = {
    *(
        "world",
        "tasks",
        "encoder",
        "combiner",
        "head",
        "relabeler",
        "explorer",
        "observation_encoder",
    ),
    *("alphabet", "decay_steps", "horizon", "views", "vector_size", "action_space"),
    *("name", "parent"),
}


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Whether the learning rate falls over the run. It sets the traced `decay_steps`."""

    schedule: str = "linear"

    def get_decay_steps(self, total_steps: int) -> float:
        require_choice("schedule", self.schedule, ("linear", "constant"))
        return total_steps if self.schedule == "linear" else float("inf")


def get_factory(part: str, kind: str) -> Any:
    require_choice(f"the {part}", kind, KINDS[part])
    return pkgutil.resolve_name(KINDS[part][kind])


def get_defaults(part: str, kind: str | None) -> dict[str, Any]:
    """Return the options of a part other than the world, each with its default."""
    factories: list[Any] = [RunOptions if part == "run" else get_factory(part, str(kind))]
    if part == "learner":
        factories += [Explorer, factories[0].hyper_type, Schedule]
    return {k: v for own in factories for k, v in get_parameters(own).items() if k not in _INJECTED}


def get_parameters(factory: Callable[..., Any]) -> dict[str, Any]:
    """Return the arguments that a config can hold, each with its default or `REQUIRED`."""
    return {
        name: parameter.default
        for name, parameter in inspect.signature(factory).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        and (parameter.default is REQUIRED or is_json_value(parameter.default))
    }


def call_with_options(
    factory: Callable[..., Any], options: Mapping[str, Any], **injected: Any
) -> Any:
    """Call `factory` with those of the `options` that it takes."""
    return factory(
        **{name: options[name] for name in get_parameters(factory) if name in options}, **injected
    )


def is_json_value(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(is_json_value, value))
    return value is None or type(value) in (bool, int, float, str)
