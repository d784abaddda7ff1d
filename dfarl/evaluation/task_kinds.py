"""Everything in evaluation that differs between finite and never-ending tasks."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from dfarl.automata.algebra import stack
from dfarl.automata.alphabet import Alphabet
from dfarl.automata.arrays import Array
from dfarl.automata.conjunction import (
    FiniteTask,
    build_product,
    split_conjunction,
    stack_conjunctions,
)
from dfarl.automata.dfa import DFA, get_trivial_task_reason
from dfarl.automata.forever import (
    Forever,
    count_laps,
    extract_single_lap,
    stack_forever,
    strip_unrolled_states,
)
from dfarl.automata.forever_conjunction import ForeverTask, stack_forever_conjunctions
from dfarl.automata.formats.dot import Missing
from dfarl.automata.formats.json_format import to_json
from dfarl.automata.load import open_task, parse_finite_task, parse_forever
from dfarl.errors import DfarlError, StateLimitError
from dfarl.evaluation.scores import Outcomes, summarise_laps, summarise_success
from dfarl.policies.episodes import Episode
from dfarl.tasks.protocol import Task
from dfarl.trees import to_host
from dfarl.worlds.protocol import (
    Optimum,
    SupportsMaxLaps,
    World,
    WorldState,
    compute_optimum,
    get_default_horizon,
)

FOREVER_STAGES = 18  # never-ending tasks get the horizon of this many: 75 steps in LetterWorld
MAX_PRODUCT_BOUND = 2**15  # past this a product seldom fits, and trying takes seconds
type Report = dict[str, Any]


class PaddedShape(NamedTuple):
    """The size to which a task is padded. `conjuncts` is 0 unless it is a conjunction."""

    states: int
    conjuncts: int = 0


class TaskKind(Protocol):
    """How one type of `Task` is parsed, batched, scored and reported. It is hashable."""

    def parse(self, source: Any, alphabet: Any) -> Task:
        """Return the task in `source`, with its arrays on the host."""

    def stack(self, tasks: Sequence[Any], shape: PaddedShape) -> Task:
        """Return one batch of `tasks`, padded to `shape`."""

    def get_fixed_horizon(self, world: World, default: int) -> int | None:
        """Return the horizon that all such tasks get, or None if it depends on the cases."""

    def reduce_for_optimum(self, task: Any, max_product_states: int) -> Task | None:
        """Return one automaton with the same optimum, or None if that would be too large."""

    def compute_optimum(self, world: World, start: WorldState, task: Any, horizon: Array) -> Any:
        """Return the best that any policy can do in one case, or None if that is unknown."""

    def summarise(self, outcomes: Outcomes) -> Report:
        """Return the scores of n episodes."""

    def serialize(self, task: Any, alphabet: Alphabet) -> Any:
        """Return the task as a record has it."""

    def describe_outcome(self, outcome: Outcomes) -> Report:
        """Return the keys of a record that say how one episode ended."""

    def describe_optimum(self, optimum: Any) -> Report:
        """Return the keys of `solve`'s report for one result of `compute_optimum`."""

    def to_drawable(self, episode: Episode, task: Any) -> tuple[Episode, np.ndarray | None]:
        """Return the episode over a DFA that can be drawn, and its lap counts if it has any."""


