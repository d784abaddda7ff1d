"""Control flow that does not repeat work for every element of a `vmap`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from dfarl.trees import index_tree, select_tree


@jax.custom_batching.custom_vmap
def reduce_any_over_batch(flags: jax.Array) -> jax.Array:
    """Return whether any of `flags` is set, in any element of any enclosing `vmap`.

    With a batched predicate, `cond` runs both branches and `while_loop` copies its whole carry in
    each iteration, replay buffers included.
    """
    return flags.any()


@reduce_any_over_batch.def_vmap
def _reduce_batched(size: int, batched: Any, flags: jax.Array) -> tuple[jax.Array, bool]:
    return reduce_any_over_batch(flags), False


def recompute_if[Tree](is_stale: jax.Array, compute: Callable[[], Tree], cached: Tree) -> Tree:
    """Return `compute()` if `is_stale`, bool[], and else `cached`.

    Under `vmap`, `compute` runs only if some element is stale. This is a loop of at most one
    iteration, because `cond` would copy `cached` even when nothing is stale.
    """

    def recompute(carry: tuple[Any, Tree]) -> tuple[Any, Tree]:
        return False, select_tree(is_stale, compute(), carry[1])

    first = reduce_any_over_batch(is_stale), cached
    return jax.lax.while_loop(lambda carry: carry[0], recompute, first)[1]


def map_sequentially_on_cpu(function: Callable[[Any], jax.Array]) -> Callable[[Any], jax.Array]:
    """Give `function` a `vmap` rule that, on a CPU, runs each row in turn and skips repeated rows.

    Each row then stops at its own convergence, and its values stay in the cache.
    """
    wrapped = jax.custom_batching.custom_vmap(lambda row: function(row))

    def map_rows(rows: Any) -> jax.Array:
        def step(previous: jax.Array, inputs: Any) -> tuple[jax.Array, jax.Array]:
            result = jax.lax.cond(inputs[0], function, lambda _: previous, inputs[1])
            return result, result

        changes = [(x[1:] != x[:-1]).any(range(1, x.ndim)) for x in jax.tree.leaves(rows)]
        is_new = jnp.append(True, jnp.stack(changes).any(0))
        zeros = jnp.zeros_like(jax.eval_shape(function, index_tree(rows, 0)))
        return jax.lax.scan(step, zeros, (is_new, rows))[1]

    @wrapped.def_vmap
    def map_batch(size: int, is_batched: Any, row: Any) -> tuple[jax.Array, bool]:
        def add_batch_axis(leaf: jax.Array, has_axis: bool) -> jax.Array:
            return leaf if has_axis else jnp.broadcast_to(leaf, (size, *leaf.shape))

        rows = jax.tree.map(add_batch_axis, row, is_batched[0])
        return jax.lax.platform_dependent(rows, cpu=map_rows, default=jax.vmap(function)), True

    return wrapped
