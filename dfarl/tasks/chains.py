"""The paper's reach and reach-avoid tasks, and their hindsight strategy."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.alphabet import Alphabet
from dfarl.automata.dfa import DFA, MAX_STATES, compute_state_sequence
from dfarl.errors import DfarlError, require_integer
from dfarl.tasks.guards import (
    Guards,
    build_guards,
    find_intersecting_guards,
    guards_to_symbols,
    sample_index,
)


@dataclasses.dataclass(frozen=True)
class ReachAvoid:
    """Reach `length` goals in order, and at each stage avoid `avoid` hazards.

    `length` is a number or an inclusive range `(shortest, longest)`. With `avoid=0` these are the
    paper's reach tasks. Given an `alphabet`, goals and hazards are guards, and staying where one
    stage ends neither ends the next nor rejects it.
    """

    length: int | tuple[int, int] = 7
    avoid: int = 0
    alphabet: Alphabet | None = None

    def __post_init__(self) -> None:
        parse_range("length", self.length, MAX_STATES - 2)
        require_integer("avoid", self.avoid, 0, MAX_STATES)

    @property
    def _range(self) -> tuple[int, int]:
        return parse_range("length", self.length, MAX_STATES - 2)

    @property
    def max_exits(self) -> int:
        if self.alphabet is None:
            return 1 + self.avoid
        widest = build_guards(self.alphabet, self.alphabet.num_letters).members.sum(1).max()
        return min(int(widest) * (1 + self.avoid), len(self.alphabet.symbols))

    @property
    def stages(self) -> float:
        return self._range[1] * (1 + max(self.avoid - 2, 0) / 12)  # many hazards force detours

    def with_alphabet(self, alphabet: Alphabet) -> "ReachAvoid":
        return dataclasses.replace(self, alphabet=alphabet)

    def __call__(self, key: jax.Array, num_letters: int = 12) -> DFA:
        guards = build_guards(self.alphabet, num_letters)
        if self.avoid >= len(guards.weights):
            raise DfarlError(
                f"cannot avoid {self.avoid} of {len(guards.weights)} letters and reach one"
            )
        start, noise = self._sample_noise(key, 1 + self.avoid)
        if self.alphabet is None:
            letters = (noise[:, :1] * num_letters).astype(jnp.int32)
            reach = letters == jnp.arange(num_letters + 1)
            return self._build_chain(
                start, reach, _sample_hazards(noise[:, 1:], ~reach[:, :-1], guards)
            )
        before, reach = _sample_distinct_goals(noise[:, 0], start, guards)
        allowed = ~find_intersecting_guards(before, guards.members) & find_intersecting_guards(
            reach, ~guards.members
        )
        allowed &= find_intersecting_guards(~reach, guards.members)
        return self._build_chain(start, reach, _sample_hazards(noise[:, 1:], allowed, guards))

    def hindsight(
        self, key: jax.Array, word: jax.Array, num_letters: int = 12
    ) -> tuple[DFA, jax.Array]:
        """Return a task of this class that `word`, int[n], satisfies, and whether there was one."""
        stages, guards = self._range[1], build_guards(self.alphabet, num_letters)
        pick_key, chain_key = jax.random.split(key)
        start, noise = self._sample_noise(chain_key, 1 + self.avoid)
        word = jnp.pad(word, (0, max(0, stages - len(word))), constant_values=num_letters)

        # Random steps that show letters, in their order, fill the stages from `start` on.
        eligible = word < num_letters
        if self.alphabet is not None:
            eligible &= word != jnp.roll(word, 1).at[0].set(num_letters)
        shuffled = jnp.argsort(jax.random.uniform(pick_key, word.shape) - eligible)[:stages]
        used = jnp.arange(stages) >= start
        shown = word[jnp.sort(jnp.where(used[::-1], shuffled, 0))]
        members = jnp.asarray(guards.members)
        reach = members[sample_index(noise[:, 0], guards.weights * members.T[shown])]

        # A stage ends where its goal first holds, which may precede the chosen step.
        unguarded = self._build_chain(start, reach, jnp.zeros_like(reach))
        in_stage = compute_state_sequence(unguarded, word)[:-1] == jnp.arange(stages)[:, None]
        seen = (in_stage[:, :, None] & (word[:, None] == jnp.arange(num_letters + 1))).any(1)
        unseen = ~find_intersecting_guards(seen | reach, guards.members)
        found = (eligible.sum() >= used.sum()) & (unseen.sum(1) >= self.avoid).all()
        return self._build_chain(start, reach, _sample_hazards(noise[:, 1:], unseen, guards)), found

    def _sample_noise(self, key: jax.Array, per_stage: int) -> tuple[jax.Array, jax.Array]:
        """The start state, and noise [stages, per_stage]. A shorter task starts further along."""
        shortest, longest = self._range
        noise = jax.random.uniform(key, (1 + longest * per_stage,), jnp.float32)
        start = (noise[0] * (longest - shortest + 1)).astype(jnp.int32)
        return start, noise[1:].reshape(longest, per_stage)

    def _build_chain(self, start: jax.Array, reach: jax.Array, avoid: jax.Array) -> DFA:
        """Return the DFA for symbols to reach and to avoid, both bool[stages, symbols]."""
        stages, sinks = len(reach), ((0, 2 if self.avoid else 1), (0, 0))
        states = jnp.arange(stages + sinks[0][1], dtype=jnp.int32)
        table = states[:, None] + jnp.pad(reach, sinks)
        return DFA(
            jnp.where(jnp.pad(avoid & ~reach, sinks), stages + 1, table), states == stages, start
        )


def parse_range(name: str, value: int | tuple[int, int], limit: int) -> tuple[int, int]:
    """Return the ends of an inclusive range within 1 to `limit`. A number is both ends."""
    if isinstance(value, tuple) and len(value) != 2:
        raise DfarlError(f"{name} is a number or (shortest, longest), not {value}")
    low, high = value if isinstance(value, tuple) else (value, value)
    require_integer(name, low, 1, limit)
    require_integer(f"the longest {name}", high, low, limit)
    return low, high


def _sample_distinct_goals(
    noise: jax.Array, start: jax.Array, guards: Guards
) -> tuple[jax.Array, jax.Array]:
    """Return the symbols that may hold as each stage begins, and a goal they do not imply."""
    members = jnp.asarray(guards.members)
    blank = np.arange(members.shape[1]) == members.shape[1] - 1

    def stage(before: jax.Array, inputs: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, tuple]:
        draw, is_first = inputs
        before = jnp.where(is_first, blank, before)
        probabilities = guards.weights * find_intersecting_guards(before, ~guards.members)
        goal = members[
            sample_index(draw, jnp.where(probabilities.any(), probabilities, guards.weights))
        ]
        return goal, (before, goal)

    return jax.lax.scan(stage, jnp.asarray(blank), (noise, jnp.arange(len(noise)) == start))[1]


def _sample_hazards(noise: jax.Array, allowed: jax.Array, guards: Guards) -> jax.Array:
    """For noise [stages, k], the symbols of k different guards that are `allowed` at each stage."""
    left = allowed
    for draw in noise.T:
        left &= sample_index(draw, guards.weights * left)[:, None] != jnp.arange(
            len(guards.weights)
        )
    return guards_to_symbols(allowed & ~left, guards)
