"""The state that a policy carries through one episode."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from dfarl.automata.dfa import NEVER
from dfarl.policies.selectors import ActionSelector
from dfarl.policies.task_readers import EncodedTask, TaskReader
from dfarl.tasks.protocol import TaskState
from dfarl.worlds.protocol import Observation


class TaskProgress(NamedTuple):
    """How far an episode has come in its task. The policy follows the best branch that is alive.

    Attributes:
        branch_scores: float32[branches], each branch's best score at the first decision.
        dfa_state: int32[], or int32[conjuncts], the state of the followed branch.
        goal_distance: int32[], that state's distance to acceptance, or `NEVER`.
        lap_count: int32[].
    """

    task_state: TaskState
    branch_scores: jax.Array
    dfa_state: jax.Array
    goal_distance: jax.Array
    lap_count: jax.Array


class ActionRepeat(NamedTuple):
    """The last choice, repeated `remaining_steps` more times while `last_symbol` is read."""

    choice: jax.Array
    remaining_steps: jax.Array
    last_symbol: jax.Array


class PolicyState(NamedTuple):
    """A pytree from `Policy.init_state`. Read its three properties; the fields are internal."""

    encoded_task: EncodedTask
    progress: TaskProgress
    reader: TaskReader
    selector: ActionSelector
    repeat: ActionRepeat
    frames: Observation
    has_acted: jax.Array

    @property
    def is_accepted(self) -> jax.Array:
        """Whether the task has been satisfied, which a never-ending task never is: bool[]."""
        return self.progress.goal_distance == 0

    @property
    def is_rejected(self) -> jax.Array:
        """Whether the task can no longer be satisfied: bool[]."""
        return self.progress.goal_distance == NEVER

    @property
    def lap_count(self) -> jax.Array:
        """The laps of a never-ending task, or 0: int32[]."""
        return self.progress.lap_count


def compute_progress(
    encoded_task: EncodedTask, task_state: TaskState, branch_scores: jax.Array
) -> TaskProgress:
    """Return the progress at `task_state`, following the live branch with the highest score."""
    dfa_states = encoded_task.task.get_branch_states(task_state)
    goal_distances = encoded_task.task.get_policy_dfa().join_distances(
        encoded_task.goal_distances[dfa_states]
    )
    scores = jnp.where(goal_distances < NEVER, branch_scores, -jnp.inf)
    branch = scores.argmax() if len(scores) > 1 else 0
    lap_count = encoded_task.task.get_lap_count(task_state)
    return TaskProgress(
        task_state, branch_scores, dfa_states[branch], goal_distances[branch], lap_count
    )
