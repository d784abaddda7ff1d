"""A task encoder that knows each symbol by its role in the task."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from dfarl.errors import require_integer
from dfarl.networks.layers import Linear, to_finite_distance
from dfarl.networks.protocol import Embedding
from dfarl.networks.roles import RoleEncoder, Roles, gather_successors, mix_successors


class SymmetricEncoder(RoleEncoder):
    """Keeps a vector for each state and symbol. One set of weights serves any table.

    Renaming the letters permutes the embedding's letter axes and changes nothing else.
    """

    width: int = 16
    rounds: int = 3
    channels: int = 8
    measures: int = 3

    def __post_init__(self) -> None:
        require_integer("the encoder's width", self.width, 1, 1024)
        for name in ("rounds", "channels", "measures"):
            require_integer(name, getattr(self, name), 1, 256)
        super().__post_init__()

    @nn.compact
    def encode(self, roles: Roles) -> Embedding:
        table = roles.table
        moves, relevant = roles.moves[..., None], roles.moves | roles.rejects
        role = Linear(self.width, 2.0, name="role")(roles.features)

        symbols = jnp.tanh(role)
        for index in range(self.rounds):
            # Attention over a state's moves selects the successors to aggregate.
            score = Linear(1, name=f"attention_{index}")(symbols)[..., 0]
            ahead = mix_successors(roles.compute_attention(score), table, symbols)
            summary = Linear(self.width, name=f"summary_{index}")(_pool_symbols(symbols, relevant))
            update = Linear(self.width, name=f"ahead_{index}")(ahead)
            symbols = jnp.tanh(role + update + moves * gather_successors(table, summary))

        task = jnp.concatenate(
            [_pool_symbols(symbols, relevant), roles.near / 4, 0.6**roles.near * 2], -1
        )
        relative = symbols[..., :-1, :] - symbols[..., -1:, :]
        matters = Linear(self.measures, use_bias=False, name="matters")(relative).swapaxes(-1, -2)
        symbol_vectors = Linear(self.channels, 2.0, name="colour")(symbols)
        return Embedding(
            task, symbol_vectors, gather_successors(table, matters), to_finite_distance(roles.far)
        )


def _pool_symbols(symbols: jax.Array, relevant: jax.Array) -> jax.Array:
    """Summarise a state's symbols so that letters which it ignores make little difference."""
    weights = relevant / jnp.sqrt(1 + relevant.sum(-1, keepdims=True, dtype=jnp.float32))
    return (weights[..., None, :] @ symbols)[..., 0, :]
