"""The interface through which a policy follows a task."""

from typing import Any, Protocol, runtime_checkable

import jax

from dfarl.automata.conjunction import FiniteTask

type TaskState = Any  # a pytree of arrays whose shapes and types never change


@runtime_checkable
class Task(Protocol):
    """A pytree that reads one symbol a step. Its methods are pure and unbatched.

    A task has one or more *branches*: alternative ways to satisfy it, each at a state of the DFA
    that the policy encodes. The task is accepted when the branch that the policy follows is in an
    accepting state, and rejected when no branch can reach one.
    """

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes, which are empty for one task."""

    @property
    def num_states(self) -> int:
        """The number of states of the DFA of `get_policy_dfa`, padding included."""

    def get_policy_dfa(self, shows_all_laps: bool = True) -> FiniteTask:
        """Return the automaton to encode. See `truncate_at_first_count` for the argument."""

    def init_state(self) -> TaskState:
        """Return the state before the first symbol."""

    def advance_state(self, state: TaskState, symbol: jax.Array) -> TaskState:
        """Return the state after `symbol`, int32[]."""

    def get_branch_states(self, state: TaskState) -> jax.Array:
        """Return each branch's state in the policy's DFA: int32[branches], or [1, conjuncts]."""

    def get_lap_count(self, state: TaskState) -> jax.Array:
        """Return the number of completed laps, which is 0 for a finite task: int32[]."""
