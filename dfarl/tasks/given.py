"""A sampler over tasks that the user lists."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from dfarl.automata.algebra import stack
from dfarl.automata.conjunction import Conjunction, FiniteTask, stack_conjunctions, validate_task
from dfarl.automata.dfa import count_exits, get_goal_distance, get_trivial_task_reason
from dfarl.errors import DfarlError


@dataclasses.dataclass(frozen=True, init=False, eq=False)
class GivenTasks:
    """Draws uniformly from a list of DFAs or conjunctions."""

    dfas: FiniteTask
    max_exits: int
    stages: int

    def __init__(self, dfas: Sequence[FiniteTask]) -> None:
        dfas = [validate_task(dfa) for dfa in dfas]
        for number, dfa in enumerate(dfas, 1):
            if reason := get_trivial_task_reason(dfa):
                raise DfarlError(f"task {number} {reason}, so there is nothing to learn")
        stages = max((int(get_goal_distance(dfa)) for dfa in dfas), default=0)
        has_conjunction = any(isinstance(dfa, Conjunction) for dfa in dfas)
        stacked = stack_conjunctions(dfas) if has_conjunction else stack(dfas)  # type: ignore[arg-type]
        vars(self).update(dfas=stacked, max_exits=count_exits(stacked), stages=stages)

    @property
    def returns_conjunctions(self) -> bool:
        return isinstance(self.dfas, Conjunction)

    def __call__(self, key: jax.Array, num_letters: int = 12) -> FiniteTask:
        if num_letters != self.dfas.num_letters:
            raise DfarlError(
                f"the tasks have {self.dfas.num_letters} letters and the world has {num_letters}"
            )
        index = jax.random.randint(key, (), 0, len(self.dfas.state))
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], self.dfas)
