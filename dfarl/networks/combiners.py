"""A combiner: one embedding for a conjunction, from those of its conjuncts."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from dfarl.automata.dfa import NEVER
from dfarl.errors import require_integer
from dfarl.networks.layers import Linear, gather_states
from dfarl.networks.protocol import Combiner, Embedding

DEAD_DISTANCE = 10_000.0  # stands for `NEVER`, whose square would lose all precision
MAX_WORD_COUNT = 2**18  # a larger alphabet gets shorter words
MAX_TRAINING_WORD_LENGTH = 3
MAX_TOTAL_WEIGHT = 2.0  # that of 4 equal conjuncts; a larger sum makes a trained policy cycle


class PoolingCombiner(Combiner):
    """Sums the conjuncts' embeddings, and adds what each symbol does to the whole conjunction.

    The conjunction's distance is the Euclidean norm of its conjuncts', since work on several
    overlaps. Each conjunct is weighted by its share of that norm, through a learned gate. No weight
    depends on the number of conjuncts.

    Attributes:
        word_length: if 2 or more, also compute the `word_gains` of words up to this long, for the
            lookahead head. Training uses at most 3 letters, with the same weights.
    """

    word_length: int = 0

    def __post_init__(self) -> None:
        require_integer("word_length", self.word_length, 0, 8)
        super().__post_init__()

    @nn.nowrap
    def for_training(self) -> "PoolingCombiner":
        return self.clone(word_length=min(self.word_length, MAX_TRAINING_WORD_LENGTH))

    @nn.compact
    def __call__(self, embeddings: Embedding, states: jax.Array) -> Embedding:
        assert embeddings.successors is not None and embeddings.goal_distance is not None
        table = embeddings.successors
        distances = jnp.where(
            embeddings.goal_distance == NEVER, DEAD_DISTANCE, embeddings.goal_distance
        ).astype(jnp.float32)
        rows, own = _gather((embeddings, distances), states)  # [k, m, conjuncts, ...]
        after = _gather(distances, _gather(table, states))
        norm, next_norm = _compute_norm(own), _compute_norm(after)
        shares = own / jnp.maximum(norm, 1)[..., None]
        gain, rejects = norm[..., None] - next_norm, next_norm >= DEAD_DISTANCE
        roles = [rejects, next_norm == 0, jnp.where(rejects, 0, jnp.clip(gain, -2, 2))]
        features = jnp.stack(roles, -1, dtype=jnp.float32)  # [k, m, symbols, 3]

        capped = shares / jnp.maximum(shares.sum(-1, keepdims=True) / MAX_TOTAL_WEIGHT, 1)

        def pool(name: str, x: jax.Array) -> jax.Array:
            gates = 1 + (1 - shares[..., None]) * self.param(
                name, nn.initializers.zeros, x.shape[-1:], jnp.float32
            )
            weights = jnp.expand_dims(capped[..., None] * gates, range(3, x.ndim - 1))
            return (weights * x).sum(2)

        def average(x: jax.Array) -> jax.Array:
            return (jnp.expand_dims(shares**2, range(3, x.ndim)) * x).sum(2)

        combined = Embedding(
            average(rows.task),
            distance=jnp.where(norm < DEAD_DISTANCE, norm, 0),
            harms=None if rows.harms is None else jnp.stack([gain < 0, rejects], -1),
            landmarks=None if rows.landmarks is None else rows.landmarks.any(2),
            word_gains=self._compute_word_gains(table, distances, states, norm),
        )
        if rows.symbols is None:
            by_symbol = features.reshape(*norm.shape, -1)
            task = pool("task_gate", rows.task)
            return combined._replace(task=task + Linear(task.shape[-1], name="roles")(by_symbol))

        # A head reads each letter relative to the blank, so the differences add up.
        blank = rows.symbols[..., -1:, :]
        symbols = pool("symbol_gate", rows.symbols - blank) + average(blank)
        symbols += Linear(symbols.shape[-1], name="roles")(features)
        following = rows.following
        if following is not None:
            following = pool("following_gate", following.swapaxes(-1, -2)).swapaxes(-1, -2)
        concentration = (shares**4).sum(-1, keepdims=True)  # 1 over the number of equal conjuncts
        task = jnp.concatenate([combined.task, concentration], -1)
        return combined._replace(task=task, symbols=symbols, following=following)

    def _compute_word_gains(
        self, table: jax.Array, distances: jax.Array, states: jax.Array, norm: jax.Array
    ) -> tuple[jax.Array, ...] | None:
        if self.word_length < 2:
            return None
        table, letter_count = table[..., :-1], table.shape[-1] - 1
        # A word is a prefix, which moves the conjuncts, and two letters, which index a table.
        prefixes, suffixes, gains = states, _gather(distances**2, table), list[jax.Array]()
        for length in range(1, self.word_length + 1):
            if length > 2 and letter_count**length > MAX_WORD_COUNT:
                break
            if length == 2:
                suffixes = _gather(suffixes, table)
            elif length > 2:
                prefixes = _gather(table, prefixes)
            # Fused with the gathers above, or written as a reduction, this is 25 times slower.
            prefixes, suffixes = jax.lax.optimization_barrier((prefixes, suffixes))
            squares = sum(_gather(suffixes, x) for x in jnp.unstack(prefixes, axis=2))
            gains.append(jnp.expand_dims(norm, range(2, 2 + length)) - jnp.sqrt(squares))
        return tuple(gains)


def make_no_combiner() -> None:
    """The kind "none": the policy unfolds a conjunction's product, and cannot train on one."""


def _gather[Tree](values: Tree, states: jax.Array) -> Tree:
    """Return `values` [k, states, ...] at `states` [k, ...]."""
    rows = gather_states(values, states.reshape(len(states), -1))
    return jax.tree.map(lambda leaf: leaf.reshape(*states.shape, *leaf.shape[2:]), rows)


def _compute_norm(distances: jax.Array) -> jax.Array:
    """Return the Euclidean norm over the conjuncts of `distances` [k, m, conjuncts, ...]."""
    return jnp.sqrt((distances**2).sum(2))
