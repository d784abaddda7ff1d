"""Making, labelling and probing Gymnasium environments, on the host."""

import contextlib
import copy
import math
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium
import jax
import numpy as np

from dfarl.automata.alphabet import Alphabet, UnknownNameError
from dfarl.errors import DfarlError
from dfarl.worlds.code_digest import digest_object
from dfarl.worlds.spaces import find_bound_limit, match_structure

type Labeller = Callable[[Any, dict[str, Any]], Any]
PROBE_SEEDS, PROBE_STEPS = range(4), 16


def read_label_names(
    label: Labeller | None, observation: Any, info: dict, alphabet: Alphabet
) -> list[str]:
    """A label is the names that hold, or a Boolean for each name, in a mapping or in order."""
    if label is None and "propositions" not in info:
        raise DfarlError('the environment\'s info has no "propositions"; give a label function')
    held = info["propositions"] if label is None else label(observation, info)
    if isinstance(held, Mapping):
        held = [name for name in held if held[name]]
    is_many = (
        isinstance(held, Iterable)
        and not isinstance(held, str)
        and getattr(held, "shape", None) != ()
    )
    names = [] if held is None else list(held) if is_many else [held]
    if names and not isinstance(names[0], str) and np.asarray(names).dtype == bool:
        if len(names) != len(alphabet.propositions):
            raise DfarlError(
                f"the label is {held!r:.60}, but must be the names that hold, or a Boolean for "
                f"each of {list(alphabet.propositions)}"
            )
        return [name for name, holds in zip(alphabet.propositions, names, strict=True) if holds]
    for name in names:
        if name not in alphabet.propositions:
            raise UnknownNameError(
                f"the label has {name!r}, which is not among {list(alphabet.propositions)}"
            )
    return names


def find_symbol(names: list[str], alphabet: Alphabet) -> int:
    """Return the symbol in which exactly the propositions `names` hold."""
    if (symbol := alphabet.columns.get(frozenset(names))) is None:
        raise DfarlError(f"the label {'+'.join(names) or '. (none)'} is not among the assignments")
    return symbol


def decode_actions(space: Any, actions: np.ndarray) -> list[Any]:
    """Return `actions` [n, ...] as elements of `space`. A mixed one has its integer last."""
    if isinstance(space, gymnasium.spaces.Tuple):
        parts = actions[:, :-1], actions[:, -1]
        return list(zip(*map(decode_actions, space.spaces, parts), strict=True))
    actions = actions.reshape(-1, *space.shape).astype(space.dtype)
    if isinstance(space, gymnasium.spaces.Box):
        actions = actions.clip(space.low, space.high)  # float32 may have rounded past a bound
    actions = actions + getattr(space, "start", 0)
    return actions.tolist() if isinstance(space, gymnasium.spaces.Discrete) else list(actions)


def count_action_numbers(space: Any) -> int:
    parts: Any = space.spaces if isinstance(space, gymnasium.spaces.Tuple) else [space]
    return sum(math.prod(part.shape) for part in parts)


def require_single_env(env: Any) -> None:
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise DfarlError(
            f"expected one gymnasium.Env, not the vector environment {type(env).__name__}; use "
            "gymnasium.make in place of make_vec"
        )
    if not isinstance(env, gymnasium.Env):
        raise DfarlError(f"expected a gymnasium.Env, not {type(env).__name__}")


def get_layers(env: gymnasium.Env) -> Iterator[gymnasium.Env]:
    """Yield the wrappers from the outermost, and then the environment itself."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
    yield env


def find_time_limit(env: gymnasium.Env) -> int | None:
    limits = (getattr(layer, "_max_episode_steps", None) for layer in get_layers(env))
    return min(filter(None, limits), default=None)


def lift_time_limit(env: gymnasium.Env) -> gymnasium.Env:
    """Leave it to dfarl's horizon to cut episodes, since that may be the longer."""
    for layer in get_layers(env):
        if isinstance(layer, gymnasium.wrappers.TimeLimit):
            layer._max_episode_steps = sys.maxsize
    return env


