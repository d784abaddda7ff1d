"""Keys such as `red` or `red+magenta`, by which JSON and the `dfa` package name symbols."""

from collections.abc import Iterable

import numpy as np

from dfarl.automata.alphabet import Alphabet, OverlappingLabelsError, split_symbol
from dfarl.errors import emit_warning


def match_keys(
    keys: Iterable[str], alphabet: Alphabet, exact: bool = False
) -> dict[int, list[str]]:
    """For each column that the keys match, its most specific keys.

    A key matches every symbol in which its propositions hold, or if `exact` only its own. So `red`
    stands for `red+magenta` too, unless that has a key of its own.
    """
    names = {key: frozenset(split_symbol(key)) for key in keys}
    matches: dict[int, list[str]] = {}
    extents = {key: alphabet.find_extent(held) for key, held in names.items()}
    for key, held in names.items():
        if not extents[key]:
            emit_warning(f"the task names the symbol `{key}`, which cannot hold in this world")
        elif held in alphabet.columns:
            matches.setdefault(alphabet.columns[held], []).append(key)
    unlisted = 0 if exact else alphabet.all_symbols & ~sum(1 << column for column in matches)
    for key in sorted(names, key=lambda key: -len(names[key])):
        if remaining := extents[key] & unlisted:
            for column in np.flatnonzero(alphabet.mask(remaining)).tolist():
                found = matches.setdefault(column, [])
                found += [key] * (not any(names[key] < names[other] for other in found))
    return matches


def get_sole_target[State](targets: dict[str, State], state: object, symbol: str) -> State:
    """Return the one next state that all the keys of `targets` give for `symbol`."""
    (first_key, target), *others = targets.items()
    for key, other in others:
        if other != target:
            raise OverlappingLabelsError(
                f"state {state!r} is nondeterministic: {symbol!r} matches both {first_key!r} and "
                f"{key!r}. Give {symbol!r} one next state"
            )
    return target
