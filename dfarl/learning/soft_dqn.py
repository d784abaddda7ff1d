"""Entropy-regularised DQN over DFA tasks."""

import dataclasses

import jax

from dfarl.errors import DfarlError
from dfarl.learning.losses import PreparedBatch, compute_loss
from dfarl.learning.off_policy import Hyper, OffPolicyLearner
from dfarl.policies.policy import Policy


@dataclasses.dataclass(frozen=True)
class SoftDQN(OffPolicyLearner):
    """A `Learner` with a Q-value for each choice. A box of actions has three values a dimension."""

    def __post_init__(self) -> None:
        if self.head.actor is not None:
            raise DfarlError("a head with an actor needs the actor-critic learner")
        super().__post_init__()

    def compute_loss(
        self, key: jax.Array, policy: Policy, batch: PreparedBatch, targets: jax.Array, hyper: Hyper
    ) -> jax.Array:
        return compute_loss(policy, batch, targets, hyper.gap)