class Probe(NamedTuple):
    """What a few short, seeded episodes show.

    Attributes:
        digest: of the environment's code, the attributes that every instance has alike, and the
            episodes' labels.
        is_reusable: whether an episode depends on its seed alone, and not on earlier episodes.
        is_seeded: whether new instances give the same episode for the same seed.
        is_stochastic: whether a step draws random numbers, or episodes cannot be repeated.
        bound_limit: see `find_bound_limit`.
    """

    digest: str
    is_reusable: bool
    is_seeded: bool
    is_stochastic: bool
    bound_limit: float


def probe_environment(make_env: Callable[[], gymnasium.Env], spaces: Any, label: Labeller) -> Probe:
    """Play the same seeds in opposite orders in two new environments, and compare them."""

    def play_seeds(seeds: Iterable[int], digests: list[set[str]] | None = None) -> dict[int, Any]:
        with contextlib.closing(make_env()) as env:
            if digests is not None:
                env.reset(seed=0)
                digests.append(_digest_attributes(env))
            return {seed: _play_episode(env, seed, spaces, label) for seed in seeds}

    digests: list[set[str]] = []
    forward, backward = play_seeds(PROBE_SEEDS, digests), play_seeds(PROBE_SEEDS[::-1], digests)
    is_reusable = all(
        digest_object(forward[seed]) == digest_object(backward[seed]) for seed in forward
    )
    is_seeded = is_reusable or all(
        digest_object(play_seeds([seed])) == digest_object(play_seeds([seed])) for seed in forward
    )
    is_stochastic = not is_seeded or _steps_draw_random_numbers(make_env)
    observations = [step[0] for episode in forward.values() for step in episode]
    limits = [
        find_bound_limit(
            space, np.reshape([leaves[index] for leaves in observations], (-1, *space.shape))
        )
        for index, space in enumerate(jax.tree.leaves(spaces))
    ]
    # Labels show data that is read only while stepping. Floats may differ between machines.
    labels = [[step[1:] for step in episode] for episode in forward.values() if is_seeded]
    return Probe(
        digest_object([digests[0] & digests[1], labels]),
        is_reusable,
        is_seeded,
        is_stochastic,
        max(limits),
    )


def _steps_draw_random_numbers(make_env: Callable[[], gymnasium.Env]) -> bool:
    """Return whether a few steps change a global generator or one in a layer's attributes."""

    def get_generator_states(env: gymnasium.Env) -> list[Any]:
        values = [value for layer in get_layers(env) for value in vars(layer).values()]
        values += [inner for value in values for inner in getattr(value, "__dict__", {}).values()]
        return [
            *(x.bit_generator.state for x in values if isinstance(x, np.random.Generator)),
            *(x.get_state() for x in values if isinstance(x, np.random.RandomState)),
            *(x.getstate() for x in values if isinstance(x, random.Random)),
            np.random.get_state(),
            random.getstate(),
        ]

    with contextlib.closing(make_env()) as env, contextlib.suppress(Exception):
        actions = copy.deepcopy(env.action_space)
        actions.seed(0)
        for seed in PROBE_SEEDS:
            env.reset(seed=seed)
            before = digest_object(get_generator_states(env))
            for _ in range(PROBE_STEPS):
                if any(env.step(actions.sample())[2:4]):
                    break
            if digest_object(get_generator_states(env)) != before:
                return True
        return False
    return True  # an exception surfaces when a real episode meets it


def _digest_attributes(env: gymnasium.Env) -> set[str]:
    return {
        digest_object([depth, name, value])
        for depth, layer in enumerate(get_layers(env))
        for name, value in [("", type(layer)), *vars(layer).items()]
        if name != "env"
    }


def _play_episode(env: gymnasium.Env, seed: int, spaces: Any, label: Labeller) -> list[Any]:
    """Return each observation's leaves, with the step's label and whether it terminated."""

    def copy_leaves(observation: Any) -> list[np.ndarray]:
        structure: Any = jax.tree.structure(spaces)
        values = structure.flatten_up_to(match_structure(spaces, observation))
        return [np.array(value) for value in values]

    actions, steps = copy.deepcopy(env.action_space), list[Any]()
    actions.seed(seed)
    with contextlib.suppress(Exception):  # it surfaces when a real episode meets it
        steps.append([copy_leaves(env.reset(seed=seed)[0])])
        for _ in range(PROBE_STEPS):
            observation, _, terminated, truncated, info = env.step(actions.sample())
            steps.append([copy_leaves(observation), set(label(observation, info)), terminated])
            if terminated or truncated:
                break
    return steps
