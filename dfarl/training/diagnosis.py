"""Explaining, while training runs, why a member has nothing to learn from."""

import collections
import functools
from collections.abc import Iterator, Mapping

import jax
import numpy as np

from dfarl.automata.alphabet import Alphabet, as_symbols
from dfarl.automata.conjunction import as_conjunction
from dfarl.automata.dfa import DFA, NEVER, distances, is_undecided, reachable
from dfarl.automata.formulas.guards import format_guard
from dfarl.tasks.sampling import TaskSampler, draw_tasks, unstack_tasks

SAMPLED_TASK_COUNT = 128
MIN_BLOCKED_SHARE = 0.05  # of the sampled tasks, for a missing label to be reported


class Diagnosis:
    """Reads a learner's metrics. It samples tasks once, and only if some symbol is missing."""

    def __init__(self, tasks: TaskSampler, alphabet: Alphabet) -> None:
        self._sampler, self._alphabet = tasks, alphabet
        self._missing_guards: dict[bytes, list[str]] = {}  # by the mask of the seen symbols

    def describe_problems(self, metrics: Mapping[str, np.ndarray]) -> list[str]:
        """Return a message for each problem in one member's metrics from `Learner.train`."""
        if not metrics["rounds"] or "symbol_counts" not in metrics:
            return []
        is_seen = metrics["symbol_counts"] > 0
        if (key := is_seen.tobytes()) not in self._missing_guards:
            self._missing_guards[key] = self._find_missing_guards(is_seen)
        problems = [
            f"training has stored no step on which `{guard}` holds, and the task needs one; check "
            "the label, or raise the horizon or the exploration"
            for guard in self._missing_guards[key]
        ]
        if not problems and not metrics["reward_count"]:
            problems.append(
                "training has replayed no reward since the last evaluation; raise the horizon, or "
                "use shorter tasks or counterfactual relabeling"
            )
        return problems

    def _find_missing_guards(self, is_seen: np.ndarray) -> list[str]:
        counts = collections.Counter(
            guard
            for task in (() if is_seen.all() else self._sampled_tasks)
            for guard in {
                x for dfa in task for x in iterate_blocking_guards(dfa, is_seen, self._alphabet)
            }
        )
        return sorted(x for x in counts if counts[x] >= MIN_BLOCKED_SHARE * SAMPLED_TASK_COUNT)

    @functools.cached_property
    def _sampled_tasks(self) -> list[list[DFA]]:
        """The conjuncts of each task."""
        letter_count, key = self._alphabet.num_letters, jax.random.key(0)
        tasks = jax.jit(lambda: draw_tasks(key, self._sampler, letter_count, SAMPLED_TASK_COUNT))()
        conjunctions = unstack_tasks(as_conjunction(tasks))
        return [
            [DFA(task.table, task.accepting, state) for state in task.state]
            for task in conjunctions
        ]


def iterate_blocking_guards(task: DFA, is_seen: np.ndarray, alphabet: Alphabet) -> Iterator[str]:
    """If no word of the seen symbols satisfies `task`, yield the guards of the missing steps.

    Those leave a state that seen symbols can reach, and lead nearer acceptance.
    """
    self_loops = np.arange(task.num_states, dtype=np.int32)[:, None]
    restricted = task._replace(table=np.where(is_seen, task.table, self_loops))
    if distances(restricted)[task.state] < NEVER:
        return
    goal_distances = distances(task)
    advances = goal_distances[task.table] < goal_distances[:, None]
    is_blocked = reachable(restricted) & is_undecided(goal_distances) & ~(advances & is_seen).any(1)
    # Prefer states that seen symbols cannot leave without a setback. Others lack only a shortcut.
    keeps_distance = goal_distances[restricted.table] == goal_distances[:, None]
    is_dead_end = is_blocked & ~(keeps_distance & (restricted.table != self_loops)).any(1)
    for symbols in advances[is_dead_end if is_dead_end.any() else is_blocked]:
        yield format_guard(as_symbols(symbols), alphabet)
