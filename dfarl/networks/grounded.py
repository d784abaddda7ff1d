"""A painted head that learns what the observation says about each symbol."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from dfarl.errors import DfarlError, require_integer
from dfarl.networks.heads import PaintedHead
from dfarl.networks.layers import (
    MAX_COORDINATE_COUNT,
    FourierFeatures,
    Linear,
    concatenate_features,
    init_normal,
)
from dfarl.networks.protocol import Embedding


class GroundedHead(PaintedHead):
    """Projects each view onto the symbols' vectors, and learns a view if there is none.

    An array with positions and channels is a view, and a learned softmax says which channel
    shows each symbol. Unless that is `declared`, a perceptron also makes a view of its own from the
    whole observation, with a channel for each symbol.

    Attributes:
        tokens: positions in that view.
        declared: channel i of the first array with positions is known to show symbol i.
    """

    tokens: int = 8
    declared: bool = False

    def __post_init__(self) -> None:
        require_integer("tokens", self.tokens, 1, 256)
        super().__post_init__()

    @nn.compact
    def __call__(self, observation: Any, embedding: Embedding, actions: int) -> jax.Array:
        return self._compute_grounded(observation, embedding, actions)

    def _compute_grounded(self, observation: Any, embedding: Embedding, actions: int) -> jax.Array:
        if embedding.symbols is None:
            raise DfarlError("the grounded head needs the named or the symmetric encoder")
        leaves = jax.tree.leaves(self._encode_observation(observation))
        leaves = [
            self._normalize_range(f"range_{index}", leaf) for index, leaf in enumerate(leaves)
        ]
        symbol_vectors = embedding.symbols[:, :-1] - embedding.symbols[:, -1:]

        count = len(symbol_vectors)
        views = [leaf.reshape(count, -1, leaf.shape[-1]) for leaf in leaves if leaf.ndim > 2]
        encoded = [leaf for leaf in leaves if leaf.size <= MAX_COORDINATE_COUNT * count]
        encoded += [
            self._project_view(index, view, symbol_vectors) for index, view in enumerate(views)
        ]
        long_vectors = any(
            leaf.ndim <= 2 and leaf.size > MAX_COORDINATE_COUNT * count for leaf in leaves
        )
        if long_vectors or not (views and self.declared):
            encoded += self._learn_view(
                concatenate_features(leaves), symbol_vectors, gain=0.1 if views else 1.0
            )
        task = jnp.concatenate([embedding.task, embedding.symbols[:, -1]], -1)
        return self._compute_q_outputs(concatenate_features(encoded), task, embedding, actions)

    def _project_view(self, index: int, view: jax.Array, symbol_vectors: jax.Array) -> jax.Array:
        """Project `view` [n, positions, channels] onto `symbol_vectors` [n, letters, c]."""
        channels, (letters, width) = view.shape[-1], symbol_vectors.shape[1:]
        if self.declared and index == 0:
            shows = jnp.eye(channels, letters, dtype=jnp.float32)
            # One more position marks the absent channels. Without it, the network infers presence
            # from signal strength, and then prefers to be near the goals of later stages.
            view = jnp.concatenate([view, 1.0 * ~view.any(1, keepdims=True)], 1, dtype=view.dtype)
        else:
            logits = self.param(f"shows_{index}", init_normal(0.05), (channels, letters))
            shows = nn.softmax(3 * logits, 0)
        own = self.param(f"own_{index}", init_normal(0.05), (channels, width))
        # With a threshold, a channel can respond only to what is near, such as a hazard.
        threshold = self.param(f"threshold_{index}", init_normal(0.5), (width,))
        return nn.relu(2 * view @ (shows @ symbol_vectors + own) - threshold)

    def _learn_view(self, x: jax.Array, symbol_vectors: jax.Array, gain: float) -> list[jax.Array]:
        """Return a view that is learned from features [n, f], and the unprojected features."""
        letters, features = symbol_vectors.shape[1], FourierFeatures(name="waves")(x)
        hidden = nn.relu(Linear(self.width, 2**0.5, name="features")(features))
        made = Linear(self.tokens * (letters + 2), gain, name="tokens")(hidden)
        made = made.reshape(len(x), self.tokens, -1)
        return [
            features[:, x.shape[1] :],
            made[..., :letters] @ symbol_vectors,
            made[..., letters:],
        ]
