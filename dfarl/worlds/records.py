"""A case's start as JSON, in the world's own words or else as the state's arrays."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from dfarl.errors import DfarlError, prefix_errors
from dfarl.trees import flatten_with_paths, to_host, wrap_keys_like
from dfarl.worlds.identity import Snapshot, take_snapshot
from dfarl.worlds.protocol import SupportsRecords, World, WorldState


def write_start(world: World, state: WorldState) -> dict[str, Any]:
    if isinstance(world, SupportsRecords):
        return world.write_start(state)
    leaves = {name: leaf.tolist() for name, leaf in flatten_with_paths(to_host(state)).items()}
    return {"start": leaves.get("", leaves)}


def read_start(world: World, case: Mapping[str, Any]) -> tuple[World, WorldState]:
    """Return the world of a case, which may be a variant of `world`, and its first state."""
    if isinstance(world, SupportsRecords):
        return world.read_start(case)
    if "start" not in case:
        raise DfarlError('a case in this world has the keys "start" and "task"; it takes no map')
    example, plain = _get_example_state(take_snapshot(world))
    expected = flatten_with_paths(plain)
    given = {"": case["start"]} if "" in expected else case["start"]
    if not isinstance(given, dict) or given.keys() != expected.keys():
        raise DfarlError(f'"start" must be an object with the keys {", ".join(expected)}')
    leaves = [
        read_array(given[name], leaf.shape, leaf.dtype, name) for name, leaf in expected.items()
    ]
    return world, wrap_keys_like(jax.tree.unflatten(jax.tree.structure(plain), leaves), example)


def read_fields(given: Any, shapes: Mapping[str, Any]) -> list[Any]:
    """Return the float32 arrays of a JSON object, in the order of `shapes`, which may be nested."""
    if not isinstance(given, dict) or given.keys() != shapes.keys():
        raise DfarlError(f'the "start" needs an object with the keys {", ".join(shapes)}')
    return [
        read_fields(given[name], shape)
        if isinstance(shape, dict)
        else read_array(given[name], shape, "f4", name)
        for name, shape in shapes.items()
    ]


def read_array(value: Any, shape: tuple[int, ...], dtype: Any, name: str) -> np.ndarray:
    """JSON numbers as an array of this shape and type, which must hold them as they are."""
    with prefix_errors(f"start {name}".strip()):
        wrong = DfarlError(f"expected {np.dtype(dtype)}{list(shape)}, not {value!r:.60}")
        try:
            given = np.asarray(value)
        except ValueError:
            raise wrong from None
        if given.shape != shape or given.dtype.kind not in "biuf" or not np.isfinite(given).all():
            raise wrong
        array = given.astype(dtype)
        if array.dtype.kind != "f" and (array != given).any():
            raise wrong
    return array


@functools.lru_cache(8)
def _get_example_state(key: Snapshot) -> tuple[WorldState, WorldState]:
    state = jax.jit(lambda: key.value.reset(jax.random.key(0)))()
    return state, to_host(state)
