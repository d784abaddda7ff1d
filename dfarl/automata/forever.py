"""Tasks that never end, as automata that count laps.

A task is a choice among *branches*, such as the patrols of a disjunction. It holds of an infinite
trace exactly if some branch's count grows without bound.
"""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.algebra import build_table, pad
from dfarl.automata.arrays import Array, get_namespace
from dfarl.automata.dfa import DFA, MAX_STATES, distances
from dfarl.automata.omega import Clause, OmegaAutomaton, find_coreachable, find_cycle_states
from dfarl.errors import DfarlError, StateLimitError

NO_EVENT, LAP, RESET = 0, 1, 2  # what a step does to the count
MAX_BRANCHES = 64
DEAD, DONE = 0, 1  # the view's first two states
TARGET_UNROLLED_STATES, MAX_UNROLLED_LAPS = (
    96,
    12,
)  # the view has laps up to about this many states, or laps


class Branch(NamedTuple):
    """`table` and `events` are [states, symbols]. State 0 is the start, and -1 is dead."""

    table: np.ndarray
    events: np.ndarray


class LapCounter(NamedTuple):
    """Each branch's state and lap count, int32[branches], and the task's lap count, int32[]."""

    states: jax.Array
    counts: jax.Array
    lap_count: jax.Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Forever:
    """A never-ending task, as a pytree. All of its branches' states are states of `view`.

    Attributes:
        view: what a policy sees. From each state, the next few laps are a finite task.
        moves: int32[states, symbols], where a step really leads: never on into the view's later
            laps, so that as many always lie ahead.
        events: int8[states, symbols], whether that step ends a lap or sets the count to zero.
        starts: int32[branches].
        text: the task as it was written, for records.
    """

    view: DFA
    moves: Array
    events: Array
    starts: Array
    text: str = dataclasses.field(default="", metadata={"static": True})

    @property
    def num_states(self) -> int:
        return self.view.num_states

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.view.batch_shape

    def get_policy_dfa(self, shows_all_laps: bool = True) -> DFA:
        return self.view if shows_all_laps else truncate_at_first_count(self)

    def init_state(self) -> LapCounter:
        states = jnp.asarray(self.starts, jnp.int32)
        return LapCounter(states, jnp.zeros_like(states), jnp.int32(0))

    def advance_state(self, state: LapCounter, symbol: jax.Array) -> LapCounter:
        """The task's count is the highest branch's. A rejected task keeps its last count."""
        states, events = (jnp.asarray(x)[state.states, symbol] for x in (self.moves, self.events))
        is_dead = states == DEAD
        counts = jnp.where((events == RESET) | is_dead, 0, state.counts + (events == LAP))
        return LapCounter(states, counts, jnp.where(is_dead.all(), state.lap_count, counts.max()))

    def get_branch_states(self, state: LapCounter) -> jax.Array:
        return state.states

    def get_lap_count(self, state: LapCounter) -> jax.Array:
        return state.lap_count


@jax.jit
def count_laps(task: Any, word: jax.Array) -> jax.Array:
    """Return a never-ending task's lap count after each symbol of `word`, int[n]: int32[n]."""

    def step(state: LapCounter, symbol: jax.Array) -> tuple[LapCounter, jax.Array]:
        state = task.advance_state(state, symbol)
        return state, state.lap_count

    return jax.lax.scan(step, task.init_state(), word)[1]


def explore_branch[State: Hashable](
    start: State, steps: Callable[[State], Iterable[tuple[State, int]]]
) -> Branch | None:
    """The branch whose `steps` give each symbol's state and event, unless it can never go on."""
    events = []

    def successors(state: State) -> tuple[State, ...]:
        states, row = zip(*steps(state), strict=True)
        events.append(row)
        return states

    table, marks = build_table(start, successors)[1], np.array(events, np.int64)
    live = find_coreachable(
        table, find_cycle_states(table, marks, Clause(finite=RESET, infinite=LAP))
    )
    if not live[0]:
        return None
    number = np.where(live, live.cumsum() - 1, -1)
    return Branch(number[table[live]], (marks * live[table])[live].astype(np.int8))


def iterate_branches(automaton: OmegaAutomaton) -> Iterator[Branch | None]:
    """A branch for each way to accept. A lap ends once all of its recurring marks have been met."""
    table, marks = automaton.table.tolist(), automaton.marks.tolist()

    def branch(clause: Clause) -> Branch | None:
        def steps(state: tuple[int, int]) -> Iterable[tuple[tuple[int, int], int]]:
            for target, seen in zip(table[state[0]], marks[state[0]], strict=True):
                first_seen = (state[1] | seen) & clause.infinite
                event = (
                    RESET
                    if seen & clause.finite
                    else LAP
                    if first_seen == clause.infinite
                    else NO_EVENT
                )
                yield (target, 0 if event else first_seen), event

        return explore_branch((automaton.start, 0), steps)

    require_branch_limit(automaton.accepting)
    return map(branch, automaton.accepting)


