"""A head that assumes nothing about the scale or the layout of a world's observations."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from dfarl.networks.layers import (
    Linear,
    apply_rms_relu,
    concatenate_features,
    init_constant,
    require_perceptron_size,
)
from dfarl.networks.observations import ObservationEncoder, update_encoder_statistics
from dfarl.networks.protocol import Embedding, Head, Params
from dfarl.networks.scales import LogSigmoidScale, ValueScale
from dfarl.worlds.protocol import Observation

# In the logit of Q. Values start low, since unearned ones take many updates to decay.
INITIAL_OUTPUT, INITIAL_STAGE_COST = -1.0, 1.0


class TaskConditionedMLP(nn.Module):
    """A perceptron of `features` [n, f], whose first layer the task scales and shifts."""

    width: int
    depth: int

    @nn.compact
    def __call__(self, features: jax.Array, embedding: Embedding, output_size: int) -> jax.Array:
        task = concatenate_features([embedding.task, embedding.symbols])
        gain, shift = jnp.split(Linear(2 * self.width, name="task")(task), 2, -1)
        x = apply_rms_relu(Linear(self.width, name="features")(features) * (1 + gain) + shift)
        for index in range(1, self.depth):
            x = apply_rms_relu(Linear(self.width, name=f"hidden_{index}")(x))
        return Linear(output_size, 0.1, name="output")(x)


class NormalizedHead(Head):
    """An `ObservationEncoder` and a dueling `TaskConditionedMLP`, on the "log" value scale."""

    width: int = 128
    depth: int = 2

    def __post_init__(self) -> None:
        require_perceptron_size(self.width, self.depth)
        super().__post_init__()

    def setup(self) -> None:
        self.observation_encoder = ObservationEncoder()
        self.q_network = TaskConditionedMLP(self.width, self.depth)
        self.stage_cost = self.param("stage_cost", init_constant(INITIAL_STAGE_COST))

    @property
    def value_scale(self) -> ValueScale:
        return LogSigmoidScale()

    def __call__(self, observation: Observation, embedding: Embedding, actions: int) -> jax.Array:
        return self.compute_q_outputs(self.observation_encoder(observation), embedding, actions)

    def compute_q_outputs(
        self, features: jax.Array, embedding: Embedding, actions: int
    ) -> jax.Array:
        value, advantages = jnp.split(self.q_network(features, embedding, 1 + actions), [1], -1)
        stage_count = 1 if embedding.distance is None else embedding.distance[:, None]
        value += INITIAL_OUTPUT - self.stage_cost * stage_count
        return value + advantages - advantages.mean(-1, keepdims=True)

    @nn.nowrap
    def update_statistics(self, params: Params, observations: Observation) -> Params:
        updated = update_encoder_statistics(params["observation_encoder"], observations)
        return params | {"observation_encoder": updated}