@dataclasses.dataclass(frozen=True)
class FiniteTasks:
    """DFAs and conjunctions. See `as_dfa` for `missing`."""

    missing: Missing = None

    def parse(self, source: Any, alphabet: Any) -> FiniteTask:
        return parse_finite_task(source, alphabet, self.missing)

    def stack(self, tasks: Sequence[Any], shape: PaddedShape) -> FiniteTask:
        return stack_conjunctions(tasks, *shape) if shape.conjuncts else stack(tasks, shape.states)

    def get_fixed_horizon(self, world: World, default: int) -> None:
        return None

    def reduce_for_optimum(self, task: FiniteTask, max_product_states: int) -> DFA | None:
        if isinstance(task, DFA):
            return task
        dfas = split_conjunction(task)
        if math.prod(dfa.num_states for dfa in dfas) > MAX_PRODUCT_BOUND:
            return None
        try:
            return build_product(dfas, max_product_states)
        except StateLimitError:
            return None

    def compute_optimum(self, world: World, start: WorldState, task: DFA, horizon: Array) -> Any:
        return compute_optimum(world, start, task, horizon)

    def summarise(self, outcomes: Outcomes) -> Report:
        return summarise_success(outcomes)

    def serialize(self, task: FiniteTask, alphabet: Alphabet) -> Any:
        return to_json(task, alphabet)

    def describe_outcome(self, outcome: Outcomes) -> Report:
        return {"success": bool(outcome.is_accepted)}

    def describe_optimum(self, optimum: Optimum | None) -> Report:
        if optimum is None:
            return {"optimal_steps": None, "optimal_success": None}
        success, steps, is_deterministic = optimum
        return {
            "optimal_steps": int(steps) if success and is_deterministic else None,
            "optimal_success": bool(success) if is_deterministic else round(float(success), 6),
        }

    def to_drawable(self, episode: Episode, task: FiniteTask) -> tuple[Episode, None]:
        return _remove_padding(episode, task), None


@dataclasses.dataclass(frozen=True)
class ForeverTasks:
    """Never-ending tasks, which are scored by laps and violations."""

    def parse(self, source: Any, alphabet: Any) -> ForeverTask:
        return parse_forever(source, alphabet)

    def stack(self, tasks: Sequence[Any], shape: PaddedShape) -> ForeverTask:
        if shape.conjuncts:
            return stack_forever_conjunctions(tasks, *shape)
        return stack_forever(tasks, shape.states)

    def get_fixed_horizon(self, world: World, default: int) -> int:
        return max(default, get_default_horizon(world, FOREVER_STAGES))

    def reduce_for_optimum(self, task: ForeverTask, max_product_states: int) -> Forever | None:
        return strip_unrolled_states(to_host(task)) if isinstance(task, Forever) else None

    def compute_optimum(
        self, world: World, start: WorldState, task: Forever, horizon: Array
    ) -> Any:
        if isinstance(world, SupportsMaxLaps):
            return world.compute_max_laps(start, task, horizon)
        return None

    def summarise(self, outcomes: Outcomes) -> Report:
        return summarise_laps(outcomes)

    def serialize(self, task: ForeverTask, alphabet: Alphabet) -> str:
        return task.text

    def describe_outcome(self, outcome: Outcomes) -> Report:
        laps, violations = int(outcome.lap_counts), int(outcome.is_violated)
        success = laps > 0 and not violations
        return {"success": success, "forever": True, "laps": laps, "violations": violations}

    def describe_optimum(self, optimum: Array | None) -> Report:
        return {"optimal_laps": None if optimum is None else int(optimum)}

    def to_drawable(self, episode: Episode, task: ForeverTask) -> tuple[Episode, np.ndarray]:
        lap_counts = np.pad(count_laps(task, episode.symbols), (1, 0))
        if not isinstance(task, Forever):  # its last conjunct only makes a lap last a step
            return _remove_padding(
                episode, task.view._replace(state=task.view.state[:-1])
            ), lap_counts
        dfa, indices = extract_single_lap(task, int(episode.dfa_states[0]))
        dfa_states = np.array([indices.get(state, 0) for state in episode.dfa_states.tolist()])
        return episode._replace(task=dfa, dfa_states=dfa_states), lap_counts


def _remove_padding(episode: Episode, task: FiniteTask) -> Episode:
    conjuncts = tuple(map(slice, task.state_shape))
    return episode._replace(task=task, dfa_states=episode.dfa_states[:, *conjuncts])


def get_task_kind(forever: bool, missing: Missing) -> TaskKind:
    return ForeverTasks() if forever else FiniteTasks(missing)


def read_playable_task(kind: TaskKind, source: Any, world: World) -> Task:
    """Return the task in `source`, which may be a file, unless it is already decided."""
    with open_task(source) as content:
        task = kind.parse(content, world)
    if reason := get_trivial_task_reason(task.get_policy_dfa()):
        raise DfarlError(f"the task {reason}, so there is no episode to play")
    return task
