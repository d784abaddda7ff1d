"""Episodes, and reading them against a task."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.alphabet import as_alphabet, resolve_alphabet
from dfarl.automata.arrays import Array, is_traced
from dfarl.automata.conjunction import FiniteTask, as_table
from dfarl.automata.dfa import (
    broadcast_dfa,
    distances,
    is_undecided,
    require_indices,
    require_single,
    vmap_over_axes,
)
from dfarl.errors import DfarlError
from dfarl.networks.layers import gather_states
from dfarl.trees import index_tree, select_tree
from dfarl.worlds.actions import get_action_space
from dfarl.worlds.protocol import (
    INVALID_SYMBOL,
    World,
    WorldState,
    describe_invalid_label,
    symbol_of,
)
from dfarl.worlds.vector import step_world, vectorize


class Repeats(NamedTuple):
    """Before its last world step, a repeated action took `extra` more, each reading `symbol`."""

    symbol: jax.Array
    extra: jax.Array


class Episode(NamedTuple):
    """One episode, padded to H steps. Entries from step `length` on mean nothing.

    Attributes:
        task: the DFA or conjunction, at the state where the episode began.
        world_states: [H + 1, ...], before each step and after the last.
        dfa_states: int32[H + 1], or [H + 1, conjuncts], likewise.
        actions: int32[H], or [H, dimensions] if factored. For a box these are the choices.
        symbols: int32[H], the label of the state that each step led to.
        world_ended: bool[H], whether the world ended the episode at that step.
        length: int32[], the number of real steps.
        repeats: [H], in a replay buffer, if actions were repeated. A step is then a decision.
    """

    task: FiniteTask
    world_states: WorldState
    dfa_states: Array
    actions: jax.Array
    symbols: jax.Array
    world_ended: jax.Array
    length: jax.Array
    repeats: Repeats | None = None


def gather_distances(tasks: FiniteTask, goal_distances: Array, states: jax.Array) -> jax.Array:
    """Return the distances to acceptance [k, m] of k tasks at `states` [k, m, ...]."""
    rows = gather_states(goal_distances, states.reshape(*goal_distances.shape[:-1], -1))
    return tasks.join_distances(rows.reshape(states.shape))


def advance_states(
    tasks: FiniteTask,
    goal_distances: Array,
    states: jax.Array,
    symbols: jax.Array,
    repeats: Repeats | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Return the states [k, m, ...] of k tasks after a decision, and its extra steps [k, m].

    A task that is accepted or rejected during a repeated action reads none of its later steps.
    """

    def read(states: jax.Array, symbols: jax.Array) -> jax.Array:
        rows = gather_states(tasks.table, states.reshape(*goal_distances.shape[:-1], -1))
        columns = jnp.expand_dims(symbols, range(symbols.ndim, states.ndim + 1))
        return jnp.take_along_axis(rows.reshape(*states.shape, -1), columns, -1)[..., 0]

    def is_running(states: jax.Array) -> jax.Array:
        return is_undecided(gather_distances(tasks, goal_distances, states))

    if repeats is None:
        return read(states, symbols), jnp.zeros_like(symbols)

    def read_repeat(index: jax.Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        states, extra_steps = carry
        reads = (index < repeats.extra) & is_running(states)
        states = select_tree(reads, read(states, repeats.symbol), states)
        return states, extra_steps + (reads & is_running(states))

    first = states, jnp.zeros_like(symbols)
    states, extra_steps = jax.lax.fori_loop(0, repeats.extra.max(), read_repeat, first)
    return select_tree(is_running(states), read(states, symbols), states), extra_steps


def succeeded(episode: Episode) -> jax.Array:
    """Return whether the episode reached an accepting state: bool[...]."""
    accepting = broadcast_dfa(episode.task, np.shape(episode.length)).accepting
    states = jnp.reshape(episode.dfa_states, (*accepting.shape[:-1], -1))
    accepts = jnp.take_along_axis(accepting, states, -1)
    accepts = accepts.reshape(*accepting.shape[:-1], episode.symbols.shape[-1] + 1, -1).all(-1)
    played = jnp.arange(accepts.shape[-1]) <= jnp.expand_dims(episode.length, -1)
    return (accepts & played).any(-1)


def with_task(episode: Episode, task: FiniteTask) -> Episode:
    """Return the same steps as an attempt at `task`, cut off where that is accepted or rejected.

    A batch of episodes takes one task, or a task each.
    """
    if task.num_letters != episode.task.num_letters:
        raise DfarlError(
            f"the task has {task.num_letters} letters and the episode's world has "
            f"{episode.task.num_letters}"
        )
    shape = np.shape(episode.length)
    if task.batch_shape not in ((), shape, (1,) * len(shape)):
        raise DfarlError(f"episodes of shape {shape} cannot take tasks of shape {task.batch_shape}")
    return vmap_over_axes(_with_task, len(shape))(episode, broadcast_dfa(task, shape))


@jax.jit
def _with_task(episode: Episode, task: FiniteTask) -> Episode:
    goal_distances = distances(task)

    def step(state: jax.Array, inputs: Any) -> tuple[jax.Array, jax.Array]:
        return advance_states(task, goal_distances, state, *index_tree(inputs, None))[0], state

    first = task.state.astype(task.table.dtype)[None]
    last, before = jax.lax.scan(step, first, (episode.symbols, episode.repeats))
    dfa_states = jnp.concatenate([before[:, 0], last])
    is_running = is_undecided(gather_distances(task, goal_distances, dfa_states)) & (
        jnp.arange(len(dfa_states)) < episode.length
    )
    return episode._replace(
        task=task, dfa_states=dfa_states, length=is_running.argmin().astype("i4")
    )


def replay_actions(
    key: jax.Array,
    world: World,
    start: WorldState,
    task: FiniteTask,
    actions: Array,
    length: Any = None,
) -> Episode:
    """Return the episode in which `actions`, int[H], are taken from `start`: a demonstration.

    All of them count, whatever becomes of `task`, unless the world ends the episode sooner or a
    `length` says that the rest are padding.
    """
    require_single(as_table(task))
    resolve_alphabet(task, world)
    choices, actions = get_action_space(world), jnp.asarray(actions)
    if actions.ndim != len(choices.shape) or actions.dtype.kind not in "iu" or not len(actions):
        raise DfarlError(
            f"actions must be a sequence of integers, not {actions.dtype}{actions.shape}"
        )
    require_indices("an action", actions, choices.shape[-1])

    def step(state: WorldState, inputs: Any) -> Any:
        after, ended = step_world(inputs[0], world, state, choices.decode(inputs[1]))
        return after, (after, symbol_of(world, after), ended)

    keys = jax.random.split(key, len(actions))
    _, (states, symbols, ended) = jax.lax.scan(step, start, (keys, actions))
    steps = jnp.where(ended.any(), ended.argmax() + 1, len(actions))
    steps = jnp.clip(steps, 0, length).astype(jnp.int32)
    episode = Episode(task, prepend(start, states), symbols, actions, symbols, ended, steps)
    real_symbols = jnp.where(jnp.arange(len(actions)) < steps, symbols, 0)
    raise_invalid_label(world, find_invalid_label(world, states, real_symbols))
    return with_task(episode, task)._replace(length=steps)


def prepend(first: Any, rest: Any) -> Any:
    return jax.tree.map(
        lambda one, many: jnp.concatenate([jnp.asarray(one)[None], many]), first, rest
    )


class InvalidLabel(NamedTuple):
    """Whether a world returned a label that it did not declare, bool[], and that label."""

    found: jax.Array
    label: jax.Array


def find_invalid_label(world: World, states: WorldState, symbols: jax.Array) -> InvalidLabel:
    """Return the label of the first of `states` [n, ...] whose entry of `symbols` is invalid."""
    is_invalid = symbols == INVALID_SYMBOL
    label = world.label(index_tree(states, is_invalid.argmax()))
    return InvalidLabel(is_invalid.any(), jnp.asarray(label))


def raise_invalid_label(world: World, invalid_label: InvalidLabel) -> None:
    """Raise if one was found. Under `jit` this does nothing, and the episode has just ended."""
    if not is_traced(invalid_label) and np.any(invalid_label.found):
        vectorize(world).raise_error()
        label = np.asarray(invalid_label.label)[np.asarray(invalid_label.found)][0]
        raise DfarlError(f"the world's {describe_invalid_label(label, as_alphabet(world))}")
