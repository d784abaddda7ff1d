"""A head whose weights are shared across letters, for worlds that have many."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from dfarl.errors import DfarlError, require_integer
from dfarl.networks.heads import PaintedHead
from dfarl.networks.layers import Linear, concatenate_features
from dfarl.networks.protocol import Embedding

TOKEN_WIDTH = 24


class AttentionHead(PaintedHead):
    """Makes a token of each letter's channel and its role in the task, and attends over those.

    A query can select the nearest of several goals or hazards, which a sum over channels cannot.
    No weight depends on a letter.

    Attributes:
        queries: the number of attention heads.
        layout: for each letter, the indices of its features in the flattened observation. With
            None, channel i of the first array with positions must show letter i.
    """

    queries: int = 4
    layout: tuple[tuple[int, ...], ...] | None = None

    def __post_init__(self) -> None:
        require_integer("queries", self.queries, 1, 64)
        super().__post_init__()

    @nn.compact
    def __call__(self, observation: Any, embedding: Embedding, actions: int) -> jax.Array:
        leaves = jax.tree.leaves(self._encode_observation(observation))
        if self.layout is not None:
            leaves = self._apply_layout(concatenate_features(leaves), np.array(self.layout))
        index = next((i for i, leaf in enumerate(leaves) if leaf.ndim > 2), None)
        if embedding.symbols is None or index is None:
            raise DfarlError(
                "the attention head needs the symmetric or the named encoder, and an observation "
                "[positions, channels] with a channel for each letter"
            )
        roles = embedding.symbols[:, :-1] - embedding.symbols[:, -1:]
        view, letter_count = leaves.pop(index), roles.shape[1]
        view = view.reshape(len(view), -1, view.shape[-1]).swapaxes(1, 2)
        others = [*leaves, view[:, letter_count:]] if view.shape[1] > letter_count else leaves
        view = self._standardize("view", view[:, :letter_count])

        tokens = jnp.concatenate([view, roles], -1)
        hidden = nn.relu(Linear(TOKEN_WIDTH, 2**0.5, name="tokens")(tokens))
        logits = Linear(self.queries, name="queries")(hidden)
        weights = nn.softmax(2 * (logits + Linear(self.queries, name="role_queries")(roles)), 1)
        encoded = [weights.swapaxes(1, 2) @ tokens]
        if others:
            encoded.append(self._standardize("others", concatenate_features(others)))
        task = jnp.concatenate([embedding.task, embedding.symbols[:, -1]], -1)
        return self._compute_q_outputs(concatenate_features(encoded), task, embedding, actions)

    def _apply_layout(self, features: jax.Array, layout: np.ndarray) -> list[jax.Array]:
        """Split `features` [n, f] into a view [n, positions, letters] and any other features."""
        indices = np.arange(features.shape[1])
        if layout.ndim != 2 or not np.isin(layout, indices).all():
            raise DfarlError(f"layout must list indices below {len(indices)} for each letter")
        others = np.setdiff1d(indices, layout)
        return [features[:, layout.T], *([features[:, others]] if len(others) else [])]

    def _standardize(self, name: str, x: jax.Array) -> jax.Array:
        """Shift and scale each feature, the last axis, by its moments in the first examples."""
        axes = tuple(range(x.ndim - 1))
        mean = self.param(f"{name}_mean", lambda _: x.mean(axes))
        scale = self.param(f"{name}_scale", lambda _: jnp.where(x.std(axes) > 1e-6, x.std(axes), 1))
        return (x - jax.lax.stop_gradient(mean)) / jax.lax.stop_gradient(scale)
