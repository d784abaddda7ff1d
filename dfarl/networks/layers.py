"""Small pieces that the encoders and heads share."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.dfa import NEVER
from dfarl.errors import require_integer
from dfarl.trees import index_tree

MAX_COORDINATE_COUNT = (
    32  # so few features are coordinates, whose sines help to fit sharp boundaries
)
FREQUENCIES = np.geomspace(0.7, 3, 32, dtype=np.float32)


class Kernel(nn.Module):
    """The weights [input_size, features] of a dense layer, for a caller that combines several."""

    features: int
    gain: float = 1.0

    @nn.compact
    def __call__(self, input_size: int) -> jax.Array:
        return _declare_kernel(self, input_size)


class Linear(nn.Module):
    """A dense layer that is always one plain matrix product.

    `nn.Dense` keeps the batch axes apart, and XLA then transposes for each weight gradient, which
    nearly doubles the time on a CPU.
    """

    features: int
    gain: float = 1.0
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y = x.reshape(-1, x.shape[-1]) @ _declare_kernel(self, x.shape[-1])
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        return y.reshape(*x.shape[:-1], self.features)


def _declare_kernel(layer: Kernel | Linear, input_size: int) -> jax.Array:
    init = nn.initializers.variance_scaling(layer.gain**2, "fan_in", "uniform")
    return layer.param("kernel", init, (input_size, layer.features), jnp.float32)


class FourierFeatures(nn.Module):
    """Features [n, f], and if they are few, their sines along fixed random directions."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if x.shape[-1] > MAX_COORDINATE_COUNT:
            return x
        directions = self.param("directions", _sample_directions, x)
        # Coordinates rounded to 10 bits would blur the boundaries that the sines are there to fit.
        frequencies = jax.lax.stop_gradient(directions * FREQUENCIES)
        phases = jnp.matmul(x, frequencies, precision="highest")
        return jnp.concatenate([x, jnp.sin(phases), jnp.cos(phases)], -1)


def _sample_directions(key: jax.Array, examples: jax.Array) -> jax.Array:
    """Return [f, frequencies]. They are scaled to separate a discrete feature's adjacent values."""
    gaps = jnp.diff(jnp.sort(examples, 0), axis=0)
    is_discrete = 2 * (gaps == 0).sum(0) > len(gaps)
    min_gaps = jnp.where(gaps > 0, gaps, jnp.inf).min(0, initial=jnp.inf)
    scales = jnp.where(is_discrete & (gaps.max(0, initial=0) < 8 * min_gaps), 0.5 / min_gaps, 1)
    exponents = np.linspace(0, 1, len(FREQUENCIES), dtype=np.float32)
    directions = init_normal(1.0)(key, (examples.shape[1], len(FREQUENCIES)))
    return directions * jnp.maximum(scales, 1)[:, None] ** exponents


def require_perceptron_size(width: int, depth: int) -> None:
    require_integer("width", width, 1, 8192)
    require_integer("depth", depth, 1, 32)


def init_normal(scale: float) -> Any:
    return nn.initializers.normal(scale, jnp.float32)


def init_constant(value: Any) -> Any:
    return lambda key: jnp.asarray(value, jnp.float32)


def apply_rms_relu(x: jax.Array) -> jax.Array:
    """A ReLU, after scaling the last axis to a mean square of 1."""
    return nn.relu(x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5))


def flatten_rows(x: jax.Array) -> jax.Array:
    return x.reshape(len(x), math.prod(x.shape[1:]))


def concatenate_features(tree: Any) -> jax.Array:
    """Every leaf [n, ...] side by side: [n, features]."""
    return jnp.concatenate([flatten_rows(leaf) for leaf in jax.tree.leaves(tree)], -1)


def hash_rows(rows: Any) -> jax.Array:
    """Return a hash of the numbers in each of the n rows of a tree: uint32[n]."""
    bits = jax.lax.bitcast_convert_type(concatenate_features(rows).astype(jnp.float32), jnp.uint32)
    salt = np.random.default_rng(0).integers(2**31, size=bits.shape[1], dtype=np.uint32) * 2 + 1
    return ((bits ^ bits >> 20) * salt).sum(1, dtype=jnp.uint32)


def map_unique(function: Callable[[Any], jax.Array], rows: Any, most: int) -> jax.Array:
    """`function(rows)`, computed once for each distinct row. Rows past the first `most` get NaN."""
    _, first, which = jnp.unique(hash_rows(rows), return_index=True, return_inverse=True, size=most)
    return function(index_tree(rows, first)).at[which].get(mode="fill", fill_value=jnp.nan)


def gather_max(x: jax.Array) -> jax.Array:
    """Return the maximum over the last axis, [..., 1], for where its gradient is needed.

    That of `max` finds the winner by equality, and is NaN if XLA computes `x` twice and rounds it
    differently.
    """
    return jnp.take_along_axis(x, x.argmax(-1, keepdims=True), -1)


def to_finite_distance(goal_distances: jax.Array) -> jax.Array:
    return jnp.where(goal_distances == NEVER, 0, goal_distances).astype(jnp.float32)


def gather_states[Tree](values: Tree, states: jax.Array) -> Tree:
    """Rows of per-state `values` [*batch, Q, ...] at `states` [*batch, n]: [*batch, n, ...].

    A batch axis of length one in `values` serves every row of `states`.
    """

    def take(leaf: jax.Array) -> jax.Array:
        batch, size = leaf.shape[: states.ndim - 1], leaf.shape[states.ndim - 1]
        rows = jnp.reshape(leaf, (-1, *leaf.shape[states.ndim :]))
        first = jnp.arange(0, len(rows), size, jnp.int32).reshape(*batch, 1)
        return rows.at[first + states].get(mode="promise_in_bounds", wrap_negative_indices=False)

    return jax.tree.map(take, values)
