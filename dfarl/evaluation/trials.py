"""Trials: cases with their horizon and optimum, on which any number of policies are scored."""

import collections
import json
from collections.abc import Callable, Iterable
from typing import IO, Any, NamedTuple

import jax

from dfarl.automata.dfa import ALREADY_SATISFIED, NEVER_SATISFIABLE, get_trivial_task_reason
from dfarl.evaluation.cases import Cases
from dfarl.evaluation.horizons import choose_horizon, compute_case_optima
from dfarl.evaluation.records import iterate_records, run_cases
from dfarl.evaluation.scores import Outcomes
from dfarl.policies.policy import Policy
from dfarl.trees import concatenate_trees
from dfarl.worlds.protocol import WorldState

MIN_FITTING_SHARE = 0.85  # of sampled cases, for the default horizon to be kept, as for reach-7


class Trial(NamedTuple):
    """Where cases come from.

    Attributes:
        label: the columns that tell this trial from the others in a table.
        cases: yields the cases anew, a group at a time, so that they need not all be in memory.
        maps: "new", "given", or "training" if each member starts from its fixed start.
        horizon: None for one that fits the cases.
        episodes: how many cases there are.
        is_listed: whether they come from a file, where each must fit, or are drawn.
    """

    label: dict[str, Any]
    cases: Callable[[], Iterable[Cases]]
    maps: str
    horizon: int | None
    episodes: int
    is_listed: bool = False


class Scorer:
    """Scores policies on one trial. Those with the same starts share the work of the optimum."""

    def __init__(self, trial: Trial, key: jax.Array, default_horizon: int) -> None:
        self.trial, self.key, self.default_horizon = trial, key, default_horizon
        self.horizons: list[int] = []
        self._optima: list[Any] = []

    def score(
        self,
        policy: Policy,
        fixed_start_state: WorldState | None,
        record: IO[str] | None,
        extra_keys: dict[str, Any],
    ) -> dict[str, Any]:
        """Return the policy's scores. Each episode goes to `record` with `extra_keys`, in order."""
        uses_fixed_start, parts = self.trial.maps == "training", list[Outcomes]()
        pending_lines, written_count = dict[int, str](), 0
        for index, cases in enumerate(self.trial.cases()):
            cases = cases.with_start(fixed_start_state) if uses_fixed_start else cases
            if index == len(self.horizons):
                self._choose_horizon(cases)
            elif uses_fixed_start:
                self._optima[index] = compute_case_optima(cases, self.horizons[index])
            moved = policy.moved_to(cases.world).replace(horizon_override=self.horizons[index])
            outcomes, trajectories = run_cases(self.key, moved, cases, record is not None)
            parts.append(outcomes._replace(optimum=self._optima[index]))
            if record is not None and trajectories is not None:
                records = iterate_records(cases, outcomes, trajectories, moved.horizon)
                lines = (json.dumps(line | extra_keys) + "\n" for line in records)
                pending_lines |= zip(cases.indices.tolist(), lines, strict=True)
                while written_count in pending_lines:
                    record.write(pending_lines.pop(written_count))
                    written_count += 1
        if any(part.optimum is None for part in parts):  # a mean over some cases would mislead
            parts = [part._replace(optimum=None) for part in parts]
        return cases.kind.summarise(concatenate_trees(parts))

    def _choose_horizon(self, cases: Cases) -> None:
        trial, horizon = self.trial, self.trial.horizon or cases.horizon
        if horizon is None and self.horizons and not trial.is_listed:
            horizon = self.horizons[0]  # later groups are from the same distribution
        min_share, count = (
            (1, len(cases.tasks)) if trial.is_listed else (MIN_FITTING_SHARE, trial.episodes)
        )
        horizon, optimum = choose_horizon(cases, horizon, self.default_horizon, min_share, count)
        self._optima.append(optimum)
        self.horizons.append(horizon)

    def describe_trial(self) -> dict[str, Any]:
        """Return the columns that are the same for every policy."""
        groups = self.trial.cases() if self.trial.is_listed else ()
        tasks = [task for cases in groups for task in cases.tasks]
        distinct = {id(task): task for task in tasks}
        reasons = {key: get_trivial_task_reason(distinct[key].get_policy_dfa()) for key in distinct}
        counts = collections.Counter(reasons[id(task)] for task in tasks)
        return {
            "episodes": self.trial.episodes,
            "horizon": max(self.horizons),
            "maps": self.trial.maps,
            "already_satisfied": counts[ALREADY_SATISFIED],
            "never_satisfiable": counts[NEVER_SATISFIABLE],
        }
