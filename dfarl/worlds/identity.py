"""Comparing worlds by their contents, since `jit` treats a world as a constant."""

import dataclasses
import types
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from dfarl.worlds.protocol import SupportsDigest

WORLD_MODULE_PREFIX = "_dfarl_world_"  # of the module of a world that is loaded from a file
MAX_DEPTH = 8
_PLAIN = (bool, int, float, str, bytes, type(None), np.generic)
_DIGESTS: dict[Hashable, str] = {}
_CHANGE_COUNTS: dict[Hashable, int] = {}


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """A world or a sampler as a key for compiled programs. Changing it gives another key."""

    contents: Hashable
    value: Any = dataclasses.field(compare=False)


def take_snapshot(value: Any) -> Snapshot:
    contents = _make_content_key(value, MAX_DEPTH)
    return Snapshot((contents, _CHANGE_COUNTS.get(contents, 0) if _CHANGE_COUNTS else 0), value)


def record_behaviour(world: Any, digest: str) -> None:
    """Give `world` a new snapshot if its digest has changed, as through a global or a file."""
    contents = _make_content_key(world, MAX_DEPTH)
    if _DIGESTS.setdefault(contents, digest) != digest:
        _DIGESTS[contents], _CHANGE_COUNTS[contents] = digest, _CHANGE_COUNTS.get(contents, 0) + 1


def get_attributes(value: Any) -> dict[str, Any]:
    """An object's data, its class's included."""
    found = {}
    for owner in [*reversed(type(value).__mro__[:-1]), value]:
        for name, item in getattr(owner, "__dict__", {}).items():
            if not name.startswith(("__", "_abc_")) and (
                owner is value or not hasattr(item, "__get__")
            ):
                found[name] = item
        for name in getattr(owner, "__slots__", ()):
            found[name] = getattr(value, name, None)
    return found


@dataclasses.dataclass(frozen=True)
class _IdentityKey:
    """Equal only for the very same object, which it keeps alive so that its id is not reused."""

    identity: int
    value: Any = dataclasses.field(compare=False)


def _make_content_key(value: Any, depth: int) -> Any:
    if isinstance(value, _PLAIN):
        return type(value), repr(value)
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    if depth and isinstance(value, list | tuple | set | frozenset | dict):
        items = value.items() if isinstance(value, dict) else value
        return type(value), *(_make_content_key(item, depth - 1) for item in items)
    # A world with its own digest has mutable state on the host, which must not count.
    if not depth or isinstance(value, jax.Array | type | types.ModuleType | SupportsDigest):
        return _IdentityKey(id(value), value)
    if dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen:  # type: ignore[union-attr]
        fields = [
            getattr(value, field.name) for field in dataclasses.fields(value) if field.compare
        ]
        return type(value), _make_content_key(fields, depth)
    return _IdentityKey(id(value), value), *(
        _make_content_key(x, depth - 1) for x in get_attributes(value).values()
    )
