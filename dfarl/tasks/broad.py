"""A sampler broad enough to train one policy for any DFA."""

import dataclasses
import functools
import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.alphabet import Alphabet
from dfarl.automata.dfa import DFA, compute_state_sequence, distances, is_undecided
from dfarl.errors import require_integer, require_number
from dfarl.tasks.guards import Guards, build_guards, guards_to_symbols, sample_index

MAX_STAGES = 8  # the most stages in one task
MAX_STAGES_BEFORE_DWELL = 3  # and in one that ends by dwelling

CHAINS_IN_GROUP = {2: 5, 3: 6, 4: 2, 5: 1}  # the relative weight of each number

# Shares of the tasks.
ANY_ONE_CHAIN = 0.25  # of the group is enough, where the rest need all
TAIL_AFTER_GROUP = 0.4
MOSTLY_HAZARDS = 0.08
BANS_THROUGHOUT = 0.15
FATAL_TO_STAY = 0.1  # where labels last: a stage may forbid the symbol that began it
ENDS_WITH_LAST_LABEL = 0.5  # of those that are built from an episode
DWELL_SHARE = 0.12  # where labels last: the last goal must then hold for some steps more

# Shares of the stages.
SEVERAL_GOALS = 0.3
NO_OTHER_LETTER, NO_OTHER_STEP, ALMOST_ANY_STEP = 0.05, 0.02, 0.02

# The highest share of the guards that are each of these, or of the entries that are rewired.
EXTRA_GOAL_RATE, HAZARD_RATE, CROWDED_HAZARD_RATE, BAN_RATE, REWIRE_RATE = 0.5, 0.3, 0.9, 0.15, 0.15
LONGEST_SETBACK = 4


class _Stages(NamedTuple):
    """Goals and hazards, bool[stages, symbols], and the stages that a hazard takes away.

    A setback of zero means that the hazard rejects the task.
    """

    reach: jax.Array
    hazard: jax.Array
    setback: jax.Array


