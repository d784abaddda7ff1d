"""The host loop: train in chunks, evaluate, checkpoint, and resume."""

import contextlib
import dataclasses
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from dfarl.automata.alphabet import as_alphabet
from dfarl.config.build import build_hyper, build_learner
from dfarl.config.schema import RunConfig
from dfarl.errors import DfarlError, emit_warning, require_integer
from dfarl.evaluation.scores import compute_means, summarise_success
from dfarl.files import File, write_files
from dfarl.learning.protocol import Learner, LearnerState
from dfarl.policies.episodes import raise_invalid_label
from dfarl.storage import checkpoints, resuming
from dfarl.storage.checkpoints import Progress
from dfarl.storage.locking import acquire_run_lock
from dfarl.storage.run_directory import CONFIG, Row, Run, encode_config
from dfarl.training import devices, results
from dfarl.training.diagnosis import Diagnosis
from dfarl.training.interrupts import Interrupted, defer_signals
from dfarl.training.programs import Programs, compile_programs, fit_programs, get_state_shapes
from dfarl.training.tensorboard import open_event_log, require_tensorboard
from dfarl.trees import flatten_with_paths, index_tree, wrap_keys_like
from dfarl.worlds.vector import vectorize

SAVE_SECONDS = 10.0


def train(
    config: RunConfig,
    out: File,
    *,
    parallel: int | None = None,
    tensorboard: bool = False,
    progress: bool = True,
) -> Run:
    """Train into the directory `out`, resuming or extending the run there if it has these settings.

    Args:
        config: the settings.
        out: a new directory, or this run's.
        parallel: the most members to train at a time. By default, all that fit in memory.
        tensorboard: also write the metrics to `out/tensorboard`.
        progress: show a progress bar on standard error.
    """
    directory = Path(out)
    run = train_members(config, directory, parallel, tensorboard, progress)
    if all(row["diverged"] for row in run.last_rows):
        raise DfarlError(
            f"training diverged: the loss was not finite at step {run.metrics[-1]['step']:,}. "
            "Try a lower learning_rate, in a new directory"
        )
    return run


def train_members(
    config: RunConfig, directory: Path, parallel: int | None, tensorboard: bool, progress: bool
) -> Run:
    """`train`, with divergence left for the caller to find in the metrics."""
    if parallel is not None:
        require_integer("parallel", parallel, 1, 10**9)
    if tensorboard:
        require_tensorboard()
    requested, config = config, resuming.reconcile_config(directory, config)
    learner, total = build_learner(config), len(config.members)
    example = get_state_shapes(learner)  # refuses parts that do not fit, before anything is written
    with contextlib.closing(vectorize(learner.world)), contextlib.ExitStack() as stack:
        _run_on_writer(lambda: stack.enter_context(acquire_run_lock(directory)))
        if resuming.reconcile_config(directory, requested) != config:
            raise DfarlError(f"another process has just trained in {directory}; try again")
        slices = checkpoints.read_progress(directory)
        _run_on_writer(lambda: results.restore_results(directory, config, slices))
        bar = tqdm(
            desc=f"{directory.name}, horizon {config.horizon}",
            total=config.parts.run.steps * total,
            initial=sum(part.step * part.size for part in slices.values()),
            unit="step",
            unit_scale=True,
            disable=not (progress and devices.is_writer()),
        )
        stack.enter_context(bar)
        log = None
        if tensorboard and devices.is_writer():
            log = stack.enter_context(open_event_log(directory, config))
            log(checkpoints.merge_rows(slices))
        diagnosis = Diagnosis(learner.tasks, as_alphabet(learner.world))
        loop = _TrainingLoop(config, directory, learner, example, slices, bar, log, diagnosis)
        first = 0
        while first < total:
            if first not in slices or not slices[first].is_finished(config):
                loop.train_slice(first, min(parallel or total, total - first))
            first += slices[first].size
    return Run(directory, config, checkpoints.merge_rows(slices))


