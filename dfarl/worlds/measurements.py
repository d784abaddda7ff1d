"""Properties that are measured from a JAX world, so that it need not declare them."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.alphabet import as_alphabet
from dfarl.automata.dfa import DFA
from dfarl.worlds.identity import Snapshot, take_snapshot
from dfarl.worlds.protocol import World, compute_optimum, get_traits, symbol_of
from dfarl.worlds.vector import sample_random_walk

WALK_COUNT, WALK_STEPS = 64, 32
MAX_SMALL_STEP = 0.1  # as a share of a feature's standard deviation
MAX_DISCRETE_VALUES = 256  # of one feature over those walks
LONG_WALK_COUNT, LONG_WALK_STEPS, LONG_WALK_HOLD = 1024, 128, 8
MIN_LONG_VISIT = 48  # steps
MAX_JUMP_SHARE = 0.05  # of the changes of label, those that are of several propositions
MAX_COMPARED_LABELS, MIN_PAIR_COUNT = 64, 16
MIN_VISIT_STEPS = 64  # on each letter, below which its statistics are noise
MIN_SHIFT, MAX_MEAN_SPREAD = 0.5, 1.0  # in standard deviations
MAX_CHEAP_SEARCH_BYTES = 1e7  # that one sweep reads and writes, for a task of two states

type Layout = tuple[tuple[int, ...], ...]


def has_small_steps(world: World) -> bool:
    """Return whether the observation is continuous, and a random step changes each feature little.

    A velocity changes quickly, so a world with momentum does not count.
    """
    return _has_small_steps(take_snapshot(world))


@functools.lru_cache(64)
def _has_small_steps(snapshot: Snapshot) -> bool:
    walks, _, has_ended = _sample_walks(snapshot.value, WALK_COUNT, WALK_STEPS, 1)
    features = walks[~has_ended].astype(float)
    changes = np.diff(walks.astype(float), axis=1)[~has_ended[:, 1:]]
    if not any(len(np.unique(column)) > MAX_DISCRETE_VALUES for column in features.T):
        return False
    return bool(np.all((changes**2).mean(0) <= MAX_SMALL_STEP**2 * features.var(0)))


class LabelProperties(NamedTuple):
    """How labels behave on long random walks.

    Attributes:
        has_long_visits: whether a label other than the blank lasts for many steps on average.
        has_flips: whether propositions hold together, and nearly always change one at a time.
        has_one_way_labels: whether most pairs of labels are only ever met in one order.
        layout: see `find_letter_layout`.
    """

    has_long_visits: bool = False
    has_flips: bool = False
    has_one_way_labels: bool = False
    layout: Layout | None = None


def measure_labels(world: World) -> LabelProperties:
    return _measure_labels(take_snapshot(world))


@functools.lru_cache(64)
def _measure_labels(snapshot: Snapshot) -> LabelProperties:
    world = snapshot.value
    steps, alphabet = min(LONG_WALK_STEPS, get_traits(world).horizon), as_alphabet(world)
    features, symbols, has_ended = _sample_walks(world, LONG_WALK_COUNT, steps, LONG_WALK_HOLD)
    labels = alphabet.holds[symbols]
    is_labelled = labels[:, :-1].any(-1)[~has_ended[:, 1:]]
    flip_counts = (labels[:, 1:] != labels[:, :-1]).sum(-1)[~has_ended[:, 1:]]
    exit_count = np.count_nonzero(flip_counts[is_labelled])
    overlaps = (labels[~has_ended].sum(-1) > 1).any()
    return LabelProperties(
        has_long_visits=bool(0 < MIN_LONG_VISIT * exit_count < is_labelled.sum()),
        has_flips=bool(overlaps and (flip_counts > 1).sum() < MAX_JUMP_SHARE * flip_counts.sum()),
        has_one_way_labels=_has_one_way_labels(np.where(has_ended, -1, symbols)),
        layout=find_letter_layout(features[~has_ended], symbols[~has_ended], alphabet.num_letters),
    )


def _has_one_way_labels(symbols: np.ndarray) -> bool:
    """`symbols` is [walks, steps], with -1 after the end of an episode."""
    values, counts = np.unique(symbols[symbols >= 0], return_counts=True)
    is_shown = symbols[..., None] == values[np.argsort(-counts)[:MAX_COMPARED_LABELS]]
    is_met, step_count = is_shown.any(1), symbols.shape[1]
    first = np.where(is_met, is_shown.argmax(1), step_count)
    last = np.where(is_met, step_count - 1 - is_shown[:, ::-1].argmax(1), -1)
    precedes = (first[:, :, None] < last[:, None]).sum(0)
    is_common = (precedes >= MIN_PAIR_COUNT) & ~np.eye(len(precedes), dtype=bool)
    return bool((is_common & (precedes.T == 0)).sum() > is_common.sum() / 2)


def find_letter_layout(features: np.ndarray, symbols: np.ndarray, count: int) -> Layout | None:
    """Return the indices of the features that show each of `count` letters, if all have as many.

    A feature shows a letter if its distribution is far from usual while that letter holds, and
    much nearer under every other. The letters' features must also agree in order, so that they
    form a table with a column for each letter. `features` is [n, f], and `symbols` [n].
    """
    if count < 2 or np.bincount(symbols.clip(0), minlength=count)[:count].min() < MIN_VISIT_STEPS:
        return None
    scaled = (features - features.mean(0)) / (features.std(0) + 1e-12)
    groups = [scaled[symbols == letter] for letter in range(count)]
    means, deviations = (np.array([f(group, 0) for group in groups]) for f in (np.mean, np.std))
    # Against the median letter, so that what all labelled states share does not count.
    logs = np.log(deviations + 0.05)
    shifts = np.hypot(means - np.median(means, 0), logs - np.median(logs, 0))
    second, first = np.sort(shifts, 0)[-2:]
    owners = np.where(first > np.maximum(2 * second, MIN_SHIFT), shifts.argmax(0), -1)
    layout = tuple(tuple(np.flatnonzero(owners == letter).tolist()) for letter in range(count))
    if not layout[0] or len(set(map(len, layout))) > 1:
        return None
    own_means = np.take_along_axis(means, np.array(layout), 1)
    return layout if np.ptp(own_means, 0).max() < MAX_MEAN_SPREAD else None


def _sample_walks(world: World, count: int, steps: int, hold: int) -> tuple[np.ndarray, ...]:
    """Return the features [count, steps, f] of random walks, their symbols, and `has_ended`."""

    def observe_walk(seed: jax.Array) -> tuple[jax.Array, ...]:
        states, has_ended = sample_random_walk(jax.random.key(seed), world, steps, hold)
        leaves = jax.tree.leaves(jax.vmap(world.observe)(states))
        features = jnp.hstack([leaf.reshape(steps, -1) for leaf in leaves])
        return features, jax.vmap(functools.partial(symbol_of, world))(states), has_ended

    # Lowering by hand keeps this concrete, even inside a user's own `jit`.
    seeds = np.arange(count, dtype=np.int32)
    return jax.device_get(jax.jit(jax.vmap(observe_walk)).lower(seeds).compile()(seeds))


def has_cheap_optimum(world: World) -> bool:
    """Return whether the optimum is cheap enough for each episode of a learning curve."""
    if get_traits(world).one_search:
        return False
    table = np.ones((2, len(as_alphabet(world).symbols)), np.int32)
    task = DFA(table, np.array([False, True]), np.int32(0))
    start = jax.eval_shape(lambda: world.reset(jax.random.key(0)))
    search = jax.jit(functools.partial(compute_optimum, world, horizon=get_traits(world).horizon))
    costs = search.lower(start, task).cost_analysis() or {}
    return costs.get("bytes accessed", 0) <= MAX_CHEAP_SEARCH_BYTES
