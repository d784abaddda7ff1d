"""Finite-trace LTL, compiled to a DFA by progression.

What remains to be done after some steps is a Boolean function of obligations: propositions, `X f`
and `f U g`. Each obligation fails on the empty trace, and each symbol turns it into another such
function. Those functions are the DFA's states.
"""

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from dfarl.automata.algebra import build_canonical_dfa
from dfarl.automata.alphabet import Alphabet
from dfarl.automata.dfa import DFA
from dfarl.automata.formulas.bdd import FALSE, TRUE, Diagrams
from dfarl.automata.formulas.guards import warn_of_impossible_guards
from dfarl.automata.formulas.syntax import Formula, Token, fold, parse
from dfarl.errors import DfarlError, emit_warning

MAX_OBLIGATIONS = 400  # the diagrams recurse up to twice this deep


def from_ltl(text: str, alphabet: Alphabet) -> DFA:
    """Return the canonical DFA of a formula."""
    return compile_formula(parse_finite_formula(text, alphabet), alphabet)


def parse_finite_formula(text: str, alphabet: Alphabet) -> Formula:
    """Parse `text`, and warn of any part that probably does not mean what was intended."""
    formula = parse(text, alphabet.propositions)
    warn_of_impossible_guards(formula, alphabet)
    warn_of_recurrence(formula)
    return formula


def compile_formula(formula: Formula, alphabet: Alphabet) -> DFA:
    progression = Progression(alphabet)
    start = fold(formula, progression.combine)
    return build_canonical_dfa(start, progression.progress, progression.diagrams.evaluate_all_false)


def warn_of_recurrence(formula: Formula) -> None:
    if fold(formula, _find_heads).recurs:
        emit_warning(
            "on a finite trace, `G F` and `F G` speak only of the last step; for a "
            "task that never ends, use --forever"
        )


class _Heads(NamedTuple):
    """Which of `F` and `G` head a conjunct and a disjunct of a formula's negation normal form.

    `recurs` is whether it has a `G F` or an `F G`. In `F (a & G b)` and `G (a -> F b)` a plain
    operand gives the finite reading its usual sense, so those do not count.
    """

    conjuncts: frozenset[str] = frozenset()
    disjuncts: frozenset[str] = frozenset()
    recurs: bool = False

    def negate(self) -> "_Heads":
        def swap(kinds: frozenset[str]) -> frozenset[str]:
            return frozenset("G" if kind == "F" else "F" for kind in kinds)

        return _Heads(swap(self.disjuncts), swap(self.conjuncts), self.recurs)


def _find_heads(token: Token, *operands: _Heads) -> _Heads:
    if not operands:
        return _Heads()
    left, right, recurs = operands[0], operands[-1], any(part.recurs for part in operands)
    match token.kind:
        case "!":
            return left.negate()
        case "X" | "WX":
            return left
        case "F" | "U" | "M":
            recurs |= token.kind == "F" and "G" in right.disjuncts
            return _Heads(frozenset("F"), frozenset("F"), recurs)
        case "G" | "R":
            recurs |= token.kind == "G" and "F" in right.conjuncts
            return _Heads(frozenset("G"), frozenset("G"), recurs)
        case "&":
            return _Heads(
                left.conjuncts | right.conjuncts, left.disjuncts & right.disjuncts, recurs
            )
        case "|" | "->":
            left = left.negate() if token.kind == "->" else left
            return _Heads(
                left.conjuncts & right.conjuncts, left.disjuncts | right.disjuncts, recurs
            )
    return _Heads(recurs=recurs)


class Progression:
    """Turns formulas into diagrams over obligations, noting how each one progresses."""

    def __init__(self, alphabet: Alphabet) -> None:
        self.alphabet, self.diagrams = alphabet, Diagrams(len(alphabet.symbols))
        self._obligations: dict[Hashable, int] = {}
        self._progress: list[list[int]] = []

    def progress(self, node: int) -> Sequence[int]:
        """What remains of `node` after each symbol."""
        return self.diagrams.substitute(node, self._progress)

    def combine(self, token: Token, left: int = FALSE, right: int = FALSE) -> int:
        choose, no, until = self.diagrams.choose, self.negate_node, self._make_until
        meanings: dict[str, Callable[[], int]] = {
            "name": lambda: self._make_atom(token.text),
            "true": lambda: TRUE,
            "false": lambda: FALSE,
            "last": lambda: choose(self._make_next(TRUE), FALSE, self._make_nonempty()),
            "!": lambda: no(left),
            "X": lambda: self._make_next(left),
            "WX": lambda: no(self._make_next(no(left))),
            "F": lambda: until(TRUE, left),
            "G": lambda: no(until(TRUE, no(left))),
            "U": lambda: until(left, right),
            "R": lambda: no(until(no(left), no(right))),
            "W": lambda: no(until(no(right), no(choose(left, TRUE, right)))),
            "M": lambda: until(right, choose(left, right, FALSE)),
            "&": lambda: choose(left, right, FALSE),
            "|": lambda: choose(left, TRUE, right),
            "xor": lambda: choose(left, no(right), right),
            "->": lambda: choose(left, right, TRUE),
            "<->": lambda: choose(left, right, no(right)),
        }
        return meanings[token.kind]()

    def negate_node(self, node: int) -> int:
        return self.diagrams.choose(node, FALSE, TRUE)

    def _declare_obligation(self, key: Hashable, after: Callable[[int], Iterable[int]]) -> int:
        """Return the variable for `key`, whose successors are `progress(variable)`."""
        if key not in self._obligations:
            if len(self._progress) == MAX_OBLIGATIONS:
                raise DfarlError(
                    f"the formula is nested too deeply or too long: the limit is {MAX_OBLIGATIONS}"
                    " different propositions and temporal subformulas"
                )
            node = self._obligations[key] = self.diagrams.variable(len(self._progress))
            self._progress.append(list(after(node)))
        return self._obligations[key]

    def _make_atom(self, name: str) -> int:
        holds = self.alphabet.mask(self.alphabet.where(name))
        return self._declare_obligation(
            ("name", name), lambda _: (TRUE if h else FALSE for h in holds)
        )

    def _make_nonempty(self) -> int:
        return self._declare_obligation("some step", lambda _: self.progress(TRUE))

    def _make_next(self, node: int) -> int:
        rest = self.diagrams.choose(node, self._make_nonempty(), FALSE)
        return self._declare_obligation(("X", node), lambda _: [rest] * len(self.alphabet.symbols))

    def _make_until(self, hold: int, goal: int) -> int:
        choose = functools.cache(self.diagrams.choose)

        def after(itself: int) -> Iterable[int]:
            for held, reached in zip(self.progress(hold), self.progress(goal), strict=True):
                yield choose(reached, TRUE, choose(held, itself, FALSE))

        return self._declare_obligation(("U", hold, goal), after)
