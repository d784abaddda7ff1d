"""The world of a config: made from its name and options, or described from an object."""

import dataclasses
import hashlib
import inspect
import json
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from dfarl.automata.alphabet import as_alphabet
from dfarl.config import world_sources
from dfarl.config.parts import REQUIRED, get_parameters, is_json_value
from dfarl.config.schema import RunConfig, freeze_lists
from dfarl.errors import DfarlError, emit_warning, prefix_errors
from dfarl.trees import unwrap_keys
from dfarl.worlds.actions import get_action_space
from dfarl.worlds.behaviour import BEHAVIOUR, describe_behaviour
from dfarl.worlds.checks import check_members
from dfarl.worlds.identity import get_attributes
from dfarl.worlds.protocol import SupportsBoundLimit, SupportsSpec, World, get_traits

BOUND_LIMIT_KEY = "bound_limit"


def is_world(source: Any) -> bool:
    """Return whether `source` is a world instance, and not a factory."""
    return not inspect.isclass(source) and (hasattr(source, "reset") or not callable(source))


def resolve_source(world: Any) -> tuple[str, Any, dict[str, Any]]:
    """Return the name, the factory and the fixed options of a name, class, function or world."""
    if isinstance(world, str):
        name = world_sources.qualify_name(world.strip())
        return name, world_sources.load_world_source(name), {}
    if not is_world(world):
        return world_sources.get_class_name(world), world, {}
    if isinstance(world, SupportsSpec):
        name, options = world.get_spec()
        return name, world_sources.load_world_source(name), options
    # The world's identity shows later whether these options do make it again.
    held = {
        name: getattr(world, name, getattr(world, f"_{name}", REQUIRED))
        for name in get_parameters(type(world))
    }
    return (
        world_sources.get_class_name(type(world)),
        world,
        {k: v for k, v in held.items() if is_json_value(v)},
    )


def get_world_defaults(source: Any) -> dict[str, Any]:
    """Return the options that a source takes. Every world takes a horizon."""
    if not is_world(source):
        return {"horizon": None} | get_parameters(source)
    fields = get_parameters(type(source)) if dataclasses.is_dataclass(source) else {}
    held = {name: getattr(source, name, REQUIRED) for name in fields}
    return {"horizon": None} | {name: value for name, value in held.items() if is_json_value(value)}


def takes_any_option(source: Any) -> bool:
    parameters = () if is_world(source) else inspect.signature(source).parameters.values()
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def takes_horizon(source: Any) -> bool:
    return "horizon" in get_parameters(type(source) if is_world(source) else source)


def make_world(source: Any, options: Mapping[str, Any]) -> World:
    """The world with these options. One that takes no horizon has it imposed by its policy."""
    given = dict(options)
    if given.get("horizon") is None or not takes_horizon(source):
        given.pop("horizon", None)
    for name in (name for name, value in given.items() if value is REQUIRED):
        raise DfarlError(
            f"the world needs its argument {name}; give it as --set world.{name}=VALUE"
        )
    world: Any
    if is_world(source):
        changes = {
            k: v for k, v in given.items() if freeze_lists(getattr(source, k, v)) != freeze_lists(v)
        }
        is_record = hasattr(source, "__dataclass_fields__")
        if not is_record and changes.keys() - {"horizon"}:
            raise DfarlError(
                f"{min(changes)} cannot be set on a world object; pass its class instead"
            )
        world = dataclasses.replace(source, **changes) if changes and is_record else source
    else:
        world = source(**freeze_lists(given))
    check_members(world)
    return world


def describe_interface(world: World, name: str, given: bool) -> dict[str, Any]:
    """Return the properties of `world` that must not change for stored weights to be valid."""
    actions = [
        row if isinstance(row[0], float) else len(row) for row in get_action_space(world).levels
    ]
    found: dict[str, Any] = {"symbols": as_alphabet(world).names, "actions": actions}
    if get_traits(world).version is not None:
        found["version"] = str(get_traits(world).version)
    elif given:
        found["contents"] = _digest_attributes(world)
    if isinstance(world, SupportsBoundLimit) and world.bound_limit is not None:
        found[BOUND_LIMIT_KEY] = world.bound_limit
    return freeze_lists(
        found | (describe_behaviour(world) if world_sources.is_user_defined(name) else {})
    )


