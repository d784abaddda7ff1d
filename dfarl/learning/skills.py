"""Q-learning of every skill from every transition. Tasks only direct the exploration."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax

from dfarl.automata.alphabet import as_alphabet
from dfarl.errors import DfarlError
from dfarl.learning.losses import PreparedBatch, compute_prediction_loss
from dfarl.learning.off_policy import Hyper, OffPolicyLearner
from dfarl.networks.protocol import Prediction
from dfarl.networks.scales import PessimisticScale
from dfarl.networks.skill_planning import SkillPlanner, build_flip_graph, select_single_moves
from dfarl.networks.skills import SkillHead
from dfarl.policies.policy import Policy
from dfarl.trees import merge_leading_axes
from dfarl.worlds.actions import get_action_space
from dfarl.worlds.protocol import symbol_of

FLIP_COST_WEIGHT = CLASSIFIER_WEIGHT = 0.1


def compute_skill_targets(
    next_values: jax.Array, is_flipped: jax.Array, is_unchanged: jax.Array, discounts: jax.Array
) -> jax.Array:
    """Return the targets [n, skills] of n transitions.

    A skill fails at any change of label but its own. Keeping the label earns 1 - discount a step,
    so that keeping it for ever is worth 1.

    Args:
        next_values: [n, skills], after the transition.
        is_flipped: bool[n, propositions], whether exactly that proposition changed.
        is_unchanged: bool[n], whether none did. A terminal transition has neither.
        discounts: [n], over the transition's world steps.
    """
    moves = select_single_moves(next_values, is_flipped.shape[-1])
    pairs = (is_flipped[..., None] * moves[:, None]).reshape(len(moves), -1)
    is_unchanged, discounts = is_unchanged[:, None], discounts[:, None]
    pairs = discounts * jnp.where(is_unchanged, next_values[:, :-1], pairs)
    return jnp.hstack([pairs, is_unchanged * (1 - discounts + discounts * next_values[:, -1:])])


@dataclasses.dataclass(frozen=True)
class SkillLearner(OffPolicyLearner):
    """A `Learner` for worlds whose label changes one proposition at a time."""

    encoder: Any = None
    head: Any = None
    batch_tasks: int = 1
    batch_steps: int = 256

    def __post_init__(self) -> None:
        alphabet, space = as_alphabet(self.world), get_action_space(self.world)
        build_flip_graph(alphabet)
        object.__setattr__(self, "encoder", self.encoder or SkillPlanner(alphabet))
        object.__setattr__(self, "head", self.head or SkillHead(alphabet, space))
        if not (isinstance(self.encoder, SkillPlanner) and isinstance(self.head, SkillHead)):
            raise DfarlError("the skill learner needs the skills encoder and the skills head")
        super().__post_init__()
        if self.combiner is not None or self.explorer.optimism:
            raise DfarlError("the skill learner takes no combiner, conjunctions or optimism")

    def compute_targets(self, target: Policy, prepared: PreparedBatch, discount: Any) -> jax.Array:
        """Return the targets [k, m, skills]."""
        batch, graph = prepared.batch, build_flip_graph(self.head.alphabet)
        observations = merge_leading_axes(target.observe(batch.after, batch.next_past))
        before, after = self._get_labels(batch.before), batch.symbols.ravel()
        values = _apply_head(target, "evaluate_skills", observations, after)
        continues = ~batch.world_ended.ravel()
        flips = jnp.where(graph.exists, graph.successors, -1)[before]
        step_counts = 1 + (0 * after if batch.repeats is None else batch.repeats.extra.ravel())
        targets = compute_skill_targets(
            jax.nn.sigmoid(values.best),
            (flips == after[:, None]) & continues[:, None],
            (before == after) & continues,
            discount ** step_counts.astype(jnp.float32),
        )
        return targets.reshape(*batch.symbols.shape, -1)

    def compute_loss(
        self, key: jax.Array, policy: Policy, batch: PreparedBatch, targets: jax.Array, hyper: Hyper
    ) -> jax.Array:
        """Return the TD loss of the skills, with those of the flips' costs and the classifier."""
        observations = merge_leading_axes(policy.observe(batch.batch.before, batch.batch.past))
        symbols, graph = self._get_labels(batch.batch.before), build_flip_graph(self.head.alphabet)
        best, disadvantages = _apply_head(policy, "evaluate_skills", observations, symbols)
        choices = self.head.action_space.split_choice(merge_leading_axes(batch.batch.actions))
        taken = best + sum(
            jnp.take_along_axis(group, choice[:, None, None], 1)[:, 0]
            for group, choice in zip(disadvantages, choices, strict=True)
        )
        taken, best = jax.lax.optimization_barrier((taken, best))  # else each use recomputes them
        prediction = Prediction(taken, best, jnp.asarray(graph.is_possible_skill)[symbols])
        loss = compute_prediction_loss(
            PessimisticScale(), prediction, merge_leading_axes(targets), hyper.gap
        )

        scores = jax.nn.log_sigmoid(jax.lax.stop_gradient(best))
        costs = -select_single_moves(scores, graph.exists.shape[1])[:, :-1]
        cost_loss = optax.squared_error(policy.params["encoder"]["flip_costs"][symbols], costs)
        logits = _apply_head(policy, "classify", observations)
        label_loss = optax.softmax_cross_entropy_with_integer_labels(logits, symbols)
        return loss + FLIP_COST_WEIGHT * cost_loss.mean() + CLASSIFIER_WEIGHT * label_loss.mean()

    def _get_labels(self, world_states: Any) -> jax.Array:
        return jax.vmap(functools.partial(symbol_of, self.world))(merge_leading_axes(world_states))


def _apply_head(policy: Policy, method: str, *arguments: Any) -> Any:
    return policy.head.apply({"params": policy.params["head"]}, *arguments, method=method)
