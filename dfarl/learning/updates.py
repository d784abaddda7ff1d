"""One round of gradient updates, on weights that are flattened into one vector."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from dfarl.learning.losses import PreparedBatch, prepare_batch
from dfarl.learning.replay import Batch
from dfarl.networks.protocol import Params
from dfarl.policies.policy import Policy
from dfarl.trees import index_tree, merge_leading_axes

LARGE_BATCH = 2**19  # numbers in the observations of one batch
OPTIMIZER = optax.chain(optax.clip_by_global_norm(10.0), optax.scale_by_adam())
# (target policy, batch, discount) -> float32[k, m, ...]
type Targets = Callable[[Policy, PreparedBatch, jax.Array], jax.Array]
# (key, policy, batch, targets) -> float32[]
type Loss = Callable[[jax.Array, Policy, PreparedBatch, jax.Array], jax.Array]


class FlatWeights(NamedTuple):
    """Vectors float32[parameters], so that a copy or an optimiser step is one kernel."""

    params: jax.Array
    target_params: jax.Array
    optimizer: optax.OptState


def flatten_params(params: Params) -> jax.Array:
    return ravel_pytree(params)[0]


def unflatten_params(example: Params, vector: jax.Array) -> Params:
    """Return the tree like `example` that `flatten_params` turns into `vector`."""
    return ravel_pytree(example)[1](vector)


def replace_params(policy: Policy, vector: jax.Array) -> Policy:
    return policy.replace(params=unflatten_params(policy.params, vector))


def update_statistics(policy: Policy, weights: FlatWeights, batches: Batch) -> FlatWeights:
    """Move the head's running statistics towards the observations of the first of `batches`."""
    batch = index_tree(batches, 0)
    observations = merge_leading_axes(policy.observe(batch.before, batch.past))

    def update(vector: jax.Array) -> jax.Array:
        params = unflatten_params(policy.params, vector)
        head_params = policy.head.update_statistics(params["head"], observations)
        return (
            vector
            if head_params is params["head"]
            else flatten_params(params | {"head": head_params})
        )

    return weights._replace(
        params=update(weights.params), target_params=update(weights.target_params)
    )


def run_updates(
    key: jax.Array,
    compute_targets: Targets,
    compute_loss: Loss,
    policy: Policy,
    weights: FlatWeights,
    batches: Batch,
    hyper: Any,
) -> tuple[FlatWeights, dict[str, jax.Array]]:
    """Take a gradient step on each of `batches` [updates, k, m], then move the target network.

    `policy` gives the architecture, and `hyper` is a `Hyper` with the current learning rate.
    Returns the new weights, the mean "loss", and the "reward_count" of the batches.
    """
    update_count, task_count, _ = batches.symbols.shape

    def group_tasks[Tree](tree: Tree, size: int) -> Tree:
        return jax.tree.map(lambda leaf: leaf.reshape(-1, size, *leaf.shape[1:]), tree)

    merged = merge_leading_axes(batches)
    prepared = prepare_batch(policy, merged)
    target = replace_params(policy, weights.target_params).replace(
        head=policy.head.as_target(), temperature=hyper.temperature
    )
    # Up to 8 batches share a pass. That is faster than one each, unless they overflow the cache.
    observations = jax.eval_shape(policy.observe, merged.before, merged.past)
    is_large = sum(x.size for x in jax.tree.leaves(observations)) > LARGE_BATCH * update_count
    group_size = 1 if is_large else math.gcd(update_count, 8)
    targets = jax.lax.map(
        lambda group: compute_targets(target, group, hyper.discount),
        group_tasks(prepared, group_size * task_count),
    )

    def update(carry: Any, inputs: tuple[jax.Array, PreparedBatch, jax.Array]) -> Any:
        (params, optimizer), (key, batch, targets) = carry, inputs
        loss, gradient = jax.value_and_grad(
            lambda params: compute_loss(key, replace_params(policy, params), batch, targets)
        )(params)
        direction, optimizer = OPTIMIZER.update(gradient, optimizer)
        return (params - hyper.learning_rate * direction, optimizer), loss

    keys = jax.random.split(key, update_count)
    targets = targets.reshape(update_count, task_count, *targets.shape[2:])
    inputs = keys, group_tasks(prepared, task_count), targets
    with jax.named_scope("update"):
        (params, optimizer), losses = jax.lax.scan(
            update, (weights.params, weights.optimizer), inputs
        )
    moved: Any = optax.incremental_update(params, weights.target_params, hyper.target_rate)
    totals = {
        "loss": losses.mean().astype(jnp.float32),
        "reward_count": (prepared.transitions.next_distances == 0).sum(dtype=jnp.float32),
    }
    return FlatWeights(params, moved, optimizer), totals
