"""Small helpers for pytrees of arrays."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def index_tree[Tree](tree: Tree, index: Any) -> Tree:
    """Each leaf at `index`."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def get_batch_size(tree: Any) -> int:
    """Return the length of the leading axis."""
    return len(jax.tree.leaves(tree)[0])


def merge_leading_axes[Tree](tree: Tree) -> Tree:
    """Reshape each leaf from [k, m, ...] to [k * m, ...]."""
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), tree)


def select_tree[Tree](flags: jax.Array, on_true: Tree, on_false: Tree) -> Tree:
    """`on_true` where `flags` is set along the leading axes, and elsewhere `on_false`."""

    def select_leaf(one: jax.Array, other: jax.Array) -> jax.Array:
        return jnp.where(jnp.expand_dims(flags, range(flags.ndim, jnp.ndim(one))), one, other)

    return jax.tree.map(select_leaf, on_true, on_false)


def concatenate_trees[Tree](trees: Sequence[Tree]) -> Tree:
    """Trees on the host, joined along their leading axis."""

    def join(*leaves: Any) -> Any:
        return (jnp if _is_key(leaves[0]) else np).concatenate(leaves)

    return jax.tree.map(join, *trees)


def flatten_with_paths(tree: Any) -> dict[str, Any]:
    """The leaves by their paths, such as `params/head/bias`."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def unwrap_keys[Tree](tree: Tree) -> Tree:
    """`tree` with each random key as its raw data, which NumPy can hold."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, tree)


def to_host[Tree](tree: Tree) -> Tree:
    return jax.tree.map(np.asarray, unwrap_keys(tree))


def wrap_keys_like[Tree](tree: Tree, example: Any) -> Tree:
    """Undo `unwrap_keys`, where `example` has keys."""
    return jax.tree.map(
        lambda leaf, old: jax.random.wrap_key_data(leaf) if _is_key(old) else leaf, tree, example
    )


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def to_float32[Tree](tree: Tree) -> Tree:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), tree)
