"""An observation encoder for any world: running normalisation, and convolutions for images."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from dfarl.networks.layers import Linear, concatenate_features, init_constant
from dfarl.networks.protocol import Params
from dfarl.worlds.protocol import Observation

MAX_DEVIATION = 5.0  # in standard deviations
MIN_UPDATE_RATE = 0.005
MIN_IMAGE_SIDE = 24  # an array [rows, columns] or [rows, columns, channels] this large is an image
MAX_FEATURE_MAP_SIDE = 6
KEYPOINT_SCALE = 8.0  # so that a few keypoints weigh as much as the feature map


class RunningNormalizer(nn.Module):
    """Standardises each number of x [n, ...]. Its statistics are parameters without a gradient."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        self.param("count", init_constant(0))
        mean = self.param("mean", nn.initializers.zeros, x.shape[1:], jnp.float32)
        variance = self.param("variance", nn.initializers.ones, x.shape[1:], jnp.float32)
        # The relative term keeps rounding errors in a constant feature from being amplified.
        scale = jax.lax.rsqrt(variance + 1e-10 * mean**2 + 1e-20)
        mean, scale = jax.lax.stop_gradient((mean, scale))
        return jnp.clip((x - mean) * scale, -MAX_DEVIATION, MAX_DEVIATION)


def update_normalizer(params: Params, x: jax.Array) -> Params:
    """Return a `RunningNormalizer`'s parameters after the batch `x` [n, ...].

    They are the moments of all batches so far, until a new batch's weight is `MIN_UPDATE_RATE`.
    """
    count, shift = params["count"] + 1, x.mean(0) - params["mean"]
    rate = jnp.maximum(1 / count, MIN_UPDATE_RATE)
    variance = (1 - rate) * (params["variance"] + rate * shift**2) + rate * x.var(0)
    return {"count": count, "mean": params["mean"] + rate * shift, "variance": variance}


class StridedCNN(nn.Module):
    """Encodes images [n, rows, columns, ...] as [n, features].

    Each convolution's stride is its kernel size, 4 and then 2, so it is one matrix product. Layers
    are added until the feature map is at most `MAX_FEATURE_MAP_SIDE` wide. The first layer also
    gives keypoints, as in Levine et al. (2016), from which relative positions are easy to learn.
    """

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        # Fused into the transposition, the code that made `x` would not be vectorised on a CPU.
        x = jax.lax.optimization_barrier(x.reshape(*x.shape[:3], -1))
        x = Linear(16, 2**0.5)(extract_patches(x, 4))
        keypoints, x = locate_keypoints(x), nn.relu(x)
        while max(x.shape[1:3]) > MAX_FEATURE_MAP_SIDE:
            x = nn.relu(Linear(32, 2**0.5)(extract_patches(x, 2)))
        return concatenate_features([x, KEYPOINT_SCALE * keypoints])


def locate_keypoints(logits: jax.Array) -> jax.Array:
    """Return each channel's mean position in [-1, 1] under a spatial softmax: [n, 2, channels]."""
    count, rows, columns, channels = logits.shape
    grid = np.meshgrid(np.linspace(-1, 1, rows), np.linspace(-1, 1, columns), indexing="ij")
    weights = nn.softmax(logits.reshape(count, -1, channels), 1)
    return jnp.einsum("ap,npc->nac", np.array(grid, np.float32).reshape(2, -1), weights)


def extract_patches(images: jax.Array, size: int) -> jax.Array:
    """Cut [n, rows, columns, c], padded with zeros, into [n, rows', columns', size * size * c]."""
    count, rows, columns, _ = images.shape
    padded = jnp.pad(images, [(0, 0), (0, -rows % size), (0, -columns % size), (0, 0)])
    grid = count, padded.shape[1] // size, padded.shape[2] // size
    return padded.reshape(*grid[:2], size, grid[2], -1).swapaxes(2, 3).reshape(*grid, -1)


def is_image(shape: tuple[int, ...]) -> bool:
    """Return whether one observation's array of this `shape` gets convolutions."""
    return len(shape) in (2, 3) and min(shape[:2]) >= MIN_IMAGE_SIDE


class ObservationEncoder(nn.Module):
    """Normalises each array of observations [n, ...], and joins them into [n, features]."""

    @nn.compact
    def __call__(self, observations: Observation) -> jax.Array:
        features = []
        for index, leaf in enumerate(jax.tree.leaves(observations)):
            x = RunningNormalizer(name=f"normalizer_{index}")(leaf)
            features.append(StridedCNN(name=f"cnn_{index}")(x) if is_image(x.shape[1:]) else x)
        return concatenate_features(features)


def update_encoder_statistics(params: Params, observations: Observation) -> Params:
    """Return an `ObservationEncoder`'s parameters after `observations` [n, ...]."""
    leaves = {f"normalizer_{index}": x for index, x in enumerate(jax.tree.leaves(observations))}
    return params | {name: update_normalizer(params[name], x) for name, x in leaves.items()}
