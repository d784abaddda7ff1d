"""Tasks as JSON: `{"start": ..., "accepting": [...], "transitions": {state: {symbol: state}}}`."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dfarl.automata.alphabet import Alphabet, resolve_alphabet
from dfarl.automata.conjunction import Conjunction, FiniteTask, split_conjunction
from dfarl.automata.dfa import DFA, MAX_STATES, require_single
from dfarl.automata.forever import LAP, RESET, Branch
from dfarl.automata.formats.states import reject_similar_names
from dfarl.automata.formats.symbol_keys import get_sole_target, match_keys
from dfarl.errors import DfarlError, require_integer

KEYS = ("start", "accepting", "transitions")


def from_json(task: Mapping[str, Any], alphabet: Alphabet, exact: bool = False) -> DFA:
    """A symbol that no key of a state matches leaves it unchanged. See `match_keys`."""
    if "propositions" in task:
        return _read_over_own_propositions(task, alphabet)
    if set(task) != set(KEYS):
        raise DfarlError(f"a task has exactly the keys {', '.join(KEYS)}; found {list(task)[:8]}")
    start, accepting, transitions = (task[key] for key in KEYS)
    if not isinstance(accepting, list | tuple):
        raise DfarlError('"accepting" must be a list of states')
    if not isinstance(transitions, Mapping) or not all(
        isinstance(row, Mapping) for row in transitions.values()
    ):
        raise DfarlError('"transitions" must map each state to an object of symbol: next state')

    match_row = functools.cache(lambda keys: match_keys(keys, alphabet, exact))
    indices: dict[str, int] = {}
    edges: list[dict[int, Any]] = []
    for name, row in transitions.items():
        if _normalize_state_name(name) in indices:
            raise DfarlError(f"state {_normalize_state_name(name)!r} has two rows")
        indices[_normalize_state_name(name)] = len(indices)
        if any(isinstance(target, list) for target in row.values()):
            raise DfarlError(f"state {name!r} is nondeterministic: give each symbol one next state")
        targets = {str(key): _normalize_state_name(target) for key, target in row.items()}
        edges.append(
            {
                column: get_sole_target(
                    {key: targets[key] for key in keys}, name, alphabet.names[column]
                )
                for column, keys in match_row(tuple(targets)).items()
            }
        )
    for row in edges:
        for symbol, target in row.items():
            row[symbol] = indices.setdefault(target, len(indices))
    if not indices or _normalize_state_name(start) in map(_normalize_state_name, accepting):
        indices.setdefault(_normalize_state_name(start), len(indices))
    require_integer("the number of states", len(indices), 1, MAX_STATES)
    reject_similar_names(indices)
    for role, name in [("start", start), *(("accepting", name) for name in accepting)]:
        if _normalize_state_name(name) not in indices:
            raise DfarlError(f"unknown {role} state {name!r}: no transition mentions it")

    table = np.repeat(np.arange(len(indices), dtype=np.int32)[:, None], len(alphabet.symbols), 1)
    for state, row in enumerate(edges):
        table[state, list(row)] = list(row.values())
    accepts = np.zeros(len(indices), bool)
    accepts[[indices[_normalize_state_name(name)] for name in accepting]] = True
    return DFA(table, accepts, np.int32(indices[_normalize_state_name(start)]))


def _read_over_own_propositions(task: Mapping[str, Any], alphabet: Alphabet) -> DFA:
    """Read a task that ignores all propositions but those that it lists."""
    if not isinstance(task["propositions"], list | tuple):
        raise DfarlError('"propositions" must be a list of names')
    own = Alphabet.of_sets(task["propositions"])
    for name in own.propositions:
        alphabet.where(name)  # refuses an unknown name
    dfa = from_json({key: task[key] for key in task if key != "propositions"}, own)
    names = frozenset(own.propositions)
    columns = [own.columns[names.intersection(held)] for held in alphabet.symbols]
    return dfa._replace(table=dfa.table[:, columns])


def _normalize_state_name(state: object) -> str:
    # JSON keys are always strings, so the number 1 and the key "1" have to be the same state.
    if isinstance(state, bool) or not isinstance(state, str | int):
        raise DfarlError(f"a state is a string or a whole number, not {state!r:.40}")
    return str(state).strip()


def to_json(dfa: FiniteTask, alphabet: Any = None, *, exact: bool = False) -> dict[str, Any]:
    """`dfa` as an object for `json.dumps`, with states named by their numbers.

    A self-loop is listed only where another key would match its symbol, and never if `exact`.
    """
    if isinstance(dfa, Conjunction):
        return {"all": [to_json(one, alphabet, exact=exact) for one in split_conjunction(dfa)]}
    require_single(dfa)
    alphabet = resolve_alphabet(dfa, alphabet)
    names = alphabet.names
    match_row = functools.cache(lambda keys: sorted(match_keys(keys, alphabet, exact)))

    def describe_row(state: int, row: list[int]) -> dict[str, str]:
        exits = tuple(name for name, target in zip(names, row, strict=True) if target != state)
        return {names[column]: str(row[column]) for column in match_row(exits)}

    return {
        "start": str(int(dfa.state)),
        "accepting": [str(state) for state in np.flatnonzero(np.asarray(dfa.accepting))],
        "transitions": {
            str(state): describe_row(state, row) for state, row in enumerate(dfa.table.tolist())
        },
    }


def branches_to_json(branches: Sequence[Branch], alphabet: Alphabet) -> dict[str, Any]:
    """A never-ending task. Each branch also lists the symbols that end a lap or reset the count."""

    def describe_branch(branch: Branch) -> dict[str, Any]:
        def find_event_symbols(event: int) -> dict[str, list[str]]:
            rows = enumerate(branch.events == event)
            return {str(q): np.array(alphabet.names)[row].tolist() for q, row in rows if row.any()}

        transitions = {
            str(q): {
                name: str(to) if to >= 0 else "lost"
                for name, to in zip(alphabet.names, row, strict=True)
                if to != q
            }
            for q, row in enumerate(branch.table.tolist())
        }
        return {
            "start": "0",
            "transitions": transitions,
            "laps": find_event_symbols(LAP),
            "resets": find_event_symbols(RESET),
        }

    return {"branches": list(map(describe_branch, branches))}
