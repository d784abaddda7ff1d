"""What the off-policy learners share: acting, relabeling and learning in one compiled loop."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from dfarl.automata.alphabet import as_alphabet
from dfarl.automata.arrays import get_namespace, is_traced
from dfarl.errors import DfarlError, require_integer, require_number
from dfarl.learning.collection import Collector, CollectorState, RoundState, run_rounds
from dfarl.learning.exploration import Explorer
from dfarl.learning.losses import PreparedBatch, compute_targets
from dfarl.learning.protocol import Metrics, rollout_sampled_tasks
from dfarl.learning.relabeling import Counterfactual, Relabeler
from dfarl.learning.replay import Replay, count_symbols
from dfarl.learning.updates import (
    OPTIMIZER,
    FlatWeights,
    flatten_params,
    replace_params,
    run_updates,
    unflatten_params,
    update_statistics,
)
from dfarl.networks.combiners import PoolingCombiner
from dfarl.networks.heads import PaintedHead
from dfarl.networks.protocol import Combiner, Encoder, Head, Params
from dfarl.networks.rgcn import RGCN
from dfarl.policies.episodes import Episode, InvalidLabel, raise_invalid_label
from dfarl.policies.history import MAX_HISTORY
from dfarl.policies.parameters import init_params
from dfarl.policies.policy import Policy
from dfarl.policies.selectors import Exploration
from dfarl.tasks.sampling import (
    TaskSampler,
    bind_to_world,
    check_sampler,
    get_max_exits,
    samples_conjunctions,
)
from dfarl.worlds.checks import check_user_world
from dfarl.worlds.protocol import MAX_HORIZON, World, WorldState, get_traits

FINAL_LEARNING_RATE_SHARE = 0.02
LOSS_STREAM = 2**32 - 1  # folded into the key of a round


class Hyper(NamedTuple):
    """The settings that are traced: `vmap` can sweep them, and changing one never recompiles.

    Attributes:
        learning_rate: Adam's, at the start.
        decay_steps: steps over which it falls to 2% of that; infinity keeps it constant.
        discount: of future reward, for each world step.
        temperature: of the soft maximum in the targets, and of the softmax policy.
        target_rate: how far the target network moves towards the weights after each round.
        exploration_steps: steps over which the share of random actions falls from 1.
        final_exploration: the share that it falls to.
        gap: for advantage learning; see `td_loss`.
        action_temperature: replaces `temperature` in the policy, if it is the higher.
    """

    learning_rate: Any = 2e-3
    decay_steps: Any = float("inf")
    discount: Any = 0.9
    temperature: Any = 0.002
    target_rate: Any = 0.1
    exploration_steps: Any = 100_000
    final_exploration: Any = 0.3
    gap: Any = 0.0
    action_temperature: Any = 0.0

    def get_policy_temperature(self) -> Any:
        xp = get_namespace(self.temperature, self.action_temperature)
        return xp.maximum(self.temperature, self.action_temperature).astype(xp.float32)

    def get_learning_rate(self, step_count: jax.Array) -> jax.Array:
        remaining_share = 1 - step_count / self.decay_steps
        return self.learning_rate * jnp.maximum(remaining_share, FINAL_LEARNING_RATE_SHARE)

    def get_remaining_exploration_share(self, step_count: jax.Array) -> jax.Array:
        return jnp.maximum(1 - step_count / self.exploration_steps, 0)

    def get_exploration(self, step_count: jax.Array) -> jax.Array:
        remaining_share = self.get_remaining_exploration_share(step_count)
        return self.final_exploration + (1 - self.final_exploration) * remaining_share

    def check(self) -> None:
        """Refuse settings that are concrete and out of range."""
        upper_bounds = {"discount": 1, "target_rate": 1, "final_exploration": 1, "gap": 0.99}
        for name, value in self._asdict().items():
            if not is_traced(value) and (name, value) != ("decay_steps", float("inf")):
                may_be_zero = name in ("discount", "final_exploration", "gap", "action_temperature")
                value = value.item() if hasattr(value, "item") else value
                require_number(name, value, upper_bounds.get(name, 3e38), zero=may_be_zero)


class TrainState(NamedTuple):
    """An off-policy `LearnerState`. `rounds`, int32[], counts the rounds of updates so far."""

    params: Params
    target_params: Params
    optimizer: optax.OptState
    collector: CollectorState
    hyper: Hyper
    key: jax.Array
    rounds: jax.Array

    @property
    def steps(self) -> jax.Array:
        return self.collector.steps

    @property
    def buffers(self) -> tuple[Replay, ...]:
        return self.collector.buffers

    @property
    def fixed_start_state(self) -> WorldState | None:
        return self.collector.fixed_start_state

    @property
    def invalid_label(self) -> InvalidLabel:
        return self.collector.invalid_label


@dataclasses.dataclass(frozen=True)
class OffPolicyLearner:
    """A `Learner` but for its `compute_loss`. Its fields fix the shapes, and its methods are pure.

    Training goes in rounds. After every `steps_per_round` world steps it makes `updates` gradient
    steps, and moves the target network.

    Attributes:
        fixed_start: start every episode from one world state, drawn by `init`.
        envs: episodes played side by side.
        buffer_size: world steps that each buffer holds when its episodes reach the horizon.
        batch_tasks: tasks in a batch.
        batch_steps: transitions for each of those tasks.
        updates: gradient steps in a round.
        replay_ratio: transitions replayed for each world step.
        horizon: replaces the world's own.
        patience: see `Policy`.
        history: see `Policy`.
        segment_length: if not 0, replay stores episodes in segments of this many decisions, so that
            a short episode does not take the memory of a whole horizon.
        combiner: see `Policy`. A sampler of conjunctions gets a `PoolingCombiner` by default.
    """

    world: World
    tasks: TaskSampler
    encoder: Encoder = dataclasses.field(default_factory=RGCN)
    head: Head = dataclasses.field(default_factory=PaintedHead)
    relabeler: Relabeler = dataclasses.field(default_factory=Counterfactual)
    fixed_start: bool = False
    envs: int = 64
    buffer_size: int = 50_000
    batch_tasks: int = 16
    batch_steps: int = 32
    updates: int = 8
    replay_ratio: float = 16.0
    explorer: Explorer = dataclasses.field(default_factory=Explorer)
    horizon: int | None = None
    patience: int = 0
    history: int = 1
    segment_length: int = 0
    combiner: Combiner | None = None

    hyper_type: ClassVar = Hyper

    def __post_init__(self) -> None:
        for name in ("envs", "batch_tasks", "batch_steps", "updates"):
            require_integer(name, getattr(self, name), 1, 2**16)
        require_integer("buffer_size", self.buffer_size, 1, 2**27)
        require_number("replay_ratio", self.replay_ratio, self.replayed_per_round)
        require_integer("patience", self.patience, 0, 10**9)
        require_integer("history", self.history, 1, MAX_HISTORY)
        require_integer("segment_length", self.segment_length, 0, MAX_HORIZON)
        if self.segment_length and (self.history > 1 or self.relabeler.stores_episodes):
            raise DfarlError(
                "a history, hindsight and inverse relabeling need whole episodes; set "
                "segment_length to 0"
            )
        if self.history > 1 and self.head.planner is not None:
            raise DfarlError("the planning head sees the whole map, and takes no history")
        if self.horizon is not None:
            require_integer("horizon", self.horizon, 1, MAX_HORIZON)
        check_user_world(self.world)
        object.__setattr__(self, "tasks", bind_to_world(self.tasks, self.world))
        self.relabeler.check(self.tasks)
        check_sampler(self.tasks, letter_count := as_alphabet(self.world).num_letters)
        if samples_conjunctions(self.tasks, letter_count):
            if self.relabeler.stores_episodes or self.head.planner is not None:
                raise DfarlError(
                    "hindsight, inverse relabeling and the planning head train on DFAs, and the "
                    "sampler returns conjunctions"
                )
            object.__setattr__(self, "combiner", self.combiner or PoolingCombiner())
        if self.combiner is not None and self.head.planner is not None:
            raise DfarlError("the planning head searches conjunctions, and takes no combiner")

    @property
    def replayed_per_round(self) -> int:
        return self.updates * self.batch_tasks * self.batch_steps

    @property
    def steps_per_round(self) -> int:
        return round(self.replayed_per_round / self.replay_ratio)

    @property
    def collector(self) -> Collector:
        return Collector(
            self.tasks,
            self.relabeler,
            self.explorer,
            self.envs,
            self.buffer_size,
            self.segment_length,
        )

    def compute_targets(self, target: Policy, prepared: PreparedBatch, discount: Any) -> jax.Array:
        """Return the TD targets [k, m] of the target policy `target`."""
        return compute_targets(target, prepared, discount)

    def compute_loss(
        self, key: jax.Array, policy: Policy, batch: PreparedBatch, targets: jax.Array, hyper: Hyper
    ) -> jax.Array:
        """Return the loss of `policy` on one batch, whose TD targets are `targets` [k, m]."""
        raise NotImplementedError

    def init(self, key: jax.Array, hyper: Hyper | None = None) -> TrainState:
        """Return new parameters and empty buffers."""
        hyper = hyper or Hyper()
        hyper.check()
        params_key, start_key, key = jax.random.split(key, 3)
        params = init_params(
            params_key, self.world, self.encoder, self.head, self.history, self.combiner
        )
        fixed_start_state = self.world.reset(start_key) if self.fixed_start else None
        return TrainState(
            params=params,
            target_params=jax.tree.map(jnp.copy, params),  # a donated state may not alias itself
            optimizer=OPTIMIZER.init(flatten_params(params)),
            collector=self.collector.init(
                self._make_training_policy(params, hyper), fixed_start_state
            ),
            hyper=Hyper(*(jnp.asarray(value, jnp.float32) for value in hyper)),
            key=jax.random.key_data(key),
            rounds=jnp.int32(0),
        )

    def policy(self, state: TrainState) -> Policy:
        """Return the current policy, ready for any task."""
        raise_invalid_label(self.world, state.invalid_label)
        return self._make_policy(state.params, state.hyper)

    def play(
        self, key: jax.Array, state: TrainState, count: int, exploration: Any = 0.0
    ) -> Episode:
        """Return [count, ...] episodes of the current policy, on new tasks from the sampler."""
        result = rollout_sampled_tasks(key, self, state, count, Exploration(exploration))
        raise_invalid_label(self.world, result.invalid_label)
        return result.episodes

    def train(
        self, state: TrainState, steps: int | jax.Array = 10_000
    ) -> tuple[TrainState, Metrics]:
        """Train for exactly `steps` more world steps, a number that may be traced.

        Two calls give the same state as one call for their sum. Returns that state, the number of
        "rounds" in this call, their mean "loss", their "reward_count" of accepting transitions, the
        final "exploration" rate, and the "symbol_counts" of the replay buffer.
        """
        if not is_traced(steps):
            require_integer("steps", np.asarray(steps).tolist(), 0, 2**30)
        raise_invalid_label(self.world, state.invalid_label)
        policy, hyper = self._make_training_policy(state.params, state.hyper), state.hyper

        def get_key(counter: jax.Array) -> jax.Array:
            # Keys depend on counters alone, so a member of a `vmap` is unaffected by the others.
            return jax.random.fold_in(jax.random.wrap_key_data(state.key), counter)

        def update(loop: RoundState) -> tuple[FlatWeights, Metrics]:
            current = replace_params(policy, loop.weights.params)
            return self._run_round(get_key(2 * loop.round_count + 1), current, loop, hyper)

        def collect(
            before: CollectorState, weights: FlatWeights, is_needed: jax.Array
        ) -> CollectorState:
            current, rate = (
                replace_params(policy, weights.params),
                hyper.get_exploration(before.steps),
            )
            return self.collector.collect(
                get_key(2 * before.steps), current, before, rate, is_needed
            )

        params, target_params = map(flatten_params, (state.params, state.target_params))
        weights = FlatWeights(params, target_params, state.optimizer)
        zeros = dict.fromkeys(("loss", "reward_count"), jnp.float32(0))
        first = RoundState(state.collector, weights, state.rounds, zeros)
        collector, weights, rounds, totals = run_rounds(
            first, jnp.asarray(steps, jnp.int32), self.steps_per_round, collect, update
        )
        raise_invalid_label(self.world, collector.invalid_label)
        mean_loss = totals["loss"] / jnp.maximum(rounds - state.rounds, 1)
        metrics = {
            "loss": jnp.where(collector.invalid_label.found, jnp.nan, mean_loss),
            "rounds": rounds - state.rounds,
            "exploration": hyper.get_exploration(collector.steps),
            "reward_count": totals["reward_count"],
            "symbol_counts": count_symbols(
                collector.buffers[0], len(as_alphabet(self.world).symbols)
            ),
        }
        return state._replace(
            params=unflatten_params(state.params, weights.params),
            target_params=unflatten_params(state.params, weights.target_params),
            optimizer=weights.optimizer,
            collector=collector,
            rounds=rounds,
        ), metrics

    def _run_round(
        self, key: jax.Array, policy: Policy, loop: RoundState, hyper: Hyper
    ) -> tuple[FlatWeights, Metrics]:
        shape, step_count = (self.updates, self.batch_tasks, self.batch_steps), loop.collector.steps
        batches = self.relabeler.batches(key, policy, self.tasks, loop.collector.buffers, shape)
        remaining_share = hyper.get_remaining_exploration_share(step_count)

        def compute_loss(
            key: jax.Array, policy: Policy, batch: PreparedBatch, targets: jax.Array
        ) -> jax.Array:
            targets = self.explorer.raise_targets(targets, batch.transitions, remaining_share)
            return self.compute_loss(key, policy, batch, targets, hyper)

        weights = update_statistics(policy, loop.weights, batches)
        scheduled = hyper._replace(
            learning_rate=hyper.get_learning_rate(step_count),
            discount=self.explorer.get_discount(hyper.discount, remaining_share),
        )
        loss_key = jax.random.fold_in(key, LOSS_STREAM)
        return run_updates(
            loss_key, self.compute_targets, compute_loss, policy, weights, batches, scheduled
        )

    def _make_policy(self, params: Params, hyper: Hyper) -> Policy:
        return Policy(
            params,
            hyper.get_policy_temperature(),
            self.world,
            self.encoder,
            self.head,
            patience=self.patience,
            history=self.history,
            hold=self.explorer.hold,
            horizon_override=self.horizon,
            combiner=self.combiner,
        )

    def _make_training_policy(self, params: Params, hyper: Hyper) -> Policy:
        """Return the policy with shapes that fit only this learner's tasks and starts."""
        head, views = self.head, get_traits(self.world).views
        if self.fixed_start and views and self.history == 1:
            head = head.with_max_distinct_observations(views + 1)  # padding is one more
        return self._make_policy(params, hyper).replace(
            head=head,
            max_exits=get_max_exits(self.tasks),
            combiner=self.combiner and self.combiner.for_training(),
        )