@dataclasses.dataclass
class _TrainingLoop:
    config: RunConfig
    directory: Path
    learner: Learner
    example: LearnerState
    slices: dict[int, Progress]
    bar: tqdm
    log: Callable[[list[Row]], None] | None
    diagnosis: Diagnosis
    programs: Programs | None = None
    reported_problems: set[str] = dataclasses.field(default_factory=set)

    def train_slice(self, first: int, max_members: int) -> None:
        """Train up to `max_members` members, from member `first`, to the end."""
        config, programs = self.config, self._get_programs(first, max_members)
        run = config.parts.run
        members = config.members[first : first + programs.sharding.count]
        state = self._load_or_init_state(programs, first, members)
        with defer_signals() as signals:
            if first not in self.slices:
                self._evaluate_slice(programs, first, members, state, None, 0.0)
                self._save_slice(programs, first, state)
            saved = time.monotonic()
            while not (before := self.slices[first]).is_finished(config):
                start_time = time.monotonic()
                goal = min((before.step // run.eval_every + 1) * run.eval_every, run.steps)
                state, metrics = programs.train(state, np.int32(goal - before.step))
                metrics = programs.sharding.gather(metrics)
                self._evaluate_slice(
                    programs, first, members, state, metrics, time.monotonic() - start_time
                )
                self._report_problems(members, metrics)
                stop = devices.reduce_max_over_processes(max(signals, default=0))
                due = devices.reduce_max_over_processes(time.monotonic() - saved > SAVE_SECONDS)
                if stop or due or self.slices[first].is_finished(config):
                    self._save_slice(programs, first, state)
                    saved = time.monotonic()
                if stop:
                    break
            if stop := devices.reduce_max_over_processes(max(signals, default=0)):
                raise Interrupted(stop)

    def _get_programs(self, first: int, max_members: int) -> Programs:
        """Return compiled programs. A resumed slice keeps its size, which affects rounding."""
        episodes, known = self.config.parts.run.eval_episodes, self.programs
        if first in self.slices:
            count = self.slices[first].size
        elif known is not None:
            count = min(max_members, known.sharding.count)
        else:
            self.programs = fit_programs(self.learner, self.example, episodes, max_members)
            return self.programs
        if known is None or known.sharding.count != count:
            known = self.programs = compile_programs(self.learner, self.example, episodes, count)
        return known

    def _load_or_init_state(
        self, programs: Programs, first: int, members: list[Row]
    ) -> LearnerState:
        each = [build_hyper(self.config, **member) for member in members]
        hyper = self.learner.hyper_type(*np.array(each, np.float32).T)
        if first not in self.slices:
            seeds = np.array([member["seed"] for member in members], np.int32)
            return programs.init(programs.sharding.scatter((seeds, hyper)))
        state: Any = checkpoints.read_state(self.directory, first, self.example)
        # An extended run stretches its learning-rate schedule to the new end.
        return wrap_keys_like(programs.sharding.scatter(state._replace(hyper=hyper)), self.example)

    def _evaluate_slice(
        self,
        programs: Programs,
        first: int,
        members: list[Row],
        state: LearnerState,
        metrics: dict[str, np.ndarray] | None,
        seconds: float,
    ) -> None:
        """Evaluate the slice, and add a row for each member that had not yet diverged."""
        raise_invalid_label(self.learner.world, programs.sharding.gather(state.invalid_label))
        stored = {"params": state.params, "home": state.fixed_start_state}
        requested = programs.score(state), state.steps, stored
        (outcomes, invalid_label), steps, tree = programs.sharding.gather(requested)
        raise_invalid_label(self.learner.world, invalid_label)
        weights = {**flatten_with_paths(tree), "diverged": np.zeros(len(members), bool)}
        before = self.slices.get(first, Progress(0, [], weights))
        losses = np.zeros(len(members)) if metrics is None else metrics["loss"]
        arrays = [losses, *weights.values()]
        finite = np.all([np.isfinite(x).reshape(len(members), -1).all(1) for x in arrays], 0)
        diverged = before.weights["diverged"] | ~finite
        for name, array in weights.items():
            array[diverged] = before.weights[name][diverged]

        rows, step = [], int(steps[0])
        seconds += before.rows[-1]["seconds"] if before.rows else 0
        for index in np.flatnonzero(~before.weights["diverged"]):
            summary = summarise_success(index_tree(outcomes, index))
            if diverged[index]:
                summary = dict.fromkeys(summary)
                self.bar.write(f"{members[index]} diverged by step {step:,}", file=sys.stderr)
            loss = (
                None
                if metrics is None or not metrics["rounds"][index]
                else round(float(losses[index]), 8)
            )
            extra = {"loss": loss, "diverged": int(diverged[index]), "seconds": round(seconds, 2)}
            rows.append({**members[index], "step": step, **summary, **extra})
        self.slices[first] = Progress(step, before.rows + rows, {**weights, "diverged": diverged})

        means = compute_means(rows)
        shown = [f"{k} {means[k]:.3f}" for k in ("success", "share") if means[k] is not None]
        self.bar.set_postfix_str(", ".join(shown), refresh=False)
        self.bar.update((step - before.step) * len(members))
        if self.log:
            self.log(rows)

    def _report_problems(self, members: list[Row], metrics: dict[str, np.ndarray]) -> None:
        """Warn of each problem once, for the first member that has it."""
        for index, member in enumerate(members if devices.is_writer() else ()):
            for problem in self.diagnosis.describe_problems(index_tree(metrics, index)):
                if problem not in self.reported_problems:
                    self.reported_problems.add(problem)
                    with self.bar.external_write_mode(file=sys.stderr):
                        emit_warning(f"seed {member['seed']}: {problem}")

    def _save_slice(self, programs: Programs, first: int, state: LearnerState) -> None:
        on_host, directory, config = programs.sharding.gather(state), self.directory, self.config

        def write() -> None:
            # The checkpoint goes last, so that a finished one proves that the rest is whole.
            files = {
                directory / CONFIG: encode_config(config),
                **results.encode_results(directory, config, self.slices),
            }
            checkpoint = checkpoints.encode_checkpoint(self.slices[first], on_host)
            write_files(files | {checkpoints.get_checkpoint_path(directory, first): checkpoint})

        _run_on_writer(write)


def _run_on_writer(action: Callable[[], Any]) -> None:
    """Run `action` in the one process that writes. If it fails, every process stops."""
    failure = None
    try:
        if devices.is_writer():
            action()
    except DfarlError as error:
        failure = error
    if devices.reduce_max_over_processes(failure is not None):
        raise failure or DfarlError("stopped, because process 0 could not write the run")
