"""An off-policy actor-critic over DFA tasks, for continuous and mixed actions."""

import dataclasses

import jax
import jax.numpy as jnp

from dfarl.errors import DfarlError
from dfarl.learning.losses import PreparedBatch, compute_prediction_loss, make_inputs, soft_maximum
from dfarl.learning.off_policy import Hyper, OffPolicyLearner
from dfarl.networks.actor_critic import ActorCriticHead
from dfarl.networks.protocol import Head, Prediction
from dfarl.policies.policy import Policy
from dfarl.worlds.actions import get_continuous_action_space


@dataclasses.dataclass(frozen=True)
class ActorCritic(OffPolicyLearner):
    """A `Learner` whose actor maximises log Q plus `temperature` times its entropy, as in SAC.

    The targets take the target actor's most likely vector and no entropy bonus, so a Q-value is
    still the discounted probability of acceptance. The critic chooses a mixed action's integer.
    """

    head: Head = None  # type: ignore[assignment]
    envs: int = 4
    batch_tasks: int = 2
    batch_steps: int = 128
    replay_ratio: float = 32.0

    def __post_init__(self) -> None:
        vector_size = len(get_continuous_action_space(self.world).low)
        object.__setattr__(self, "head", self.head or ActorCriticHead(vector_size=vector_size))
        if self.head.actor is None:
            raise DfarlError("the actor-critic learner needs a head with an actor")
        if self.patience:
            raise DfarlError(
                f"patience must be 0 for the actor-critic learner, not {self.patience}"
            )
        super().__post_init__()

    def compute_loss(
        self, key: jax.Array, policy: Policy, batch: PreparedBatch, targets: jax.Array, hyper: Hyper
    ) -> jax.Array:
        """Return the sum of the critic's TD loss and the actor's loss."""
        actor, scale, params = policy.head.actor, policy.head.value_scale, policy.params["head"]
        assert actor is not None
        inputs, space = make_inputs(policy, batch), get_continuous_action_space(policy.world)
        vectors, integers = space.split_choice(batch.transitions.choices)
        outputs = actor.evaluate_vectors(params, inputs, vectors)
        taken = jnp.take_along_axis(outputs, integers[..., None], -1)[..., 0]

        # The actor's loss changes neither the critic nor the task encoder.
        fixed_params, embeddings = jax.lax.stop_gradient((params, inputs.embeddings))
        inputs = inputs._replace(embeddings=embeddings)
        distribution = actor.compute_distribution(params, inputs, hyper.temperature)
        sampled, log_density = distribution.sample(
            jax.random.normal(key, vectors.shape, jnp.float32)
        )
        sampled_outputs = actor.evaluate_vectors(fixed_params, inputs, sampled)
        scores = soft_maximum(scale.convert_output_to_score(sampled_outputs), hyper.temperature)
        actor_loss = (hyper.temperature * log_density - scores).mean()

        prediction = Prediction(taken, jax.lax.stop_gradient(sampled_outputs).max(-1))
        return compute_prediction_loss(scale, prediction, targets, hyper.gap) + actor_loss