@dataclasses.dataclass(frozen=True)
class BroadTasks:
    """A wide class of tasks, none trivial or empty, with up to `num_states` states.

    Each is a group of chains done side by side (all of them, or any one), followed by one more
    chain; either part may be missing. A stage has goals to reach, and hazards that lose the task
    or set it back. Some tasks then have transitions rewired at random. Given an `alphabet`, goals
    and hazards are guards, and staying where a stage ends seldom rejects the task.

    Attributes:
        grouped: the share of the tasks that have a group, if every group fits `num_states`.
        hazardous: the share whose stages have hazards.
        forgiving: the share in which a hazard may set the task back, and not reject it.
        rewired: the share that are rewired.
    """

    num_states: int = 26
    alphabet: Alphabet | None = None
    grouped: float = 0.7
    hazardous: float = 0.6
    forgiving: float = 0.3
    rewired: float = 0.3

    stages = MAX_STAGES - 1  # few tasks have all of them in a row

    def __post_init__(self) -> None:
        require_integer("num_states", self.num_states, MAX_STAGES + 2, 256)
        for name in ("grouped", "hazardous", "forgiving", "rewired"):
            require_number(name, getattr(self, name), 1)

    def with_alphabet(self, alphabet: Alphabet) -> "BroadTasks":
        return dataclasses.replace(self, alphabet=alphabet)

    def __call__(self, key: jax.Array, num_letters: int = 12) -> DFA:
        size, guards = self.num_states, build_guards(self.alphabet, num_letters)
        states, dead = jnp.arange(size, dtype=jnp.int32), size - 1
        entries = size, num_letters + 1
        draw = sample_uniforms(
            key,
            **dict.fromkeys(["shape", "any_one", "has_tail", "tail", "rewiring", "staying"], ()),
            **get_stage_noise_shapes(size, len(guards.weights)),
            rewired=entries,
            targets=entries,
        )
        stages = sample_stages(draw, guards, self.hazardous, self.forgiving)

        dwells = (draw["staying"] > 1 - DWELL_SHARE) & (self.alphabet is not None)
        shapes, probabilities = _enumerate_group_shapes(size - 1, self.grouped)
        lengths = (
            jnp.asarray(shapes)[sample_index(draw["shape"], jnp.asarray(probabilities))] * ~dwells
        )
        group_end = (lengths + 1).prod() - 1
        room = jnp.minimum(MAX_STAGES - lengths.sum(), dead - 1 - group_end)
        room = jnp.where(dwells, MAX_STAGES_BEFORE_DWELL, room)
        tail = jnp.ceil(jnp.sqrt(draw["tail"]) * room).astype(jnp.int32)
        after_group = tail * (draw["has_tail"] < TAIL_AFTER_GROUP)
        goal = group_end + jnp.where(group_end == 0, jnp.maximum(tail, 1), after_group)

        here = states[:, None]
        group = _build_group_table(stages, lengths, draw["any_one"] < ANY_ONE_CHAIN)
        fallen = jnp.where(stages.setback == 0, dead, jnp.maximum(here - stages.setback, 0))
        chain = jnp.where(stages.hazard, fallen, here + stages.reach)
        table = jnp.where(here < group_end, group, chain)

        # Entries that lead to the goal are spared, so some state can always reach it.
        rate = (draw["rewiring"] < self.rewired) * draw["rewiring"] / self.rewired * REWIRE_RATE
        rewired = (
            (draw["rewired"] < rate) & (table != goal) & (jnp.arange(entries[1]) < num_letters)
        )
        table = jnp.where(rewired, (draw["targets"] * goal).astype(jnp.int32), table)
        table = jnp.where(here < goal, table, here).astype(jnp.int32)
        if self.alphabet is not None:
            table = jnp.where(
                draw["staying"] < FATAL_TO_STAY, table, _make_entry_symbols_safe(table)
            )
            table = jnp.where(dwells, _append_dwell_states(table, goal), table)
            goal = jnp.where(dwells, dead - 1, goal)
        dfa = DFA(table, states == goal, states[0])
        goal_distances = distances(dfa)
        return dfa._replace(
            state=jnp.where(is_undecided(goal_distances), goal_distances, 0)
            .argmax()
            .astype(jnp.int32)
        )

    def hindsight(
        self, key: jax.Array, word: jax.Array, num_letters: int = 12
    ) -> tuple[DFA, jax.Array]:
        """Return a chain that `word`, int[n], satisfies, and whether its label ever changes.

        The goals are guards that hold at a random subset of the steps on which the label changes.
        The hazards are among the symbols that `word` does not show during their stage.
        """
        size, guards = self.num_states, build_guards(self.alphabet, num_letters)
        shapes = get_stage_noise_shapes(size, len(guards.weights))
        draw = sample_uniforms(key, rate=(), last=(), steps=word.shape, goals=(size,), **shapes)
        is_change = (word < num_letters) & (word != jnp.roll(word, 1).at[0].set(num_letters))
        is_last = is_change.cumsum() == is_change.sum()
        noise = jnp.where(is_last & (draw["last"] < ENDS_WITH_LAST_LABEL), 0, draw["steps"])
        noise = jnp.where(is_change, noise, jnp.inf)
        rate = 1.3 * draw["rate"] ** 2 * jnp.minimum((size - 2) / is_change.sum(), 1)
        is_goal = is_change & (noise <= jnp.maximum(rate, noise.min()))
        shown = word[jnp.nonzero(is_goal, size=size)[0]]
        members = jnp.asarray(guards.members)
        reach = members[sample_index(draw["goals"], guards.weights * members.T[shown])]

        states, goal = jnp.arange(size, dtype=jnp.int32), jnp.minimum(is_goal.sum(), size - 2)
        here, accepting = states[:, None], states == goal
        chain = DFA(here + (reach & (here < goal)), accepting, states[0])
        is_in_stage = compute_state_sequence(chain, word)[:-1] == here
        is_seen = is_in_stage.astype("f4") @ jax.nn.one_hot(word, num_letters + 1, dtype="f4") > 0
        stages = sample_stages(draw, guards, self.hazardous, self.forgiving)
        fallen = jnp.where(stages.setback == 0, size - 1, jnp.maximum(here - stages.setback, 0))
        table = jnp.where(stages.hazard & ~(is_seen | reach) & (here < goal), fallen, chain.table)
        table = table if self.alphabet is None else _make_entry_symbols_safe(table)
        return chain._replace(table=table), is_change.any()


def sample_uniforms(key: jax.Array, **shapes: Any) -> dict[str, jax.Array]:
    """Named draws from one call, since each call to the generator is slow to compile."""
    ends = list(itertools.accumulate(map(math.prod, shapes.values())))
    parts = jnp.split(jax.random.uniform(key, (ends[-1],), jnp.float32), ends[:-1])
    return {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=True)}


def get_stage_noise_shapes(stage_count: int, guard_count: int) -> dict[str, tuple[int, ...]]:
    """Return the shapes of the draws that `sample_stages` takes."""
    return {
        **dict.fromkeys(["danger", "forgiving", "has_bans"], ()),
        **dict.fromkeys(["several", "extra", "strict", "setback"], (stage_count, 1)),
        "roles": (stage_count, guard_count),
        "bans": (guard_count,),
    }


