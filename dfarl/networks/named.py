"""A task encoder that knows each symbol by its name as well as its role."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from dfarl.errors import require_integer
from dfarl.networks.layers import Linear, apply_rms_relu, to_finite_distance
from dfarl.networks.protocol import Embedding
from dfarl.networks.roles import RoleEncoder, Roles, find_landmarks, mix_successors


class NamedEncoder(RoleEncoder):
    """Keeps one vector for each state, made from the roles of all symbols in their order.

    It can learn what sets the symbols apart in a world, such as where each lies or that one spoils
    another. So its weights serve one alphabet.
    """

    width: int = 64
    rounds: int = 3
    channels: int = 8

    uses_symbol_names = True

    def __post_init__(self) -> None:
        require_integer("the encoder's width", self.width, 1, 1024)
        for name in ("rounds", "channels"):
            require_integer(name, getattr(self, name), 1, 256)
        super().__post_init__()

    @nn.compact
    def encode(self, roles: Roles) -> Embedding:
        table = roles.table
        inputs = [roles.features.reshape(*roles.far.shape, -1), roles.near / 4]
        states = Linear(self.width, 2.0, name="roles")(jnp.concatenate(inputs, -1))
        attention = roles.compute_attention()
        for index in range(self.rounds):
            own = nn.relu(states)
            both = jnp.concatenate([own, mix_successors(attention, table, own)], -1)
            states += Linear(self.width, 0.7, name=f"ahead_{index}")(both)
        task = apply_rms_relu(states)

        def project_by_symbol(name: str, gain: float) -> jax.Array:
            symbol_vectors = Linear(table.shape[-1] * self.channels, gain, name=name)(task)
            return symbol_vectors.reshape(*table.shape, self.channels)

        # A symbol's vector sums terms for its role, the state, and the state that it leads to.
        onward = jnp.take_along_axis(project_by_symbol("onward", 0.5), table[..., None], -3)
        symbol_vectors = Linear(self.channels, 2.0, name="role")(
            roles.features
        ) + project_by_symbol("here", 0.3)
        symbol_vectors += roles.moves[..., None] * onward
        harms = jnp.stack([roles.gain < 0, roles.rejects], -1)
        distance, landmarks = to_finite_distance(roles.far), find_landmarks(roles)
        return Embedding(task, symbol_vectors, distance=distance, harms=harms, landmarks=landmarks)
