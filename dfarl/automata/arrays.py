"""Lets one automaton algorithm run traced in JAX and, on concrete tables, in NumPy.

A task that a user types has a shape of its own, and compiling for that shape would take a hundred
times longer than the work.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

type Array = Any  # a NumPy array, a JAX array or a tracer


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def run_on_host[Function: Callable[..., Any]](function: Function) -> Function:
    """Call `function` on NumPy arrays. Callers who pass JAX arrays get JAX arrays back."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        if not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves((args, kwargs))):
            return function(*args, **kwargs)
        return jax.device_put(function(*jax.device_get(args), **jax.device_get(kwargs)))

    return run  # type: ignore[return-value]


def get_namespace(*arrays: Array) -> Any:
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def scatter_min(array: Array, index: Array, values: Array) -> Array:
    """`array` with each `array[index]` lowered to the least of its `values`."""
    if isinstance(array, jax.Array):
        return array.at[index].min(values, mode="promise_in_bounds")
    array = array.copy()
    np.minimum.at(array, index, values)
    return array


def run_fori_loop[Carry](count: int, step: Callable[[Any, Carry], Carry], carry: Carry) -> Carry:
    """`lax.fori_loop` from zero to `count`."""
    if isinstance(jax.tree.leaves(carry)[0], jax.Array):
        return jax.lax.fori_loop(0, count, step, carry)
    return functools.reduce(lambda carry, index: step(index, carry), range(count), carry)


def find_fixed_point(step: Callable[[Array], Array], value: Array) -> Array:
    """Apply `step` until `value` stops changing."""

    def sweep(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        new = step(carry[0])
        return new, (new != carry[0]).any()

    carry = value, True
    if isinstance(value, jax.Array):
        return jax.lax.while_loop(lambda carry: carry[1], sweep, carry)[0]
    while carry[1]:
        carry = sweep(carry)
    return carry[0]
