"""Never-ending conjunctions, whose conjuncts count laps together without their product."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.algebra import build_table
from dfarl.automata.arrays import Array
from dfarl.automata.conjunction import Conjunction, conjoin, stack_conjunctions
from dfarl.automata.dfa import DFA, NEVER, distances
from dfarl.automata.forever import LAP, RESET, Forever, LapCounter


class LapAutomaton(NamedTuple):
    """One conjunct. Its `dfa` accepts when this conjunct has done its part of a lap.

    Attributes:
        restarts: int32[states], the state that follows each accepting one when a lap ends.
        events: int8[states], `RESET` where entering the state sets the lap count to zero.
    """

    dfa: DFA
    restarts: np.ndarray
    events: np.ndarray


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ForeverConjunction:
    """A never-ending task, as a pytree. A lap ends whenever `view` accepts.

    Attributes:
        view: what a policy sees: the rest of the current lap.
        restarts: int32[states]; see `LapAutomaton`.
        resets: bool[states], where entering the state sets the lap count to zero.
        is_dead: bool[states].
        text: the task as it was written, for records.
    """

    view: Conjunction
    restarts: Array
    resets: Array
    is_dead: Array
    text: str = dataclasses.field(default="", metadata={"static": True})

    @property
    def num_states(self) -> int:
        return self.view.num_states

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.view.batch_shape

    def get_policy_dfa(self, shows_all_laps: bool = True) -> Conjunction:
        return self.view

    def init_state(self) -> LapCounter:
        return LapCounter(self.view.init_state()[None], jnp.zeros(1, jnp.int32), jnp.int32(0))

    def advance_state(self, state: LapCounter, symbol: jax.Array) -> LapCounter:
        """A rejected task keeps its last count."""
        states = self.view.advance_state(state.states, symbol)
        accepting, restarts, resets, is_dead = (
            jnp.asarray(x)[states]
            for x in (self.view.accepting, self.restarts, self.resets, self.is_dead)
        )
        count = jnp.where(resets.any() & ~is_dead.any(), 0, state.lap_count + accepting.all())
        return LapCounter(jnp.where(accepting.all(), restarts, states), count[None], count)

    def get_branch_states(self, state: LapCounter) -> jax.Array:
        return state.states

    def get_lap_count(self, state: LapCounter) -> jax.Array:
        return state.lap_count


type ForeverTask = Forever | ForeverConjunction


def explore_lap_automaton[State: Hashable](
    start: State,
    successors: Callable[[State], Sequence[State]],
    get_event: Callable[[State], int],
    restart: Callable[[State], State],
) -> LapAutomaton:
    """Return the automaton whose states accept where `get_event` is `LAP`."""
    states, table = build_table(
        start, lambda q: [*successors(q), restart(q) if get_event(q) == LAP else q]
    )
    events = np.array([get_event(state) for state in states], np.int8)
    return LapAutomaton(DFA(table[:, :-1], events == LAP, np.int32(0)), table[:, -1], events)


def conjoin_laps(conjuncts: Sequence[LapAutomaton]) -> ForeverConjunction:
    """Return their conjunction, with one more conjunct that makes each lap last a step."""
    symbol_count = conjuncts[0].dfa.num_letters + 1
    one_step = explore_lap_automaton(
        False, lambda _: [True] * symbol_count, lambda has_read: LAP * has_read, lambda _: False
    )
    dfas, restarts, events = zip(*conjuncts, one_step, strict=True)
    view = conjoin(dfas)
    return ForeverConjunction(
        view,
        np.concatenate([own + offset for own, offset in zip(restarts, view.state, strict=True)]),
        np.concatenate(events) == RESET,
        distances(view) == NEVER,
    )


def stack_forever_conjunctions(
    tasks: Sequence[ForeverConjunction], num_states: int, conjunct_count: int
) -> ForeverConjunction:
    """Return one batch of concrete tasks, padded as by `stack_conjunctions`."""

    def stack_padded(rows: Sequence[Array], padding: int) -> np.ndarray:
        return np.stack(
            [np.pad(row, (0, num_states - len(row)), constant_values=padding) for row in rows]
        )

    return ForeverConjunction(
        stack_conjunctions([task.view for task in tasks], num_states, conjunct_count),
        stack_padded([task.restarts for task in tasks], num_states - 1),
        stack_padded([task.resets for task in tasks], False),
        stack_padded([task.is_dead for task in tasks], False),
    )
