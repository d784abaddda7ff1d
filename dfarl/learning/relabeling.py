"""Relabelers, which pair stored transitions with tasks other than their own."""

import dataclasses
import functools
from typing import Any, ClassVar, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.alphabet import as_alphabet
from dfarl.automata.arrays import is_traced
from dfarl.automata.conjunction import Conjunction, FiniteTask
from dfarl.automata.dfa import DFA, NEVER, distances, get_exit_mask, is_undecided, reachable
from dfarl.errors import DfarlError, require_integer, require_number
from dfarl.learning import replay
from dfarl.learning.replay import Batch, Replay
from dfarl.networks.layers import gather_states
from dfarl.networks.roles import gather_successors
from dfarl.policies.episodes import Episode, succeeded, with_task
from dfarl.policies.inverse import log_likelihood, satisfies
from dfarl.policies.policy import Policy
from dfarl.tasks.guards import sample_index
from dfarl.tasks.sampling import SupportsHindsight, TaskSampler, draw_tasks
from dfarl.trees import index_tree, select_tree
from dfarl.worlds.protocol import symbol_of

POOL_FACTOR = 3  # candidate transitions for each one that weighted sampling returns
type Shape = tuple[int, int, int]  # updates, tasks in each, and transitions for each task


class Relabeler(Protocol):
    @property
    def stores_episodes(self) -> bool:
        """Whether it fills a second buffer."""

    def check(self, tasks: TaskSampler) -> None:
        """Refuse a sampler that it cannot work with."""

    def relabel(
        self, key: jax.Array, policy: Policy, tasks: TaskSampler, episodes: Episode
    ) -> Episode:
        """New versions of [n, ...] episodes, for the second buffer. Length zero drops one."""

    def batches(
        self,
        key: jax.Array,
        policy: Policy,
        tasks: TaskSampler,
        buffers: tuple[Replay, ...],
        shape: Shape,
    ) -> Batch:
        """Batches [updates, ...] for the next round."""


@dataclasses.dataclass(frozen=True)
class NoRelabeling:
    """Replays episodes as they were played. The other relabelers override its methods."""

    stores_episodes: ClassVar[bool] = False

    def check(self, tasks: TaskSampler) -> None:
        pass

    def relabel(
        self, key: jax.Array, policy: Policy, tasks: TaskSampler, episodes: Episode
    ) -> Episode:
        return episodes._replace(length=jnp.zeros_like(episodes.length))

    def batches(
        self,
        key: jax.Array,
        policy: Policy,
        tasks: TaskSampler,
        buffers: tuple[Replay, ...],
        shape: Shape,
    ) -> Batch:
        return _sample_batches(key, buffers[0], shape, policy.history)


@dataclasses.dataclass(frozen=True)
class _SecondBuffer(NoRelabeling):
    """The paper's scheme: `share` of each batch comes from a buffer of relabeled episodes."""

    share: float = 0.1

    stores_episodes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_number("the relabeled share", self.share, 1)

    def batches(
        self,
        key: jax.Array,
        policy: Policy,
        tasks: TaskSampler,
        buffers: tuple[Replay, ...],
        shape: Shape,
    ) -> Batch:
        (played, relabeled), (updates, count, steps) = buffers, shape
        keys, rows = jax.random.split(key), max(1, round(count * self.share))
        ready = replay.size(relabeled) > 0
        return jax.tree.map(
            lambda old, new: old.at[:, :rows].set(jnp.where(ready, new, old[:, :rows])),
            _sample_batches(keys[0], played, shape, policy.history),
            _sample_batches(keys[1], relabeled, (updates, rows, steps), policy.history),
        )


@dataclasses.dataclass(frozen=True)
class Hindsight(_SecondBuffer):
    """Gives each failed episode a task that it satisfies, built by the sampler's `hindsight`."""

    def check(self, tasks: TaskSampler) -> None:
        if not isinstance(tasks, SupportsHindsight):
            raise DfarlError(
                "hindsight relabeling needs a sampler that can build a task from an episode, such "
                "as chains or broad; counterfactual and inverse relabeling work with any tasks"
            )

    def relabel(
        self, key: jax.Array, policy: Policy, tasks: TaskSampler, episodes: Episode
    ) -> Episode:
        blank = episodes.task.num_letters

        def relabel_one(key: jax.Array, episode: Episode) -> Episode:
            played = jnp.arange(len(episode.symbols)) < episode.length
            word = jnp.where(played, episode.symbols, blank)
            task, found = tasks.hindsight(key, word, blank)  # type: ignore[attr-defined]
            return _assign_task(episode, task, found)

        return jax.vmap(relabel_one)(jax.random.split(key, len(episodes.length)), episodes)