def sample_stages(
    draw: dict[str, jax.Array], guards: Guards, hazardous: float, forgiving: float
) -> _Stages:
    # A guard's rank is uniform for a letter. The highest is the goal, and the lowest are hazards.
    rank, low = draw["roles"] ** (1 / guards.weights), draw["roles"] / guards.weights
    extra = jnp.where(draw["several"] < SEVERAL_GOALS, draw["extra"] ** 2 * EXTRA_GOAL_RATE, 0)
    reach = guards_to_symbols((rank == rank.max(1, keepdims=True)) | (rank > 1 - extra), guards)

    rate = jnp.maximum(draw["danger"] - (1 - hazardous), 0) / hazardous * HAZARD_RATE
    rate = jnp.where(draw["danger"] > 1 - MOSTLY_HAZARDS, CROWDED_HAZARD_RATE, rate)
    banned = (draw["has_bans"] < BANS_THROUGHOUT) & (draw["bans"] / guards.weights < BAN_RATE)
    is_letter = np.arange(reach.shape[1]) < reach.shape[1] - 1
    hazard = guards_to_symbols((low < rate) | banned, guards) & is_letter

    strict = draw["strict"] < NO_OTHER_LETTER
    hazard |= (strict & is_letter) | (draw["strict"] < NO_OTHER_STEP)
    reach |= (draw["strict"] > 1 - ALMOST_ANY_STEP) & ~hazard
    lenient = (draw["forgiving"] < forgiving) * draw["setback"] ** 2 * (LONGEST_SETBACK + 1)
    setback = jnp.where(strict, draw["setback"] * LONGEST_SETBACK, lenient).astype(jnp.int32)
    return _Stages(reach, hazard & ~reach, setback)


def _build_group_table(stages: _Stages, lengths: jax.Array, any_one: jax.Array) -> jax.Array:
    """Return the table of a group, whose states count the progress of its chains in mixed radix."""
    size, done = len(stages.reach), (lengths + 1).prod() - 1
    strides, tops = (lengths + 1).cumprod() // (lengths + 1), lengths[:, None]
    digits = jnp.arange(size)[:, None, None] // strides[:, None] % (tops + 1)  # [states, chains, 1]
    stage = lengths.cumsum() - lengths + digits[..., 0]
    forward, hit = stages.reach[stage] & (digits < tops), stages.hazard[stage] & (digits < tops)
    fatal = hit & (stages.setback[stage] == 0)
    moved = jnp.where(hit, jnp.maximum(digits - stages.setback[stage], 0), digits + forward)
    # A top digit means "done" where all chains are needed, and "failed" where one is enough.
    table = (jnp.where(fatal, tops, moved) * strides[:, None]).sum(1)
    all_of = jnp.where(fatal.any(1), size - 1, table)
    one_of = jnp.where(table == done, size - 1, table)
    one_of = jnp.where((forward & (moved == tops)).any(1), done, one_of)
    return jnp.where(any_one, one_of, all_of)


def _make_entry_symbols_safe(table: jax.Array) -> jax.Array:
    """`table`, where no symbol that leads forward into a state then leads back or rejects."""
    here = jnp.arange(len(table), dtype=jnp.int32)[:, None]
    enters = ((table > here) & (table == here[..., None])).any(1)
    return jnp.where(enters & ((table == len(table) - 1) | (table < here)), here, table)


def _append_dwell_states(table: jax.Array, goal: jax.Array) -> jax.Array:
    """`table`, where each spare state needs one more step on the symbols that led to `goal`."""
    here, dead = jnp.arange(len(table), dtype=jnp.int32)[:, None], len(table) - 1
    stays = jnp.where(table[goal - 1] == goal, here + 1, dead)
    return jnp.where((here >= goal) & (here < dead - 1), stays, table)


@functools.cache
def _enumerate_group_shapes(max_states: int, grouped: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the chains' lengths in each group that fits, int32[shapes, 5], and its probability."""
    total = sum(CHAINS_IN_GROUP.values())
    shares = {0: 1 - grouped} | {
        n: grouped * probabilities / total for n, probabilities in CHAINS_IN_GROUP.items()
    }
    shapes = [
        lengths
        for lengths in itertools.combinations_with_replacement(
            range(MAX_STAGES), max(CHAINS_IN_GROUP)
        )
        if np.count_nonzero(lengths) in shares
        and sum(lengths) <= MAX_STAGES
        and math.prod(length + 1 for length in lengths) <= max_states
    ]
    chains = np.count_nonzero(shapes, axis=1)
    probabilities = [shares[count] / (chains == count).sum() for count in chains.tolist()]
    return np.array(shapes, np.int32), np.array(probabilities, np.float32)
