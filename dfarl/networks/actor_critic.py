"""A head for continuous and mixed actions: a Gaussian actor and a critic."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from dfarl.networks.normalized import NormalizedHead, TaskConditionedMLP
from dfarl.networks.protocol import Actor, Embedding, Gaussian, HeadInputs, Params
from dfarl.worlds.protocol import Observation

# At this temperature, the log of the actor's standard deviation lies in this range.
REFERENCE_TEMPERATURE, MIN_LOG_STD, MAX_LOG_STD = 0.003, -3.5, 0.5


class ActorCriticHead(NormalizedHead):
    """Adds an actor to the normalised head, whose perceptron becomes the critic.

    Attributes:
        vector_size: the dimensions of the world's box of actions.
    """

    width: int = 192
    vector_size: int = 1

    def setup(self) -> None:
        super().setup()
        self.actor_network = TaskConditionedMLP(self.width, self.depth)

    @property
    def actor(self) -> Actor:
        return self

    def __call__(self, observation: Observation, embedding: Embedding, actions: int) -> jax.Array:
        vectors = jnp.tanh(self.apply_actor(observation, embedding, actions).mean)
        return self.apply_critic(observation, embedding, vectors, actions)

    def apply_actor(self, observation: Observation, embedding: Embedding, actions: int) -> Gaussian:
        features = jax.lax.stop_gradient(self.observation_encoder(observation))
        outputs = self.actor_network(features, embedding, 2 * self.vector_size)
        mean, spread = jnp.split(outputs, 2, -1)
        return Gaussian(mean, MIN_LOG_STD + (MAX_LOG_STD - MIN_LOG_STD) * nn.sigmoid(spread + 2))

    def apply_critic(
        self, observation: Observation, embedding: Embedding, vectors: jax.Array, actions: int
    ) -> jax.Array:
        features = jnp.concatenate([self.observation_encoder(observation), vectors], -1)
        return self.compute_q_outputs(features, embedding, actions)

    @nn.nowrap
    def compute_distribution(
        self, params: Params, inputs: HeadInputs, temperature: jax.Array
    ) -> Gaussian:
        mean, log_std = self.apply_to_pairs(params, inputs, "apply_actor")
        return Gaussian(mean, log_std + jnp.log(temperature / REFERENCE_TEMPERATURE) / 2)

    @nn.nowrap
    def evaluate_vectors(self, params: Params, inputs: HeadInputs, vectors: jax.Array) -> jax.Array:
        return self.apply_to_pairs(params, inputs, "apply_critic", vectors)
