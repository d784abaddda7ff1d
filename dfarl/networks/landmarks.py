"""A grounded head that also checks that the goals of all later stages stay reachable."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from dfarl.errors import DfarlError
from dfarl.networks.grounded import GroundedHead
from dfarl.networks.layers import FourierFeatures, Linear, concatenate_features, gather_max
from dfarl.networks.protocol import Embedding

INITIAL_LOGIT, LOGIT_GAIN, MAX_LOGIT = 2.0, 4.0, 30.0


class LandmarkHead(GroundedHead):
    """Adds the lowest log-probability that one of the task's landmarks is still reachable.

    A *landmark* is a symbol that the task needs at some stage. The probability depends on the
    observation and the action alone, so what short tasks teach holds in a task of any length.
    """

    @nn.compact
    def __call__(self, observation: Any, embedding: Embedding, actions: int) -> jax.Array:
        if embedding.landmarks is None:
            raise DfarlError("the landmark head needs the named encoder")
        features = concatenate_features(self._encode_observation(observation))
        features = self._normalize_range("landmark_range", features)
        features = FourierFeatures(name="landmark_waves")(features)
        hidden = nn.relu(Linear(self.width // 2, 2**0.5, name="landmark_features")(features))
        symbol_count = embedding.landmarks.shape[-1]
        logits = LOGIT_GAIN * Linear(actions * symbol_count, 0.02, name="landmarks")(hidden)
        logits = INITIAL_LOGIT + logits.reshape(-1, actions, symbol_count)
        lowest = -gather_max(jnp.where(embedding.landmarks[:, None], -logits, -MAX_LOGIT))
        reachability = nn.log_sigmoid(lowest[..., 0])
        return self._compute_grounded(observation, embedding, actions) + reachability
