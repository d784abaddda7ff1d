"""The inverse problem: how well a task explains demonstrated actions."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.arrays import is_traced
from dfarl.automata.conjunction import FiniteTask
from dfarl.automata.dfa import require_indices
from dfarl.errors import DfarlError
from dfarl.policies.episodes import Episode, succeeded, with_task
from dfarl.policies.policy import Policy
from dfarl.worlds.actions import get_action_space


def satisfies(episode: Episode, task: FiniteTask) -> jax.Array:
    """Return whether the episode's steps satisfy `task`: bool[...]."""
    return succeeded(with_task(episode, task))


def log_likelihood(
    policy: Policy,
    demonstrations: Episode,
    candidates: FiniteTask,
    temperature: float | jax.Array = 0.02,
) -> jax.Array:
    """Return the log-probability of the demonstrated actions under each candidate task.

    A decided candidate has no preference, so later actions count as uniformly
    random. Otherwise a task that ends early would win by having less to explain.

    Args:
        policy: supplies the Q-values.
        demonstrations: [d, ...] episodes. Their own tasks are ignored.
        candidates: [c, ...] DFAs or conjunctions.
        temperature: of the demonstrator's softmax over Q-values. The default is softer than a
            trained policy's own, so that equally good actions score about equally.

    Returns:
        float32[c], summed over the demonstrations.
    """
    if policy.head.actor is not None:
        raise DfarlError("likelihoods and inverse relabeling need the soft-dqn learner's policy")
    if np.ndim(demonstrations.length) != 1 or len(candidates.batch_shape) != 1:
        raise DfarlError("the demonstrations and the candidates each need one leading axis")
    if not is_traced(demonstrations):
        real = (
            np.arange(demonstrations.symbols.shape[1]) < np.asarray(demonstrations.length)[:, None]
        )
        taken = np.asarray(demonstrations.actions)[real]
        require_indices("an action", taken, get_action_space(policy.world).shape[-1])
    return _compute_log_likelihood(policy, demonstrations, candidates, temperature)


@jax.jit
def _compute_log_likelihood(
    policy: Policy, demonstrations: Episode, candidates: FiniteTask, temperature: jax.Array
) -> jax.Array:
    (count, horizon), shape = demonstrations.symbols.shape, get_action_space(policy.world).shape
    policy = policy.replace(
        horizon_override=max(policy.horizon, horizon),
        combiner=policy.combiner and policy.combiner.for_training(),  # which is far cheaper
    )

    def score(candidate: FiniteTask) -> jax.Array:
        attempts = with_task(demonstrations, candidate)
        state = policy.init_state(candidate)
        outputs = jax.vmap(policy.compute_episode_outputs, (None, 0))(state, attempts)
        q_values = policy.head.value_scale.convert_output_to_value(outputs)
        taken = jnp.take_along_axis(
            jax.nn.log_softmax(q_values / temperature), demonstrations.actions[..., None], -1
        )
        guided = jnp.arange(horizon) < attempts.length[:, None]
        unguided = (demonstrations.length - attempts.length).sum() * math.prod(shape[:-1])
        log_probabilities = jnp.where(guided, taken.reshape(count, horizon, -1).sum(-1), 0)
        return log_probabilities.sum() - unguided * math.log(shape[-1])

    # Working through the candidates in batches bounds the memory.
    cost = count * horizon + candidates.num_states * (count * 64 if policy.head.planner else 1)
    return jax.lax.map(score, candidates, batch_size=max(1, 4096 // cost))
