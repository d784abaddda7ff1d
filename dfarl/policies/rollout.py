"""The rollout: n episodes of the stateful policy, as one batch for each step."""

import math
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from dfarl.automata.conjunction import FiniteTask
from dfarl.automata.dfa import broadcast_dfa, is_undecided
from dfarl.automata.forever_conjunction import ForeverTask
from dfarl.control_flow import reduce_any_over_batch
from dfarl.errors import DfarlError
from dfarl.policies.episodes import (
    Episode,
    InvalidLabel,
    Repeats,
    find_invalid_label,
    prepend,
    raise_invalid_label,
)
from dfarl.policies.policy import Policy
from dfarl.policies.selectors import Exploration, RandomExploration
from dfarl.policies.state import PolicyState
from dfarl.tasks.protocol import Task
from dfarl.trees import get_batch_size, index_tree, select_tree
from dfarl.worlds.protocol import INVALID_SYMBOL, World, WorldState
from dfarl.worlds.vector import vectorize

# Entries for each `hold` steps of a horizon, since a change of label ends a repeat early.
REPEAT_CAPACITY_FACTOR = 1.2


class RolloutResult(NamedTuple):
    """n episodes, and how each ended.

    Attributes:
        is_accepted: bool[n].
        is_violated: bool[n], whether the task was rejected or the world terminated.
        lap_counts: int32[n].
        invalid_label: the first label that the world did not declare. It ended its episode.
    """

    episodes: Episode
    is_accepted: jax.Array
    is_violated: jax.Array
    lap_counts: jax.Array
    invalid_label: InvalidLabel


class Laps(NamedTuple):
    """n episodes, their laps int32[n], and whether each was rejected or terminated, bool[n]."""

    episodes: Episode
    laps: jax.Array
    violations: jax.Array


class _Batch(NamedTuple):
    """n running episodes after `step_counts` world steps. The flags describe the last step."""

    world_states: WorldState
    policy_states: PolicyState
    step_counts: jax.Array
    terminated: jax.Array
    is_active: jax.Array


class _Entry(NamedTuple):
    """One column of an `Episode`: a decision, and the states after its last world step."""

    world_states: WorldState
    dfa_states: jax.Array
    choices: jax.Array
    symbols: jax.Array
    terminated: jax.Array
    repeats: Repeats | None


class _LoopState(NamedTuple):
    entry_index: jax.Array
    batch: _Batch
    entries: _Entry
    lengths: jax.Array
    first_dfa_states: jax.Array


def rollout(
    keys: jax.Array,
    policy: Policy,
    starts: WorldState,
    tasks: Task,
    exploration: Exploration | None = None,
    merges_repeats: bool = False,
) -> RolloutResult:
    """Run n episodes, up to the policy's horizon.

    Args:
        keys: one for each episode. Step t has `world_key, action_key = split(fold_in(key, t))`.
        policy: acts in its own world.
        starts: [n, ...] world states.
        tasks: [n, ...] tasks. One task, or a batch of one, serves all and is encoded once.
        exploration: mixes random choices into the policy's.
        merges_repeats: store one entry for all the world steps of a repeated action, and skip the
            calls of `select_action` that would return that action again.
    """
    count, horizon, vector_world = get_batch_size(starts), policy.horizon, vectorize(policy.world)
    chex.assert_tree_shape_prefix((keys, starts), (count,))
    tasks = index_tree(tasks, 0) if tasks.batch_shape == (1,) else tasks
    task_axis = 0 if tasks.batch_shape else None
    axes = PolicyState(task_axis, 0, 0, 0, 0, 0, 0)  # type: ignore[arg-type]
    steps_per_entry = policy.hold if merges_repeats else 1
    capacity = min(horizon, math.ceil(REPEAT_CAPACITY_FACTOR * horizon / steps_per_entry))
    handle, starts = vector_world.open(starts, horizon)

    def init_state(task: Task, exploration: Exploration | None) -> PolicyState:
        state = policy.init_state(task)
        if exploration is None:
            return state
        choice, is_random = state.repeat.choice, jnp.bool_(False)
        return state._replace(
            selector=RandomExploration(
                state.selector, exploration, is_random, choice, policy.action_space
            )
        )

    def get_step_keys(batch: _Batch) -> jax.Array:
        return jax.vmap(jax.random.split)(jax.vmap(jax.random.fold_in)(keys, batch.step_counts))

    def step_world(batch: _Batch, actions: jax.Array, is_stepping: jax.Array) -> _Batch:
        world_keys, before = get_step_keys(batch)[:, 0], batch.policy_states
        step = vector_world.step(handle, world_keys, batch.world_states, actions, is_stepping)
        chex.assert_shape([step.symbols, step.terminated, step.truncated], (count,))
        after = jax.vmap(policy.advance_state, (axes, 0), axes)(before, step.symbols)
        is_valid, step_counts = step.symbols != INVALID_SYMBOL, batch.step_counts + 1
        progress = select_tree(is_stepping & is_valid, after.progress, before.progress)
        has_ended = step.terminated | step.truncated | ~is_valid | (step_counts >= horizon)
        is_active = ~has_ended & is_undecided(progress.goal_distance)
        world_states, repeat, *rest = select_tree(
            is_stepping,
            (step.states, after.repeat, step_counts, step.terminated, is_active),
            (batch.world_states, before.repeat, *batch[2:]),
        )
        return _Batch(world_states, before._replace(progress=progress, repeat=repeat), *rest)

    def run_decision(loop: _LoopState) -> _LoopState:
        index, before, entries, lengths, first_dfa_states = loop
        observations = jax.vmap(policy.world.observe)(before.world_states)
        actions, selected = jax.vmap(policy.select_action, (0, axes, 0), (0, axes))(
            get_step_keys(before)[:, 1], before.policy_states, observations
        )

        def step_repeats(offset: jax.Array, batch: _Batch) -> _Batch:
            is_repeating = batch.policy_states.repeat.remaining_steps > 0
            return step_world(batch, actions, batch.is_active & is_repeating)

        batch, repeats = before._replace(policy_states=selected), None
        if steps_per_entry == 1:
            batch = step_world(batch, actions, batch.is_active)
        else:
            batch = jax.lax.fori_loop(0, steps_per_entry, step_repeats, batch)
            extra_steps = jnp.maximum(batch.step_counts - before.step_counts - 1, 0)
            repeats = Repeats(selected.repeat.last_symbol, extra_steps)
        entry = _make_entry(batch, repeats)
        return _LoopState(
            index + 1,
            batch,
            jax.tree.map(lambda column, value: column.at[index].set(value), entries, entry),
            lengths + before.is_active,
            jnp.where(index == 0, selected.progress.dfa_state, first_dfa_states),
        )

    def is_unfinished(loop: _LoopState) -> jax.Array:
        return reduce_any_over_batch(loop.batch.is_active) & (loop.entry_index < capacity)

    explorations = jax.tree.map(lambda value: jnp.broadcast_to(value, count), exploration)
    states = jax.vmap(init_state, (task_axis, 0), axes, axis_size=count)(tasks, explorations)
    zeros = jnp.zeros(count, jnp.int32)
    batch = _Batch(starts, states, zeros, zeros > 0, is_undecided(states.progress.goal_distance))
    example = _make_entry(batch, Repeats(zeros, zeros) if steps_per_entry > 1 else None)
    empty = jax.tree.map(lambda x: jnp.zeros_like(x, shape=(capacity, *x.shape)), example)
    first = _LoopState(jnp.int32(0), batch, empty, zeros, states.progress.dfa_state)
    _, batch, entries, lengths, first_dfa_states = jax.lax.while_loop(
        is_unfinished, run_decision, first
    )

    entries, states = jax.tree.map(lambda x: x.swapaxes(0, 1), entries), batch.policy_states
    episodes = Episode(
        task=broadcast_dfa(tasks.get_policy_dfa(), (count,)),
        world_states=jax.vmap(prepend)(starts, entries.world_states),
        dfa_states=jax.vmap(prepend)(first_dfa_states, entries.dfa_states),
        actions=entries.choices,
        symbols=entries.symbols,
        world_ended=entries.terminated,
        length=vector_world.release(handle, lengths),
        repeats=entries.repeats,
    )
    invalid_label = find_invalid_label(policy.world, batch.world_states, states.repeat.last_symbol)
    is_violated = states.is_rejected | batch.terminated
    return RolloutResult(episodes, states.is_accepted, is_violated, states.lap_count, invalid_label)


