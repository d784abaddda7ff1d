"""The guards from which samplers draw their goals and hazards."""

import collections
import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.alphabet import Alphabet, Symbols, as_alphabet, make_letter_names
from dfarl.errors import DfarlError

MAX_GUARDS = 512
SHARES = {"p": 0.7, "p & q": 0.2, "p & !q": 0.04, "!p": 0.02, "one symbol": 0.04}


class Guards(NamedTuple):
    """Where each guard holds, bool[guards, symbols], and its weight, which is 1 for a letter."""

    members: np.ndarray
    weights: np.ndarray


@functools.lru_cache(16)
def build_guards(alphabet: Alphabet | None, num_letters: int) -> Guards:
    """Guards that can hold and can fail. Where one letter holds at a time, they are the letters."""
    alphabet = alphabet or as_alphabet(make_letter_names(num_letters))
    if alphabet.num_letters != num_letters:
        raise DfarlError(f"the sampler has {alphabet.num_letters} letters, not {num_letters}")
    present = alphabet.all_symbols & ~alphabet.absent
    if alphabet.is_letters:
        letters = np.eye(num_letters, num_letters + 1, dtype=bool)[alphabet.mask(present)[:-1]]
        return Guards(letters, np.ones(len(letters), np.float32))
    everything, singles = alphabet.all_symbols, list(map(alphabet.where, alphabet.propositions))
    families = {
        "p": singles,
        "p & q": [p & q for p, q in itertools.combinations(singles, 2)],
        "p & !q": [p & ~q for p, q in itertools.permutations(singles, 2)],
        "!p": [everything & ~p for p in singles],
        "one symbol": [1 << column for column in range(num_letters)],
    }
    probabilities: collections.Counter[Symbols] = collections.Counter()
    for name, family in families.items():
        known = () if name == "one symbol" else set(probabilities)
        new = [g for g in dict.fromkeys(family) if 0 != g & present != present and g not in known]
        probabilities.update({guard: SHARES[name] / len(new) for guard in new})  # type: ignore[arg-type]
    guards, weights = zip(*probabilities.most_common(MAX_GUARDS), strict=True)
    members = np.array([alphabet.mask(guard) for guard in guards])
    return Guards(members, np.float32(len(singles) / sum(weights)) * np.array(weights, "f4"))


def sample_index(noise: jax.Array, probabilities: jax.Array) -> jax.Array:
    """For uniform noise [...], an index drawn in proportion to `probabilities` [..., n]."""
    below = probabilities.cumsum(-1)
    return (noise[..., None] * below[..., -1:] >= below[..., :-1]).sum(-1, dtype=jnp.int32)


def guards_to_symbols(chosen: jax.Array, guards: Guards) -> jax.Array:
    """The symbols, bool[..., symbols], on which any of the `chosen` [..., guards] holds."""
    # For letters the product would only copy, and slowly.
    if np.array_equal(guards.members, np.eye(len(guards.weights), len(guards.weights) + 1)):
        return jnp.concatenate([chosen, jnp.zeros_like(chosen[..., :1])], -1)
    return chosen.astype(jnp.float32) @ guards.members.astype(np.float32) > 0


def find_intersecting_guards(symbols: jax.Array, members: np.ndarray) -> jax.Array:
    """The guards, bool[..., guards], that hold on any of the `symbols` [..., symbols]."""
    return symbols.astype(jnp.float32) @ members.T.astype(np.float32) > 0
