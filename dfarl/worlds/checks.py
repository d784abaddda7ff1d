"""Checking that a world keeps the protocol, since a compiled loop would hide its mistakes."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.alphabet import as_alphabet
from dfarl.errors import DfarlError, require_integer
from dfarl.worlds.actions import get_action_space
from dfarl.worlds.identity import Snapshot, take_snapshot
from dfarl.worlds.protocol import (
    INVALID_SYMBOL,
    MAX_HORIZON,
    World,
    WorldState,
    describe_invalid_label,
    get_traits,
    symbol_of,
)
from dfarl.worlds.vector import sample_random_walk, vectorize

MAX_CHECKED_STEPS = 256


def check_world(world: World, episodes: int = 64) -> None:
    """Play random episodes, and raise a `DfarlError` that explains each violation found."""
    check_members(world)
    if not vectorize(world).is_compiled:
        return
    with jax.ensure_compile_time_eval():
        keys = jax.random.split(jax.random.key(0), episodes)
    if problems := _check_types(world) or _check_values(world, keys):
        raise DfarlError("the world breaks the protocol:\n- " + "\n- ".join(problems))


def check_user_world(world: World) -> None:
    """Check a user's world, once for each thing that it holds."""
    if not type(world).__module__.startswith("dfarl."):
        _check_once(take_snapshot(world))


@functools.lru_cache(64)
def _check_once(key: Snapshot) -> None:
    check_world(key.value, episodes=16)


def check_members(world: World) -> None:
    """The checks that need no episode."""
    missing = [name for name in ("reset", "step", "observe", "label") if not hasattr(world, name)]
    if not (hasattr(world, "alphabet") or hasattr(world, "propositions")):
        missing.insert(0, "alphabet or propositions")
    if missing:
        raise DfarlError(f"the world lacks {', '.join(missing)}")
    alphabet, actions, declared = as_alphabet(world), get_action_space(world), get_traits(world)
    require_integer("horizon", declared.horizon, 1, MAX_HORIZON)
    if declared.action_names is not None and (len(declared.action_names),) != actions.shape:
        raise DfarlError(f"action_names must name each of the {actions.shape[0]} actions")
    if declared.channels is not None and tuple(declared.channels) != alphabet.names[:-1]:
        raise DfarlError(
            f"channels must be {alphabet.names[:-1]}: each symbol but the blank, in order. Leave "
            "it out to have them learned"
        )


def is_stochastic(world: World) -> bool:
    """Return whether `step` is random: it reads its key, or a key in its state."""
    if not vectorize(world).is_compiled:
        return get_traits(world).is_stochastic is not False
    check_user_world(world)
    actions, key = get_action_space(world), jax.eval_shape(jax.random.key, 0)
    choice, state = np.zeros(actions.shape[:-1], np.int32), jax.eval_shape(world.reset, key)
    step = jax.make_jaxpr(lambda key, state, choice: world.step(key, state, actions.decode(choice)))
    traced = step(key, state, choice).jaxpr
    reads_key = any(used is traced.invars[0] for line in traced.eqns for used in line.invars)
    return reads_key or "random_" in str(traced)


def _check_types(world: World) -> list[str]:
    def trace(method: Callable[..., Any], *args: Any) -> Any:
        try:
            return jax.eval_shape(lambda *args: method(*args), *args)
        except Exception as error:
            raise DfarlError(
                f"the world's {method.__name__} fails under jit, where Python's `if`, `int` and "
                f"NumPy cannot read arrays: {str(error).splitlines()[0] if str(error) else error!r}"
            ) from error

    def describe(tree: Any) -> Any:
        def kind(leaf: Any) -> str:
            return f"{str(leaf.dtype).replace('64', '32')}{list(leaf.shape)}"

        return jax.tree.map(kind, tree)

    problems, key, actions = [], jax.eval_shape(jax.random.key, 0), get_action_space(world)
    action = jax.eval_shape(lambda: actions.decode(jnp.zeros(actions.shape[:-1], jnp.int32)))
    state = trace(world.reset, key)
    result = trace(world.step, key, state, action)
    if type(result) is not tuple or len(result) != 2 or describe(result[1]) != "bool[]":
        problems.append(f"step must return (state, bool[]), not {describe(result)}")
    elif describe(result[0]) != describe(state):
        problems.append(
            f"step returns the state {describe(result[0])} but reset returns {describe(state)}; "
            "they must match, since one replaces the other in a compiled loop"
        )
    label, observation = describe(trace(world.label, state)), trace(world.observe, state)
    if getattr(world, "propositions", None) is not None:
        if label != (expected := f"bool[{len(as_alphabet(world).propositions)}]"):
            problems.append(f"label must return {expected}, one for each proposition, not {label}")
    elif not (isinstance(label, str) and "int" in label and label.endswith("[]")):
        problems.append(f"label must return one integer, not {label}")
    if not any(leaf.size for leaf in jax.tree.leaves(observation)):
        problems.append(f"observe must return arrays, not {describe(observation)}")
    return problems


def _check_values(world: World, keys: jax.Array) -> list[str]:
    steps = min(get_traits(world).horizon, MAX_CHECKED_STEPS)

    def run_walk(key: jax.Array) -> Any:
        def inspect_state(state: WorldState) -> Any:
            observed = (
                jnp.asarray(x, jnp.float32).ravel() for x in jax.tree.leaves(world.observe(state))
            )
            return world.label(state), symbol_of(world, state), sum(x.sum() for x in observed)

        states, has_ended = sample_random_walk(key, world, steps)
        return *jax.vmap(inspect_state)(states), has_ended

    def run() -> Any:
        # Lowering by hand keeps this concrete, even inside a user's own `jit`.
        return jax.device_get(jax.jit(jax.vmap(run_walk)).lower(keys).compile()(keys))

    # Each is traced anew, so that randomness from outside the key shows up as a difference.
    (labels, symbols, observed, has_ended), again = run(), run()
    problems = []
    for label in labels[(symbols == INVALID_SYMBOL) & ~has_ended][:1]:
        problems.append(describe_invalid_label(label, as_alphabet(world)))
    if not np.isfinite(observed[~has_ended]).all():
        problems.append("observe returned NaN or infinity")
    elif not (
        np.array_equal(labels, again[0])
        and np.array_equal(observed[~has_ended], again[2][~has_ended])
    ):
        problems.append("the same key gave different episodes; draw all randomness from the key")
    return problems
