"""Conversion to and from the `dfa` and `dfax` packages, which are imported only to convert to."""

import importlib
import numbers
from typing import Any

import numpy as np

from dfarl.automata.algebra import build_canonical_dfa
from dfarl.automata.alphabet import BLANK, Alphabet, resolve_alphabet, split_symbol
from dfarl.automata.dfa import DFA, validate_dfa
from dfarl.automata.formats.symbol_keys import get_sole_target, match_keys
from dfarl.errors import DfarlError, require_integer


def from_dfa_package(machine: Any, alphabet: Alphabet) -> DFA:
    """Inputs are keys (see `match_keys`) or columns. Other symbols leave its state unchanged."""
    if machine.inputs is None or not machine.outputs <= {True, False}:
        raise DfarlError("a dfa.DFA needs a finite set of inputs and Boolean outputs")
    inputs: dict[str, Any] = {}
    for symbol in sorted(machine.inputs, key=str):
        key = str(symbol)
        if isinstance(symbol, numbers.Integral):
            require_integer("a numbered input", symbol, 0, alphabet.num_letters - 1)
            key = alphabet.names[int(symbol)]
        if not alphabet.find_extent(frozenset(split_symbol(key))):
            raise DfarlError(f"the input {symbol!r} cannot hold in this world")
        if inputs.setdefault(key, symbol) != symbol:
            raise DfarlError(f"the inputs {inputs[key]!r} and {symbol!r} are the same letter")
    is_numbered = all(isinstance(symbol, numbers.Integral) for symbol in machine.inputs)
    matches = match_keys(inputs, alphabet, exact=is_numbered)

    # The package takes `start=None` for its own start, so a state None is reached by a word.
    routes: dict[Any, tuple[list[Any], Any]] = {machine.start: ([], machine.start)}

    def follow(state: Any, symbol: Any) -> Any:
        word, origin = routes[state]
        target = machine.transition([*word, symbol], start=origin)
        routes.setdefault(target, ([symbol], state) if target is None else ([], target))
        return target

    def read(state: Any, column: int) -> Any:
        targets = {key: follow(state, inputs[key]) for key in matches.get(column, ())}
        return get_sole_target(targets, state, alphabet.names[column]) if targets else state

    return build_canonical_dfa(
        machine.start,
        lambda state: [read(state, column) for column in range(len(alphabet.symbols))],
        lambda state: bool(machine.label(routes[state][0], start=routes[state][1])),
    )


def to_dfa_package(dfa: DFA, alphabet: Any = None) -> Any:
    """A `dfa.DFA` over the symbols' names, and over "." if a blank step can change the state."""
    table, accepting, start = validate_dfa(dfa)
    names = resolve_alphabet(dfa, alphabet).names
    return _import_optional("dfa").DFA(
        start=int(start),
        inputs=[name for name in names if name != BLANK or _reads_blanks(table)],
        label=lambda state: bool(accepting[state]),
        transition=lambda state, name: int(table[state, names.index(name)]),
    )


def from_dfax(machine: Any, alphabet: Alphabet) -> DFA:
    """Token i is letter i. Further letters, and the blank, leave the state unchanged."""
    table = np.asarray(machine.transitions)
    if table.ndim != 2 or table.shape[1] > alphabet.num_letters:
        raise DfarlError(
            f"expected one DFAx of at most {alphabet.num_letters} tokens, not {table.shape}"
        )
    stay = np.repeat(np.arange(len(table))[:, None], len(alphabet.symbols) - table.shape[1], 1)
    return validate_dfa(DFA(np.hstack([table, stay]), machine.labels, machine.start))


def to_dfax(dfa: DFA) -> Any:
    """A `dfax.DFAx` with a token for each letter."""
    table, accepting, start = validate_dfa(dfa)
    if _reads_blanks(table):
        raise DfarlError("blank steps change this task's state, and dfax has no blank symbol")
    return _import_optional("dfax").DFAx.create(start, table[:, :-1], accepting)


def _reads_blanks(table: np.ndarray) -> bool:
    return bool((table[:, -1] != np.arange(len(table))).any())


def _import_optional(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError:
        raise DfarlError(f"this conversion needs `pip install {package}`") from None
