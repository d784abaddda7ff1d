"""Gymnasium's and gymnax's spaces, read by their attributes, so that neither is imported."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.arrays import Array
from dfarl.errors import DfarlError

# Environments write huge bounds where they mean none, so one from here on needs evidence.
BOUND_LIMIT = 1e4
MIN_USED_SHARE = 1e-3  # of a bound, that observations must reach to show that it is meant
PLACEHOLDER_BOUND = 1e9  # from here on, observations of zero are no such evidence


def split_space(space: Any, path: str = "observation") -> Any:
    """Return a Dict or Tuple space as a dict or tuple of the simple spaces in it."""
    inner = getattr(space, "spaces", None)
    if _get_kind(space) in ("Dict", "Tuple") and inner is not None:
        if isinstance(inner, Mapping):
            return {key: split_space(inner[key], f"{path}[{key!r}]") for key in inner}
        return tuple(split_space(part, f"{path}[{index}]") for index, part in enumerate(inner))
    if _get_kind(space) not in ("Box", "Discrete", "MultiDiscrete", "MultiBinary"):
        raise DfarlError(
            f"{path} is a {type(space).__name__}, but observations must be Box, Discrete, "
            "MultiDiscrete or MultiBinary, or a Dict or Tuple of those. Drop that part with a "
            "wrapper, such as gymnasium.wrappers.FilterObservation or MiniGrid's ImgObsWrapper"
        )
    return space


def match_structure(spaces: Any, value: Any) -> Any:
    """An observation in the containers of `split_space`, though it may come in lists or others."""
    if type(spaces) is dict:
        return {name: match_structure(spaces[name], value[name]) for name in spaces}
    return tuple(map(match_structure, spaces, value)) if type(spaces) is tuple else value


def encode_value(space: Any, value: Array, bound_limit: float = BOUND_LIMIT) -> jax.Array:
    """A simple space's value as a network's input: one-hot, or within [-1, 1] if bounded."""
    if _get_kind(space) in ("Discrete", "MultiDiscrete"):
        counts = np.ravel(_get_counts(space))
        index = jnp.ravel(value) - np.ravel(getattr(space, "start", 0))
        return jnp.concatenate(
            [jax.nn.one_hot(index[i], n, dtype="f4") for i, n in enumerate(counts)]
        )
    value = jnp.asarray(value, jnp.float32)
    if _get_kind(space) == "MultiBinary":
        return value
    low, high = (np.asarray(bound, float) for bound in (space.low, space.high))
    bounded = (np.maximum(abs(low), abs(high)) < bound_limit) & (low < high)
    low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
    # A picture or an indicator keeps its zero, which means "nothing here".
    middle = np.where(low == 0, 0, (low + high) / 2)
    return (value - middle.astype("f4")) / (high - middle).astype("f4")


def find_bound_limit(space: Any, values: np.ndarray) -> float:
    """Return a limit just above each large bound that the `values` [n, ...] show to be meant."""
    if _get_kind(space) != "Box":
        return BOUND_LIMIT
    bounds = np.maximum(*(abs(np.asarray(bound, float)) for bound in (space.low, space.high)))
    largest = abs(values.astype(float)).max(0, initial=0)
    is_meant = np.where(
        largest == 0, bounds < PLACEHOLDER_BOUND, largest >= MIN_USED_SHARE * bounds
    )
    return max(BOUND_LIMIT, float(np.nextafter(bounds[is_meant].max(initial=0), np.inf)))


def get_stored_dtype(space: Any) -> np.dtype:
    """At most 32 bits, with or without 64-bit mode. A Box of larger integers is kept as floats."""
    dtype = np.dtype(space.dtype)
    if dtype.itemsize <= 4:
        return dtype
    narrow = np.dtype(f"{dtype.kind}4")
    if _get_kind(space) == "Box" and dtype.kind in "iu":
        fits = np.iinfo(narrow).min <= space.low.min() and space.high.max() <= np.iinfo(narrow).max
        return narrow if fits else np.dtype(np.float32)
    return narrow


def get_action_members(space: Any) -> dict[str, Any]:
    """Return the members by which a world declares the actions of this space."""
    if _get_kind(space) == "Box":
        low, high = (np.broadcast_to(x, space.shape).ravel() for x in (space.low, space.high))
        return {"action_low": low.astype(float), "action_high": high.astype(float)}
    if _get_kind(space) == "Discrete":
        first = int(getattr(space, "start", 0))
        return {
            "num_actions": int(space.n),
            "action_names": tuple(range(first, first + int(space.n))),
        }
    if _get_kind(space) in ("MultiDiscrete", "MultiBinary"):
        return {"num_actions": tuple(np.ravel(_get_counts(space)).tolist())}
    if _get_kind(space) == "Tuple" and list(map(_get_kind, space.spaces)) == ["Box", "Discrete"]:
        return get_action_members(space.spaces[0]) | {"num_actions": int(space.spaces[1].n)}
    raise DfarlError(
        "actions must be Discrete, MultiDiscrete, Box, or a Tuple of a Box and a Discrete, not "
        f"{type(space).__name__}"
    )


def _get_counts(space: Any) -> Any:
    if _get_kind(space) == "MultiBinary":
        return np.full(space.shape, 2)
    return space.nvec if _get_kind(space) == "MultiDiscrete" else space.n


def _get_kind(space: Any) -> str | None:
    known = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")
    return next((kind.__name__ for kind in type(space).__mro__ if kind.__name__ in known), None)
