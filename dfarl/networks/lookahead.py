"""A painted head that can weigh the order of several open subgoals on a grid."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from dfarl.errors import DfarlError
from dfarl.networks.heads import PaintedHead
from dfarl.networks.layers import init_constant, init_normal
from dfarl.networks.protocol import Embedding

# In steps: the initial worth of a stage in a word of 3 letters, and an inverse temperature.
INITIAL_WORD_GAIN, WORD_SHARPNESS = 4.0, 2.0


class LookaheadHead(PaintedHead):
    """Adds, for each cell, its proximity to the letters that are relevant after entering it.

    Symbol vectors cannot do this: letters in the same role get the same vector, which hides which
    cells hold the same letter and which letter follows which. It is one forward pass, with no
    search. It needs the symmetric encoder, and takes the view to be a torus.
    """

    @nn.compact
    def __call__(self, observation: jax.Array, embedding: Embedding, actions: int) -> jax.Array:
        symbols, following = embedding.symbols, embedding.following
        observation = self._encode_observation(observation)
        if symbols is None or following is None or observation.ndim != 4:
            raise DfarlError("the lookahead head needs the symmetric encoder and a grid view")
        count, rows, columns, channels = observation.shape
        letters, cells = following.shape[-1], rows * columns
        everything = observation.reshape(count, cells, -1).swapaxes(1, 2)
        view = everything[:, :letters]
        offsets, lengths = _compute_torus_offsets(rows, columns)

        # A soft minimum of the distance from each cell to each letter, obstacles ignored.
        weights = np.exp(-3.0 * lengths[offsets], dtype=np.float32)
        nearness = jnp.log(view.reshape(-1, cells) @ weights + 1e-9) / 9 + 0.75
        relative = following.at[:, :-1].add(-following[:, -1:]).reshape(count, -1, letters)
        fields = (relative @ nearness.reshape(view.shape)).reshape(*following.shape[:3], cells)
        *on_letters, on_blank = jnp.unstack(fields, axis=1)
        ahead = on_blank + sum(field * view[:, i, None] for i, field in enumerate(on_letters))
        symbol_vectors = (symbols[:, :-1] - symbols[:, -1:]).swapaxes(1, 2) @ view
        # The channel after the letters is the agent's, and never changes.
        if channels > letters + 1:
            shape = (symbol_vectors.shape[1], channels - letters - 1)
            symbol_vectors += (
                self.param("others", init_normal(0.5), shape) @ everything[:, letters + 1 :]
            )

        # With channels first, mixing channels and mixing cells are both plain matrix products.
        x = jnp.concatenate([symbol_vectors, ahead], 1).swapaxes(0, 1)
        fading = np.linspace(0.3, 0.8, len(x))[:, None] ** lengths * (lengths > 0)
        for index in range(self.depth - 1):
            kernel = self.param(f"around_{index}", init_constant(fading))
            around = jnp.tanh(self._mix(f"gate_{index}", x @ kernel[:, offsets], len(x)))
            x += self._mix(f"own_{index}", x, len(x)) * around
        painted = self._mix("summary", x, 4).swapaxes(0, 1)
        if embedding.word_gains is not None:
            scores = self._attend_to_words(
                embedding, view, lengths[offsets], rows // 2 * columns + columns // 2
            )
            painted = jnp.concatenate([painted, scores], 1)
        task = jnp.concatenate([embedding.task, symbols[:, -1]], -1)
        return self._compute_q_outputs(painted, task, embedding, actions)

    def _attend_to_words(
        self, embedding: Embedding, view: jax.Array, lengths: np.ndarray, centre: int
    ) -> jax.Array:
        """Return each cell's soft maximum, over words, of their gain less their path length.

        `view` is [n, letters, cells] and `lengths` int[cells, cells]. The result is [n, 2, cells]:
        the scores of the words that start at each cell, and near it, relative to the centre's.
        """
        assert embedding.word_gains is not None and embedding.distance is not None
        (count, letters, cells), gains = view.shape, embedding.word_gains
        # A longer word leaves less of the task to the estimate, so its gain counts for less.
        gain_weight = self.param("word_gain", init_constant(INITIAL_WORD_GAIN)) * (3 / len(gains))
        costs = self.param("word_costs", init_constant(np.arange(lengths.max() + 1.0)))
        kernel = jnp.exp(-WORD_SHARPNESS * costs)[
            np.where(lengths, lengths, min(2, len(costs) - 1))
        ]
        best = functools.reduce(jnp.maximum, (x.reshape(count, -1).max(1) for x in gains))
        needed = embedding.distance[:, None, None] - 1e-3

        def weigh(gain: jax.Array) -> jax.Array:  # [n, prefixes, last letter]
            relative = gain.reshape(count, -1, letters) - best[:, None, None]
            return jnp.exp(jnp.maximum(WORD_SHARPNESS * gain_weight * relative, -30))

        def stop(gain: jax.Array) -> jax.Array:  # only a word that accepts may be shorter
            return weigh(gain) * (gain.reshape(count, -1, letters) > needed) @ view

        # `values[n, word, cell]` sums over the words that continue `word` at `cell`. The longest
        # words need no cell for their last letter, which saves most of the memory.
        nearness = view @ kernel
        pairs = jnp.concatenate([view[:, None, i] * nearness for i in range(letters)], 1)
        values = weigh(gains[-1]).reshape(count, -1, letters**2) @ pairs + stop(gains[-2])
        for gain in reversed(gains[:-2]):
            onward = (values @ kernel).reshape(count, -1, letters, cells)
            values = sum(onward[:, :, i] * view[:, None, i] for i in range(letters)) + stop(gain)
        starts = values * ((gains[0] > 0)[:, None] @ view > 0)
        nearby = starts @ jnp.exp(-WORD_SHARPNESS * costs)[lengths]
        scores = jnp.log(jnp.concatenate([starts, nearby], 1) + 1e-25) / WORD_SHARPNESS
        return jnp.maximum(scores - scores[:, 1:, centre, None], -3)

    def _mix(self, name: str, x: jax.Array, channels: int) -> jax.Array:
        """Apply a dense layer over the first axis."""
        kernel = self.param(name, init_normal(len(x) ** -0.5), (channels, len(x)))
        bias = self.param(f"{name}_bias", nn.initializers.zeros, (channels, 1), jnp.float32)
        return (kernel @ x.reshape(len(x), -1) + bias).reshape(channels, *x.shape[1:])


def _compute_torus_offsets(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """The offset between each two cells, int[cells, cells], and each offset's length in steps."""
    row, column = np.divmod(np.arange(rows * columns), columns)
    offsets = (row[:, None] - row) % rows * columns + (column[:, None] - column) % columns
    return offsets, np.minimum(row, rows - row) + np.minimum(column, columns - column)
