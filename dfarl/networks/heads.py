"""The paper's Q head, and the painted head that the others build on."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from dfarl.errors import DfarlError, require_integer, require_number
from dfarl.networks.layers import (
    Linear,
    apply_rms_relu,
    concatenate_features,
    flatten_rows,
    init_constant,
    init_normal,
    map_unique,
    require_perceptron_size,
)
from dfarl.networks.protocol import Embedding, Head
from dfarl.networks.scales import ValueScale, make_value_scale


class CNN(nn.Module):
    """The paper's observation encoder: unpadded 2x2 convolutions over [n, rows, columns, c]."""

    channels: tuple[int, ...] = (16, 32, 64)

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if x.ndim != 4 or min(x.shape[1:3]) <= len(self.channels):
            raise DfarlError(
                f"the CNN needs images of more than {len(self.channels)} rows and columns, but "
                f"observations have the shape {x.shape[1:]}"
            )
        for index, channels in enumerate(self.channels):
            # Inside a loop on a CPU, `nn.Conv` is over ten times slower than this product.
            corners = [x[:, :-1, :-1], x[:, :-1, 1:], x[:, 1:, :-1], x[:, 1:, 1:]]
            x = nn.relu(
                Linear(channels, 2**0.5, name=f"conv_{index}")(jnp.concatenate(corners, -1))
            )
        return x


class _Perceptron(Head):
    observation_encoder: nn.Module | None = None
    width: int = 128
    depth: int = 2

    def __post_init__(self) -> None:
        require_perceptron_size(self.width, self.depth)
        super().__post_init__()

    def _encode_observation(self, observation: Any) -> Any:
        encoder = self.observation_encoder
        return observation if encoder is None else encoder(observation)

    def _apply_first_layer(self, encoded: jax.Array) -> jax.Array:
        return Linear(self.width, 2**0.5, name="observation")(flatten_rows(encoded))

    def _apply_layers(
        self, x: jax.Array, task: jax.Array, actions: int, activation: Any
    ) -> jax.Array:
        # The first layer sums over its two inputs, so that both start at the same scale.
        x = activation(x + Linear(self.width, use_bias=False, name="task")(task))
        for index in range(1, self.depth):
            x = activation(Linear(self.width, 2**0.5, name=f"hidden_{index}")(x))
        out = Linear(1 + actions, 0.1, name="output")(x)
        return out[:, :1] + out[:, 1:] - out[:, 1:].mean(-1, keepdims=True)


class ConcatHead(_Perceptron):
    """The paper's head: the two embeddings, side by side, feed a perceptron.

    Attributes:
        views: the most distinct observations in a batch, if that is known. Each is then encoded
            once, which on one map saves half the time of an update.
    """

    width: int = 64
    views: int | None = None

    @nn.nowrap
    def with_max_distinct_observations(self, count: int) -> "ConcatHead":
        return self.clone(views=count)

    @nn.compact
    def __call__(self, observation: Any, embedding: Embedding, actions: int) -> jax.Array:
        def encode(observation: Any) -> jax.Array:
            return self._apply_first_layer(
                concatenate_features(self._encode_observation(observation))
            )

        task = concatenate_features([embedding.task, embedding.symbols])
        repeats = self.views is not None and len(task) > 2 * self.views
        encoded = (
            map_unique(encode, observation, self.views or 0) if repeats else encode(observation)
        )
        return self._apply_layers(encoded, task, actions, nn.relu)


class PaintedHead(_Perceptron):
    """A task-conditioned 1x1 convolution of each view, followed by a perceptron.

    Attributes:
        channels: the convolution's outputs, unless the encoder gives a vector for each symbol.
        scale: "linear", "log", "pessimistic" or "steps"; see `scales`. On all but the first, each
            stage that remains takes a learned amount off the output.
        caution: on the "steps" scale, the error past which the loss grows only linearly. A rejected
            task is such an error, so a higher value keeps further from hazards.
        worst: on that scale, the cost in log Q of a rejection at a task's last stage.
    """

    channels: int = 8
    scale: str = "log"
    caution: float = 1.0
    worst: float = 5.0

    def __post_init__(self) -> None:
        require_integer("channels", self.channels, 1, 256)
        require_number("caution", self.caution)
        require_number("worst", self.worst)
        make_value_scale(self.scale, self.caution, self.worst)
        super().__post_init__()

    @property
    def value_scale(self) -> ValueScale:
        return make_value_scale(self.scale, self.caution, self.worst)

    @nn.compact
    def __call__(self, observation: Any, embedding: Embedding, actions: int) -> jax.Array:
        leaves = jax.tree.leaves(self._encode_observation(observation))
        views = [leaf.reshape(len(leaf), -1, leaf.shape[-1]) for leaf in leaves if leaf.ndim > 2]
        vectors, task = [leaf for leaf in leaves if leaf.ndim <= 2], embedding.task
        if embedding.symbols is not None:
            view, *rest = views + vectors
            view = view.reshape(len(view), -1, view.shape[-1])
            painted = view @ self._make_symbol_kernel(embedding.symbols, view.shape[-1])
            task = jnp.concatenate([task, embedding.symbols[:, -1]], -1)
            return self._compute_q_outputs(
                concatenate_features([painted, *rest]), task, embedding, actions
            )
        encoded = []
        for index, view in enumerate(views):
            # A view with few positions needs more output channels, or it is a bottleneck.
            symbol_vectors = max(self.channels, math.ceil(64 / view.shape[1]))
            kernel = Linear(view.shape[-1] * symbol_vectors, name=f"palette{index or ''}")(task)
            encoded.append(view @ kernel.reshape(len(view), -1, symbol_vectors))
        if vectors:
            # A vector has no positions to share a kernel, so the task scales its features instead.
            features = Linear(self.width, 2.0, name="features")(
                self._normalize_range("range", concatenate_features(vectors))
            )
            encoded.append(features * (1 + Linear(self.width, 2.0, name="gains")(task)))
        return self._compute_q_outputs(concatenate_features(encoded), task, embedding, actions)

    def _compute_q_outputs(
        self, encoded: jax.Array, task: jax.Array, embedding: Embedding, actions: int
    ) -> jax.Array:
        scale, output = (
            self.value_scale,
            self._apply_layers(self._apply_first_layer(encoded), task, actions, apply_rms_relu),
        )
        if scale.initial_stage_cost is None or embedding.distance is None:
            return output + ValueScale.initial_output
        per_stage = self.param("per_stage", init_constant(scale.initial_stage_cost))
        return output + scale.initial_output - per_stage * embedding.distance[:, None]

    def _normalize_range(self, name: str, x: jax.Array) -> jax.Array:
        """`x` with each channel brought within 2 of zero, as far as the first examples show."""
        axes = tuple(range(max(x.ndim - 1, 1)))
        extent = self.param(name, lambda _: jnp.maximum(jnp.abs(x).max(axes) / 2, 1))
        return x / jax.lax.stop_gradient(extent)

    def _make_symbol_kernel(self, symbols: jax.Array, inputs: int) -> jax.Array:
        """Row i is letter i's vector less the blank's. Rows for further channels are learned."""
        letters = symbols[:, :-1] - symbols[:, -1:]
        count, known, symbol_vectors = letters.shape
        if inputs < known:
            raise DfarlError(
                f"this head needs channel i to show letter i, but observations have {inputs} "
                f"channels for {known} letters; the grounded head learns what they show"
            )
        others = self.param("others", init_normal(0.5), (inputs - known, symbol_vectors))
        return jnp.concatenate([letters, jnp.broadcast_to(others, (count, *others.shape))], 1)
