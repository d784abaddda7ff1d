"""A sampler of conjunctions of chains."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.algebra import pad
from dfarl.automata.alphabet import Alphabet
from dfarl.automata.conjunction import MAX_CONJUNCTS, Conjunction
from dfarl.errors import require_number
from dfarl.tasks.broad import BroadTasks, get_stage_noise_shapes, sample_stages, sample_uniforms
from dfarl.tasks.chains import parse_range
from dfarl.tasks.guards import build_guards
from dfarl.trees import select_tree

MAX_CHAIN_LENGTH = 63


@dataclasses.dataclass(frozen=True)
class ConjunctionTasks:
    """Chains that advance side by side. Their stages are those of `BroadTasks`.

    Attributes:
        conjuncts: the number of chains, or an inclusive range.
        depth: the stages in each chain, or an inclusive range.
        hazardous: the share of the conjunctions whose stages have hazards. A few of those cannot
            be satisfied.
        broad: the share of the tasks that are instead one DFA from `BroadTasks`.
    """

    conjuncts: int | tuple[int, int] = (1, 4)
    depth: int | tuple[int, int] = (1, 5)
    hazardous: float = 0.3
    broad: float = 0.0
    alphabet: Alphabet | None = None

    returns_conjunctions = True

    def __post_init__(self) -> None:
        parse_range("conjuncts", self.conjuncts, MAX_CONJUNCTS)
        parse_range("depth", self.depth, MAX_CHAIN_LENGTH)
        require_number("hazardous", self.hazardous, 1, zero=True)
        require_number("broad", self.broad, 1, zero=True)

    @property
    def stages(self) -> float:
        """Chains overlap, so this is the norm of their lengths, and a margin for the longest."""
        chain_count, depth = np.max(self.conjuncts), np.max(self.depth)
        return float(max(1.3 * depth * chain_count**0.5, BroadTasks.stages * (self.broad > 0)))

    def with_alphabet(self, alphabet: Alphabet) -> "ConjunctionTasks":
        return dataclasses.replace(self, alphabet=alphabet)

    def __call__(self, key: jax.Array, num_letters: int = 12) -> Conjunction:
        fewest, most = parse_range("conjuncts", self.conjuncts, MAX_CONJUNCTS)
        shortest, longest = parse_range("depth", self.depth, MAX_CHAIN_LENGTH)
        guards, goal, dead = (
            build_guards(self.alphabet, num_letters),
            most * longest,
            most * longest + 1,
        )
        chain_key, broad_key = jax.random.split(key)
        shapes = get_stage_noise_shapes(goal, len(guards.weights))
        draw = sample_uniforms(chain_key, count=(), lengths=(most,), broad=(), **shapes)
        # Strict stages forbid every other letter, which would block the other chains.
        draw["strict"] = jnp.full_like(draw["strict"], 0.5)
        stages = sample_stages(draw, guards, max(self.hazardous, 1e-9), forgiving=0.3)

        # Chain c has the rows up to (c + 1) * longest, and a shorter one starts further along.
        ends = longest * np.arange(1, most + 1, dtype=np.int32)
        starts = ends - shortest - (draw["lengths"] * (longest - shortest + 1)).astype(jnp.int32)
        here = np.arange(goal, dtype=np.int32)[:, None]
        fallen = jnp.maximum(here - stages.setback, starts.repeat(longest)[:, None])
        onward = np.where((here + 1) % longest, here + 1, goal).astype(np.int32)
        table = jnp.where(stages.reach, onward, here)
        is_hazard = stages.hazard & (self.hazardous > 0)
        table = jnp.where(is_hazard, jnp.where(stages.setback == 0, dead, fallen), table)
        sinks = np.repeat(np.array([[goal], [dead]], np.int32), num_letters + 1, 1)
        is_used = fewest + (draw["count"] * (most - fewest + 1)).astype(jnp.int32) > np.arange(most)
        chains = Conjunction(
            jnp.concatenate([table, sinks]),
            jnp.arange(dead + 1) == goal,
            jnp.where(is_used, starts, goal),
        )
        if not self.broad:
            return chains
        sampler = BroadTasks(min(max(dead + 1, BroadTasks.num_states), 256), self.alphabet)
        dfa, size = sampler(broad_key, num_letters), max(dead + 1, sampler.num_states)
        states = jnp.full(most, dfa.accepting.argmax(), jnp.int32).at[0].set(dfa.state)
        single = Conjunction(dfa.table, dfa.accepting, states)
        return select_tree(draw["broad"] < self.broad, pad(single, size), pad(chains, size))
