"""A grounded head that also learns which symbol each action will read."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from dfarl.automata.dfa import NEVER
from dfarl.errors import DfarlError, require_choice
from dfarl.networks.grounded import GroundedHead
from dfarl.networks.layers import FourierFeatures, Linear, concatenate_features
from dfarl.networks.protocol import Embedding, HeadInputs, Params, Prediction, Transitions

RISK_WEIGHT = 5.0  # how many times its probability a setback or a rejection counts
HAZARD_PENALTY = 1.0  # in log Q, taken off both, so that they trail any action that is merely slow
INITIAL_SETBACK_COST = 1.5  # in log Q, what a setback is taken to cost before that is learned


class Forecast(NamedTuple):
    """What an `OutcomeHead` expects of each action.

    Attributes:
        outputs: [n, actions], the outcomes' values weighted by their probabilities.
        kept: [n, actions], the value if the task is neither set back nor rejected.
        set_back: [n], the value if it is set back.
        logits: [n, symbols + 1, actions], of the symbol that is read, or last of the world's end.
    """

    outputs: jax.Array
    kept: jax.Array
    set_back: jax.Array
    logits: jax.Array


class OutcomeHead(GroundedHead):
    """Values each outcome of an action apart, and weighs them by a learned forecast of the label.

    The value is discontinuous at a hazard's border, and smoothing it closes narrow passages. Here
    the values are smooth, and the discontinuity is in the forecast. That ignores
    the task, so every transition trains it.
    """

    scale: str = "steps"

    def __post_init__(self) -> None:
        require_choice("the outcome head's scale", self.scale, ("steps",))
        super().__post_init__()

    def __call__(self, observation: Any, embedding: Embedding, actions: int) -> jax.Array:
        return self.forecast(observation, embedding, actions).outputs

    @nn.nowrap
    def predict(self, params: Params, inputs: HeadInputs, transitions: Transitions) -> Prediction:
        """Fit the value of the outcome that each step had, and the forecast of its label."""
        forecast, next_distances = (
            self.apply_to_pairs(params, inputs, "forecast"),
            transitions.next_distances,
        )
        is_taken = jax.nn.one_hot(transitions.choices, forecast.kept.shape[-1], dtype="f4")
        kept = (forecast.kept * is_taken).sum(-1)
        taken = jnp.where(next_distances > transitions.distances, forecast.set_back, kept)
        is_terminated = transitions.terminated & (next_distances > 0)
        logits = (forecast.logits * is_taken[..., None, :]).sum(-1)
        labels = jnp.where(is_terminated, logits.shape[-1] - 1, transitions.symbols)
        return Prediction(
            taken,
            forecast.outputs.max(-1),
            mask=~(is_terminated | (next_distances == NEVER)),
            auxiliary_loss=optax.softmax_cross_entropy_with_integer_labels(logits, labels),
        )

    @nn.compact
    def forecast(self, observation: Any, embedding: Embedding, actions: int) -> Forecast:
        if embedding.harms is None:
            raise DfarlError("the outcome head needs the named encoder")
        values = self._compute_grounded(observation, embedding, actions + 1)
        kept, set_back = values[:, :-1], values[:, -1:] - INITIAL_SETBACK_COST
        lost = (
            jnp.log(self.value_scale.get_min_target(embedding.distance))[:, None] - HAZARD_PENALTY
        )

        encoded = self._normalize_range(
            "label_range", concatenate_features(self._encode_observation(observation))
        )
        encoded = FourierFeatures(name="label_waves")(encoded)
        hidden = nn.relu(Linear(self.width // 2, 2**0.5, name="label_features")(encoded))
        logits = 2 * Linear((embedding.harms.shape[1] + 1) * actions, 0.5, name="labels")(hidden)
        logits = logits.reshape(len(logits), -1, actions)

        probabilities = nn.softmax(logits, 1)
        back, fatal = jnp.unstack(
            (embedding.harms[..., None] * probabilities[:, :-1, None]).sum(1), axis=1
        )
        fatal += probabilities[:, -1]
        safe = nn.relu(1 - back - fatal) / RISK_WEIGHT
        outputs = (safe * kept + back * (set_back - HAZARD_PENALTY) + fatal * lost) / (
            safe + back + fatal
        )
        return Forecast(outputs, kept, set_back[:, 0], logits)