def require_branch_limit(branches: Sequence[Any]) -> None:
    if len(branches) > MAX_BRANCHES:
        raise DfarlError(f"the task can hold in more ways than the limit of {MAX_BRANCHES}")


def collect_branches(branches: Iterable[Branch | None]) -> list[Branch]:
    """Build the branches that can hold, and stop as soon as their states pass the limit."""
    collected, state_count = [], 0
    for branch in filter(None, branches):
        collected.append(branch)
        state_count += len(branch.table)
        if state_count > MAX_STATES:
            raise StateLimitError(MAX_STATES, "the task's branches grow")
    return collected


def assemble_branches(
    branches: Sequence[Branch], symbols: int, ahead: int | None = None
) -> Forever:
    """The task of these branches, whose view has `ahead` laps, or by default as many as suit it."""
    sinks = np.repeat([[DEAD], [DONE]], symbols, 1)
    views, moves, events, starts = [sinks], [sinks], [np.zeros_like(sinks)], []
    for table, event in branches:
        size, first, resets = len(table), sum(map(len, views)), bool((event == RESET).any())
        laps = ahead or int(np.clip(TARGET_UNROLLED_STATES // size, 2 + resets, MAX_UNROLLED_LAPS))
        starts.append(first)
        # A step after which a reset must come is shown as that reset.
        shown = np.where(_can_keep_count(table, event)[table], event, RESET)
        for lap in range(laps):
            # Once there is a count to lose, the view has a reset as fatal.
            later, fatal = lap + (shown == LAP), (table < 0) | ((shown == RESET) & (lap > 0))
            views.append(
                np.where(fatal, DEAD, np.where(later == laps, DONE, first + later * size + table))
            )
            counting = (later > 0) & (shown != RESET) & resets & (laps > 1)
            moves.append(np.where(table < 0, DEAD, first + counting * size + table))
            events.append(event)
        if first + laps * size > MAX_STATES:
            raise StateLimitError(MAX_STATES, "a few laps of the task grow")
    table, starts = np.concatenate(views).astype(np.int32), starts or [DEAD]
    view = DFA(table, np.arange(len(table)) == DONE, np.int32(starts[0]))
    return Forever(
        view,
        np.concatenate(moves).astype(np.int32),
        np.concatenate(events).astype(np.int8),
        np.array(starts, np.int32),
    )


def _can_keep_count(table: np.ndarray, events: np.ndarray) -> np.ndarray:
    """The states of a branch from which laps can go on for ever with no reset: bool[states]."""
    breaks = (table < 0) | (events == RESET)
    kept = np.where(breaks, np.arange(len(table))[:, None], table)
    return find_coreachable(
        kept, find_cycle_states(kept, events.astype(np.int64) * ~breaks, Clause(0, LAP))
    )


def truncate_at_first_count(task: Forever) -> DFA:
    """The view, but ending at the step that begins a count that can be lost.

    Where labels last, an agent can stay wherever it arrives. It finds its way there better if it
    is shown no more than that.
    """
    goal_distances, table = distances(task.view), task.view.table
    onward = (
        get_namespace(goal_distances).take_along_axis(goal_distances[..., None], table, -2)
        < goal_distances[..., None]
    )
    begins = (task.events == LAP) & (task.moves == table) & onward
    return task.view._replace(table=get_namespace(begins).where(begins, DONE, table))


def strip_unrolled_states(task: Forever) -> Forever:
    """A concrete task without the states that only its view enters. It counts the same laps."""
    kept = np.union1d(task.moves, np.append(task.starts, [DEAD, DONE]))
    moves, starts = (kept.searchsorted(x).astype(np.int32) for x in (task.moves[kept], task.starts))
    return Forever(DFA(moves, kept == DONE, starts[0]), moves, task.events[kept], starts)


def stack_forever(tasks: Sequence[Forever], num_states: int | None = None) -> Forever:
    """One batch of never-ending tasks, padded to `num_states` or else to the largest."""
    size = num_states or max(task.num_states for task in tasks)
    disjuncts = max(len(task.starts) for task in tasks)

    def pad_task(task: Forever) -> Iterable[np.ndarray]:
        yield from pad(task.view, size)
        yield from (
            np.pad(rows, ((0, size - len(rows)), (0, 0))) for rows in (task.moves, task.events)
        )
        yield np.pad(task.starts, (0, disjuncts - len(task.starts)))

    *view, moves, events, starts = map(np.stack, zip(*map(pad_task, tasks), strict=True))
    return Forever(DFA(*view), moves, events, starts)


def extract_single_lap(task: Forever, start: int) -> tuple[DFA, dict[int, int]]:
    """A branch's first lap as a DFA, for a picture, and the state there that stands for each."""
    moves, events = np.asarray(task.moves), np.asarray(task.events)
    table = np.where(events == LAP, DONE, moves)
    states, rows = build_table(start, lambda state: table[state].tolist())
    indices = {state: number for number, state in enumerate(states)}
    return DFA(rows, np.array(states) == DONE, np.int32(0)), indices
