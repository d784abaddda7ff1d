"""Value scales: how a head's outputs map to Q-values, and the loss that fits them.

An *output* is what the network computes, and a *value* is the Q-value that it represents. A
*score* is the increasing function of the value to which the softmax and the soft maximum apply.
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from dfarl.errors import require_choice

MIN_VALUE = 0.01  # smaller values get no higher loss weight
EXTRA_STAGE_COST = 1.2  # in log Q, added to the cost of a rejection for each stage past the first


class ValueScale:
    """The identity scale, with a Huber loss. Other scales override its methods.

    Attributes:
        initial_output: what a head adds to its outputs.
        initial_stage_cost: if not None, a head subtracts a learned cost for each remaining stage,
            which starts at this value.
        safety_margin: if not None, a choice within this much of the best score rejects no task.
    """

    initial_output = -1.0
    initial_stage_cost: float | None = None
    safety_margin: float | None = None

    def convert_output_to_value(self, output: jax.Array) -> jax.Array:
        return self.convert_score_to_value(self.convert_output_to_score(output))

    def convert_output_to_score(self, output: jax.Array) -> jax.Array:
        return output

    def convert_score_to_value(self, score: jax.Array) -> jax.Array:
        return score

    def subtract_gap(self, target: jax.Array, gap: jax.Array) -> jax.Array:
        """Return the value whose score is `gap` below that of the value `target`."""
        return target - gap

    def compute_loss(self, output: jax.Array, target: jax.Array) -> jax.Array:
        """Return the elementwise loss of `output` against the value `target`."""
        return optax.huber_loss(output, target)

    def get_loss_weight(self, best_output: jax.Array) -> jax.Array:
        """Return the weight in the loss of a state whose highest output is `best_output`."""
        return jnp.ones_like(best_output)

    def get_min_target(self, goal_distance: jax.Array | None) -> jax.Array | float:
        """Return the lowest target for a state that is `goal_distance` stages from acceptance."""
        return -jnp.inf


class SigmoidScale(ValueScale):
    """The option "linear": the value and the score are a sigmoid, fitted by cross-entropy."""

    def convert_output_to_value(self, output: jax.Array) -> jax.Array:
        return nn.sigmoid(output)

    def convert_output_to_score(self, output: jax.Array) -> jax.Array:
        return nn.sigmoid(output)

    def subtract_gap(self, target: jax.Array, gap: jax.Array) -> jax.Array:
        return nn.relu(target - gap)

    def compute_loss(self, output: jax.Array, target: jax.Array) -> jax.Array:
        return nn.softplus(output) - target * output

    def get_min_target(self, goal_distance: jax.Array | None) -> jax.Array | float:
        return 0.0


class LogSigmoidScale(SigmoidScale):
    """The option "log": the score is log Q, and small values have a higher loss weight."""

    initial_output, initial_stage_cost = 0.5, 0.2

    def convert_output_to_score(self, output: jax.Array) -> jax.Array:
        return nn.log_sigmoid(output)

    def convert_score_to_value(self, score: jax.Array) -> jax.Array:
        return jnp.exp(score)

    def subtract_gap(self, target: jax.Array, gap: jax.Array) -> jax.Array:
        return target * jnp.exp(-gap)

    def get_loss_weight(self, best_output: jax.Array) -> jax.Array:
        return (nn.sigmoid(best_output) + MIN_VALUE) ** -0.5


class PessimisticScale(LogSigmoidScale):
    """The option "pessimistic": "log", with more weight on small values and on overestimates.

    The maximum over noisy outputs is biased upwards. Without these weights, an unreachable goal
    keeps about the value of a distant one. They bias the values of a stochastic world downwards.
    """

    overestimate_weight, min_value, weight_exponent = 1.6, 0.002, -0.75

    def compute_loss(self, output: jax.Array, target: jax.Array) -> jax.Array:
        weights = jnp.where(nn.sigmoid(output) > target, self.overestimate_weight, 1)
        return weights * super().compute_loss(output, target)

    def get_loss_weight(self, best_output: jax.Array) -> jax.Array:
        return (nn.sigmoid(best_output) + self.min_value) ** self.weight_exponent


@dataclasses.dataclass(frozen=True)
class StepScale(ValueScale):
    """The option "steps": the output is log Q, which is proportional to the remaining steps.

    Where the network aliases two states, a mean of values is dominated by the better one, which
    creates local maxima that trap the policy. A mean of logarithms is not. It is biased under
    stochastic transitions, so this scale is for deterministic worlds.

    Attributes:
        huber_delta: the error in log Q past which the loss is linear.
        rejection_cost: the cost in log Q of a rejection at a task's last stage.
    """

    huber_delta: float
    rejection_cost: float

    initial_output, initial_stage_cost = -0.5, 0.8
    safety_margin = 1.2  # advantage learning subtracts less than 1, and a wasted step costs 0.2

    def convert_score_to_value(self, score: jax.Array) -> jax.Array:
        return jnp.exp(jnp.minimum(score, 0))

    def subtract_gap(self, target: jax.Array, gap: jax.Array) -> jax.Array:
        return target * jnp.exp(-gap)

    def compute_loss(self, output: jax.Array, target: jax.Array) -> jax.Array:
        return optax.huber_loss(output, jnp.log(target), delta=self.huber_delta)

    def get_min_target(self, goal_distance: jax.Array | None) -> jax.Array | float:
        extra_stages = 0 if goal_distance is None else goal_distance - 1
        cost = self.rejection_cost + EXTRA_STAGE_COST * extra_stages
        return jnp.exp(-jnp.minimum(cost, 80))  # float32 underflows at exp(-87)


class LogProbabilityScale(ValueScale):
    """The planning head's: the output is log Q, fitted by cross-entropy."""

    def convert_score_to_value(self, score: jax.Array) -> jax.Array:
        return jnp.exp(score)

    def compute_loss(self, output: jax.Array, target: jax.Array) -> jax.Array:
        # The minimum keeps the logarithm finite if rounding lifts a value above 1.
        return -target * output - (1 - target) * jnp.log1p(1e-5 - jnp.exp(jnp.minimum(output, 0)))


def make_value_scale(name: str, huber_delta: float, rejection_cost: float) -> ValueScale:
    step_scale = StepScale(huber_delta, rejection_cost)
    scales = {"linear": SigmoidScale(), "log": LogSigmoidScale(), "steps": step_scale}
    scales["pessimistic"] = PessimisticScale()
    require_choice("scale", name, scales)
    return scales[name]