def find_changes(stored: Mapping[str, Any], current: Mapping[str, Any]) -> dict[str, str]:
    """Describe each difference between two interfaces, under its kind, such as "symbols"."""
    changed = [key for key in stored if current.get(key, stored[key]) != stored[key]]
    changes = {
        key: f"its {key} were {stored[key]!s:.200} and are {current[key]!s:.200}"
        for key in changed
        if key in ("symbols", "actions", "version")
    }
    if any(key.startswith((BEHAVIOUR, "contents")) for key in changed):
        changes[BEHAVIOUR] = "its code, arguments or data differ"
    return changes


def _digest_attributes(world: World) -> str:
    """Hash the public data of `world`, which its name and options may not determine."""
    digest = hashlib.sha256()
    for name, value in sorted(get_attributes(world).items()):
        if not name.startswith("_") and name != "horizon":
            for data in map(np.asarray, jax.tree.leaves(unwrap_keys(value))):
                digest.update(name.encode() + (b"" if data.dtype == object else data.tobytes()))
    return digest.hexdigest()[:16]


# The user's worlds in this process, by description, each with whether the user holds the object.
_WORLDS: dict[str, tuple[World, bool]] = {}


def register_world(config: RunConfig, world: World, is_object: bool) -> None:
    """Note that the user has named this world, so that its runs open without asking."""
    name, options = config.parts.world.kind, config.parts.world.options
    if not world_sources.is_user_defined(name):
        return
    _WORLDS[_describe_world(config)] = world, is_object
    needed = get_parameters(type(world)) if is_object else {}
    can_be_made = all(key in options for key in needed if needed[key] is REQUIRED)
    if can_be_made and "<" not in name and not name.startswith("__main__:"):
        world_sources.trust_world_source(name, options)


def _describe_world(config: RunConfig) -> str:
    return json.dumps(
        [config.parts.world.kind, dict(config.parts.world.options), config.interface],
        sort_keys=True,
    )


def build_world(config: RunConfig, world: Any = None) -> World:
    """Return the world of a config, or `world` (a name, class or object) in its place.

    A world that behaves otherwise than the run's is refused, unless the caller passed it.
    """
    name, options = config.parts.world.kind, config.parts.world.options
    known, may_have_changed = _WORLDS.get(_describe_world(config), (None, True))
    if world is None and known is not None and not may_have_changed:
        return known
    if world is not None:
        own_name, source, _ = resolve_source(world)
        if own_name != name and not world_sources.is_user_defined(name):
            raise DfarlError(f"the policy is for the world {name}, not {own_name}")
        is_as_given = is_world(world) and not isinstance(world, str | SupportsSpec)
        built = _rebuild_world(source, {"horizon": options["horizon"]} if is_as_given else options)
    else:
        built = _rebuild_world(_load_source(config), options) if known is None else known
    if isinstance(built, SupportsBoundLimit):
        built = built.with_bound_limit(config.interface.get(BOUND_LIMIT_KEY))
    is_rebuilt = world is None and known is None and config.given_world is None
    changes = find_changes(config.interface, describe_interface(built, name, is_rebuilt))
    if world is not None and changes.keys() == {BEHAVIOUR}:
        emit_warning(
            f"the given world is not the one that this policy trained in: {changes[BEHAVIOUR]}"
        )
    elif changes:
        raise DfarlError(
            f"the world has changed since this run: {next(iter(changes.values()))}. Restore it, "
            "or pass the world to use as --world (world= in Python)"
        )
    if isinstance(world, str) and own_name == name:
        world_sources.trust_world_source(name, options)
    return built


def _load_source(config: RunConfig) -> Any:
    name, options = config.parts.world.kind, config.parts.world.options
    if config.given_world is not None:
        return resolve_source(config.given_world)[1]
    if world_sources.is_trusted_source(name, options):
        return world_sources.load_world_source(name)
    settings = ", ".join(f"{key}={value!r}" for key, value in options.items())
    raise DfarlError(
        f"this run is of the world {name!r:.200} ({settings:.200}), and opening it would run "
        "that code. If you trust it, pass --world FILE.py:NAME (world= in Python)"
    )


def _rebuild_world(source: Any, options: Mapping[str, Any]) -> World:
    accepted = options if takes_any_option(source) else get_world_defaults(source)
    with prefix_errors("the world"):
        return make_world(source, {k: v for k, v in options.items() if k in accepted})