@dataclasses.dataclass(frozen=True)
class Inverse(_SecondBuffer):
    """Gives each failed episode a task chosen by inverse reinforcement learning.

    Of `candidates` tasks from the sampler, up to `shortlist` that the episode satisfies are scored
    by `log_likelihood`, and one is drawn in proportion to its likelihood.
    """

    candidates: int = 256
    shortlist: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        require_integer("candidates", self.candidates, 1, 2**16)
        require_integer("shortlist", self.shortlist, 1, self.candidates)

    def relabel(
        self, key: jax.Array, policy: Policy, tasks: TaskSampler, episodes: Episode
    ) -> Episode:
        pool_key, key = jax.random.split(key)
        pool = draw_tasks(pool_key, tasks, episodes.task.num_letters, self.candidates)

        def relabel_one(key: jax.Array, episode: Episode) -> Episode:
            order_key, choice_key = jax.random.split(key)
            fits = jax.vmap(functools.partial(satisfies, episode))(pool)
            noise = jax.random.uniform(order_key, fits.shape)
            listed = jax.lax.top_k(2.0 * fits + noise, self.shortlist)[1]
            scores = log_likelihood(policy, index_tree(episode, None), index_tree(pool, listed))
            choice = jax.random.categorical(choice_key, jnp.where(fits[listed], scores, -jnp.inf))
            return _assign_task(episode, index_tree(pool, listed[choice]), fits.any())

        return jax.vmap(relabel_one)(jax.random.split(key, len(episodes.length)), episodes)


@dataclasses.dataclass(frozen=True)
class Counterfactual(NoRelabeling):
    """Pairs stored transitions with new tasks, each at a random undecided state.

    The world's dynamics ignore the task, so every such pair is a valid transition. In a
    conjunction, the weights below choose one conjunct's state, and the others are random.

    Attributes:
        focus: the sampling weight of a DFA state that the transition leaves. Those pairs teach
            the value of later stages. Sampling by outcome would bias the values of a stochastic
            world, so raise this only for a deterministic one.
        arrivals: the sampling weight of a transition that enters a labelled region. All values
            are bootstrapped from those. This too is for a deterministic world.
        dwelling: the sampling weight of a transition that starts on a label which its task must
            keep, and the inverse weight of a DFA state that this label rejects. It teaches the
            policy to stay in a region. It ignores the outcome, so it suits any world.
        balance: the weight of a transition is the frequency of the label that it starts on, to
            the power of minus this. Rare achievements are then replayed often.
        terminations: the sampling weight of a transition that ends the episode.
        feasible: the share of the tasks that the sampler's `hindsight` builds from the labels of a
            stored episode, so that they are possible in this world. That episode is independent of
            the transitions that the task is paired with.
    """

    focus: float = 1.0
    arrivals: float = 1.0
    dwelling: float = 1.0
    balance: float = 0.0
    feasible: float = 0.0
    terminations: float = 1.0

    def __post_init__(self) -> None:
        if not is_traced(self.focus):
            require_number("focus", self.focus)
        require_number("arrivals", self.arrivals)
        require_number("terminations", self.terminations)
        require_number("dwelling", self.dwelling)
        require_number("balance", self.balance, 1, zero=True)
        require_number("feasible", self.feasible, 1, zero=True)

    def check(self, tasks: TaskSampler) -> None:
        if self.feasible and not isinstance(tasks, SupportsHindsight):
            raise DfarlError("a feasible share above 0 needs a sampler with a `hindsight` method")

    def batches(
        self,
        key: jax.Array,
        policy: Policy,
        tasks: TaskSampler,
        buffers: tuple[Replay, ...],
        shape: Shape,
    ) -> Batch:
        step_key, task_key, state_key = jax.random.split(key, 3)
        world, task_count = policy.world, shape[0] * shape[1]
        dfas = draw_tasks(task_key, tasks, as_alphabet(world).num_letters, task_count)
        if self.feasible:
            dfas = self._mix_in_feasible(jax.random.fold_in(task_key, 1), tasks, dfas, buffers[0])
        goal_distances, is_exit = distances(dfas), get_exit_mask(dfas)
        # States next to acceptance are learned soonest, so they have less weight.
        weights = jnp.where(is_undecided(goal_distances), jnp.minimum(goal_distances, 4), 0)[
            :, None
        ]
        if isinstance(dfas, Conjunction):  # an unreachable state belongs to no conjunct
            weights *= reachable(dfas)[:, None]
        if self.arrivals == self.dwelling == self.terminations == 1 and not self.balance:
            batch = _sample_transitions(
                step_key, buffers[0], (task_count, shape[2]), policy.history
            )
        else:
            is_safe = gather_successors(dfas.table, goal_distances) < NEVER
            is_dwell_state = is_exit.all(-1) & is_undecided(goal_distances)
            must_keep = (is_safe & is_dwell_state[..., None]).any(1)
            batch, labels = self._sample_weighted(step_key, policy, buffers[0], must_keep, shape)
            weights *= jnp.where(
                gather_states(is_safe.swapaxes(1, 2), labels), 1, 1 / self.dwelling
            )
        weights *= jnp.where(gather_states(is_exit.swapaxes(1, 2), batch.symbols), self.focus, 1.0)
        noise = jax.random.uniform(state_key, batch.symbols.shape, jnp.float32)
        states = sample_index(noise, weights)
        if isinstance(dfas, Conjunction):
            states = _sample_other_conjuncts(jax.random.fold_in(state_key, 1), dfas, states)
        batch = batch._replace(tasks=dfas, dfa_states=states)
        return jax.tree.map(lambda leaf: leaf.reshape(*shape[:2], *leaf.shape[1:]), batch)

    def _mix_in_feasible(
        self, key: jax.Array, tasks: Any, dfas: FiniteTask, buffer: Replay
    ) -> FiniteTask:
        """Replace evenly spaced tasks of `dfas` [n, ...] by ones that stored episodes satisfy."""
        (slot_key, task_key), stored, count = (
            jax.random.split(key),
            buffer.episodes,
            len(dfas.state),
        )
        rows = np.flatnonzero(np.diff(np.floor(np.arange(count + 1) * self.feasible)))
        slots = jax.random.choice(slot_key, len(stored.length), rows.shape, p=1.0 * stored.length)
        is_played = jnp.arange(stored.symbols.shape[1]) < stored.length[slots, None]
        words = jnp.where(is_played, stored.symbols[slots], dfas.num_letters)
        built, is_found = jax.vmap(lambda key, word: tasks.hindsight(key, word, dfas.num_letters))(
            jax.random.split(task_key, len(rows)), words
        )
        built = select_tree(is_found, built, index_tree(dfas, rows))
        return jax.tree.map(lambda old, new: old.at[rows].set(new), dfas, built)

    def _sample_weighted(
        self, key: jax.Array, policy: Policy, buffer: Replay, must_keep: jax.Array, shape: Shape
    ) -> tuple[Batch, jax.Array]:
        """Return transitions [tasks, m] from a pool for each update, and the labels before them.

        `must_keep`, bool[tasks, symbols], marks the labels on which each task has a dwell state.
        """
        (update_count, task_count, step_count), (pool_key, choice_key) = (
            shape,
            jax.random.split(key),
        )
        pool = _sample_transitions(
            pool_key, buffer, (update_count, POOL_FACTOR * task_count * step_count), policy.history
        )
        labels = jax.vmap(jax.vmap(functools.partial(symbol_of, policy.world)))(pool.before)
        is_arrival = (pool.symbols != labels) & (
            pool.symbols != as_alphabet(policy.world).num_letters
        )
        updates = np.arange(update_count, dtype=np.int32).repeat(task_count)
        weights = jnp.where(is_arrival, self.arrivals, 1.0)
        weights = (weights * jnp.where(pool.world_ended, self.terminations, 1.0))[updates]
        if self.balance:
            counts = jnp.bincount(labels.ravel(), length=must_keep.shape[-1]).astype(jnp.float32)
            weights *= (counts[labels] ** -self.balance)[updates]
        weights *= jnp.where(gather_states(must_keep, labels[updates]), self.dwelling, 1.0)

        def sample_row(key: jax.Array, weights: jax.Array) -> jax.Array:
            return jax.random.choice(key, len(weights), (step_count,), p=weights / weights.sum())

        indices = jax.vmap(sample_row)(jax.random.split(choice_key, len(updates)), weights)
        return index_tree((pool, labels), (updates[:, None], indices))


