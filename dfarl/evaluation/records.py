"""Running a policy on cases, and the records from which each episode can be replayed."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from dfarl.automata.alphabet import as_alphabet
from dfarl.automata.arrays import Array
from dfarl.compilation import jit_for_device
from dfarl.evaluation.batching import map_over_cases
from dfarl.evaluation.cases import Cases
from dfarl.evaluation.scores import Outcomes, get_outcomes
from dfarl.policies.episodes import raise_invalid_label
from dfarl.policies.policy import Policy
from dfarl.policies.rollout import RolloutResult, rollout
from dfarl.tasks.protocol import Task
from dfarl.trees import index_tree
from dfarl.worlds.actions import format_actions
from dfarl.worlds.protocol import WorldState
from dfarl.worlds.records import write_start


class Trajectories(NamedTuple):
    """The raw keys [n, ...], the actions [n, H, ...] and the symbols [n, H] of n episodes."""

    keys: Array
    actions: Array
    symbols: Array


def run_cases(
    key: jax.Array, policy: Policy, cases: Cases, is_recorded: bool
) -> tuple[Outcomes, Trajectories | None]:
    """Return the outcomes on the host, and the trajectories if `is_recorded`."""
    policy = jax.device_put(policy)

    def run_batch(indices: np.ndarray, starts: WorldState, tasks: Task) -> Any:
        outcomes, trajectories, invalid_label = _run_batch(key, indices, policy, starts, tasks)
        raise_invalid_label(policy.world, invalid_label)
        return outcomes, trajectories if is_recorded else None

    return map_over_cases(run_batch, cases)


def rollout_cases(
    key: jax.Array, indices: Array, policy: Policy, starts: WorldState, tasks: Task
) -> tuple[RolloutResult, Trajectories]:
    """Run cases with keys folded from their `indices`, so that batching changes no episode."""
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, indices)
    result = rollout(keys, policy, starts, tasks)
    actions = policy.action_space.decode(result.episodes.actions)
    return result, Trajectories(jax.random.key_data(keys), actions, result.episodes.symbols)


@jit_for_device
def _run_batch(*arguments: Any) -> Any:
    result, trajectories = rollout_cases(*arguments)
    return get_outcomes(result), trajectories, result.invalid_label


def iterate_records(
    cases: Cases, outcomes: Outcomes, trajectories: Trajectories, horizon: int
) -> Iterator[dict[str, Any]]:
    alphabet, serialized = as_alphabet(cases.world), {}
    for index, task in enumerate(cases.tasks):
        if id(task) not in serialized:
            serialized[id(task)] = cases.kind.serialize(task, alphabet)
        outcome, (key, actions, symbols) = index_tree((outcomes, trajectories), index)
        yield {
            **write_start(cases.world, index_tree(cases.starts, index)),
            "task": serialized[id(task)],
            **cases.kind.describe_outcome(outcome),
            "actions": format_actions(cases.world, index_tree(actions, slice(outcome.steps))),
            "labels": [alphabet.names[symbol] for symbol in symbols[: outcome.steps]],
            "horizon": horizon,
            "key": key.tolist(),
        }
