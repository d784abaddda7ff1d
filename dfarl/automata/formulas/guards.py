"""Guards: Boolean formulas over propositions, to and from the sets of symbols where they hold."""

import functools
import operator
from typing import NamedTuple

from dfarl.automata.alphabet import BLANK, Alphabet, Symbols
from dfarl.automata.formulas.syntax import (
    PRECEDENCE,
    TEMPORAL,
    Formula,
    Token,
    fold,
    format_constant,
    format_name,
    parse,
)
from dfarl.errors import DfarlError, emit_warning

type Literal = tuple[str, bool]  # a proposition, and whether it holds


def read_guard(text: str, alphabet: Alphabet) -> tuple[Symbols, Symbols]:
    """The symbols on which a guard holds, and those that have a proposition that it names."""
    formula = parse(text, alphabet.propositions)
    warn_of_impossible_guards(formula, alphabet)
    named = (alphabet.where(t.text) for t in formula if t.kind == "name" and t.text != BLANK)
    return evaluate_guard(formula, alphabet), functools.reduce(operator.or_, named, 0)


def evaluate_guard(formula: Formula, alphabet: Alphabet) -> Symbols:
    for token in formula:
        if token.kind in TEMPORAL:
            raise DfarlError(f"a guard cannot have the temporal operator {token.text}")
    return fold(formula, functools.partial(_evaluate, alphabet))


def _evaluate(alphabet: Alphabet, token: Token, left: Symbols = 0, right: Symbols = 0) -> Symbols:
    if token.kind == "name":
        return alphabet.where(token.text)
    values = {"true": -1, "false": 0, "!": ~left, "&": left & right, "|": left | right}
    values |= {"xor": left ^ right, "->": ~left | right, "<->": ~(left ^ right)}
    return values[token.kind] & alphabet.all_symbols


class _FirstStepConstraint(NamedTuple):
    """What a formula asks of its first step outright, and whether that is all that it asks."""

    symbols: Symbols
    text: str
    binding: int
    whole: bool

    def parenthesize(self, binding: int) -> str:
        return f"({self.text})" if self.binding < binding else self.text


def warn_of_impossible_guards(formula: Formula, alphabet: Alphabet) -> None:
    """Name each combination of propositions in `formula` that cannot hold in any symbol."""
    found: dict[str, None] = {}

    def combine(token: Token, *parts: _FirstStepConstraint | None) -> _FirstStepConstraint | None:
        known = [part for part in parts if part is not None]
        whole = len(known) == len(parts) and all(part.whole for part in known)
        if token.kind == "&" and len(known) < 2:
            return known[0]._replace(whole=False) if known else None
        if token.kind in TEMPORAL or not (whole or token.kind == "&"):
            return None
        binding = PRECEDENCE.get(token.kind, 9)
        text = f" {token.kind} ".join(part.parenthesize(binding) for part in known)
        text = "!" + text if token.kind == "!" else text or token.text
        symbols = _evaluate(alphabet, token, *(part.symbols for part in known))
        if token.kind in ("&", "name") and not symbols and all(part.symbols for part in known):
            found[text[:80]] = None
        return _FirstStepConstraint(symbols, text[:80], binding, whole)

    fold(formula, combine)
    reason = ", where one letter holds at a time" * alphabet.is_letters
    for text in list(found)[:8]:
        emit_warning(f"the task names `{text}`, which cannot hold in this world{reason}")


@functools.lru_cache(4096)
def format_guard(symbols: Symbols, alphabet: Alphabet) -> str:
    """Return a short guard that holds on just these symbols."""
    others = alphabet.all_symbols & ~symbols
    if not (symbols and others):
        return format_constant(bool(symbols), alphabet.propositions)

    def format_cover(chosen: Symbols) -> str:
        if chosen == alphabet.where(BLANK) and len(alphabet.propositions) > 3:
            return BLANK
        return " | ".join(
            " & ".join("!" * (not holds) + format_name(name) for name, holds in term)
            for term in find_cover(chosen, alphabet)
        )

    direct, opposite = format_cover(symbols), format_cover(others)
    negated = f"!({opposite})" if " " in opposite else f"!{opposite}"
    return negated if len(negated) + 4 < len(direct) else direct


def find_cover(symbols: Symbols, alphabet: Alphabet) -> list[list[Literal]]:
    """Return a few short conjunctions that together hold on just these symbols, found greedily."""
    names, everything = alphabet.propositions, alphabet.all_symbols
    extent = {(name, True): alphabet.where(name) for name in names}
    extent |= {(name, False): everything & ~alphabet.where(name) for name in names}

    def where(term: list[Literal]) -> Symbols:
        return functools.reduce(operator.and_, map(extent.__getitem__, term), everything)

    terms: list[list[Literal]] = []
    others, left = everything & ~symbols, symbols
    while left:
        seed = left & -left
        term = [literal for literal in extent if extent[literal] & seed]
        # Negative literals are the first to go, so that `a` is preferred to `!b & !c`.
        for literal in term[::-1]:
            shorter = [other for other in term if other != literal]
            term = term if where(shorter) & others else shorter
        terms.append(sorted(term, key=lambda literal: names.index(literal[0])))
        left &= ~where(term)
    extents = [where(term) for term in terms]
    for index in range(len(terms)):
        rest = functools.reduce(operator.or_, extents[:index] + extents[index + 1 :], 0)
        extents[index] *= rest != symbols
    return [term for term, needed in zip(terms, extents, strict=True) if needed]