def _sample_other_conjuncts(key: jax.Array, tasks: Conjunction, states: jax.Array) -> jax.Array:
    """Return states [k, m, conjuncts], in which one conjunct is at each of `states` [k, m].

    Each other conjunct is at a random state that is not dead. Accepting states get a random weight
    for each pair, so that few conjuncts often remain, however many there are.
    """
    table, accepting, starts = tasks
    owns = reachable(DFA(table[:, None], accepting[:, None], starts))  # [k, conjuncts, states]
    noise = jax.random.uniform(key, (*states.shape, starts.shape[-1] + 1), jnp.float32)
    is_alive = owns & (distances(tasks) < NEVER)[:, None]
    accepting_weight = noise[..., :1, None] ** 2 * is_alive.sum(-1, keepdims=True)[:, None] + 1e-6
    weights = is_alive[:, None] * jnp.where(accepting[:, None, None], accepting_weight, 1)
    owner = gather_states(owns.argmax(1), states)
    is_owner = owner[..., None] == jnp.arange(starts.shape[-1])
    return jnp.where(is_owner, states[..., None], sample_index(noise[..., 1:], weights))


def _sample_transitions(
    key: jax.Array, buffer: Replay, shape: tuple[int, int], history: int
) -> Batch:
    """Return independent stored transitions with the leading axes `shape`, without their tasks."""
    batch = replay.sample(key, buffer, shape[0] * shape[1], 1, history)._replace(tasks=None)
    return jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[2:]), batch)


def _assign_task(episode: Episode, task: FiniteTask, found: jax.Array) -> Episode:
    new = with_task(episode, task)
    return new._replace(length=jnp.where(found & ~succeeded(episode), new.length, 0))


def _sample_batches(key: jax.Array, buffer: Replay, shape: Shape, history: int) -> Batch:
    updates, count, steps = shape
    batch = replay.sample(key, buffer, updates * count, steps, history)
    return jax.tree.map(lambda leaf: leaf.reshape(updates, count, *leaf.shape[1:]), batch)