def play(
    key: jax.Array,
    policy: Policy,
    starts: WorldState,
    tasks: FiniteTask,
    exploration: float | jax.Array = 0.0,
) -> Episode:
    """Play n episodes. Episode i has the key `jax.random.split(key, n)[i]`; see `rollout`.

    Args:
        key: for the policy and the world.
        policy: acts in its own world, up to its horizon.
        starts: [n, ...] world states.
        tasks: [n, ...] DFAs or conjunctions, or one task for all, which is then encoded once.
        exploration: the probability of a uniformly random action.
    """
    tasks = broadcast_dfa(tasks, tasks.batch_shape)  # only some of its fields may be batched
    result = _rollout_from_key(key, policy, starts, tasks, Exploration(exploration))
    raise_invalid_label(policy.world, result.invalid_label)
    return result.episodes


def play_forever(key: jax.Array, policy: Policy, starts: WorldState, task: ForeverTask) -> Laps:
    """`play` for a never-ending task: each episode lasts to the horizon unless it is violated."""
    result = _rollout_from_key(key, policy, starts, task, None)
    raise_invalid_label(policy.world, result.invalid_label)
    return Laps(result.episodes, result.lap_counts, result.is_violated)


@jax.jit
def _rollout_from_key(
    key: jax.Array, policy: Policy, starts: WorldState, tasks: Task, exploration: Any
) -> RolloutResult:
    _check_batch_shapes(policy.world, starts, tasks)
    keys = jax.random.split(key, get_batch_size(starts))
    return rollout(keys, policy, starts, tasks, exploration)


def _make_entry(batch: _Batch, repeats: Repeats | None) -> _Entry:
    progress, repeat = batch.policy_states.progress, batch.policy_states.repeat
    return _Entry(
        batch.world_states,
        progress.dfa_state,
        repeat.choice,
        repeat.last_symbol,
        batch.terminated,
        repeats,
    )


def _check_batch_shapes(world: World, starts: WorldState, tasks: Task) -> None:
    shapes = jax.tree.map(jnp.shape, jax.eval_shape(lambda: world.reset(jax.random.key(0))))
    if jax.tree.map(lambda leaf: leaf.ndim and leaf.shape[1:], starts) != shapes:
        raise DfarlError(f"starts must be a batch [n, ...] of states of the shapes {shapes}")
    if tasks.batch_shape not in ((), (1,), (count := get_batch_size(starts),)):
        raise DfarlError(f"{count} starts cannot take tasks of shape {tasks.batch_shape}")
