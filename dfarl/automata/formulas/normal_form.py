"""Normal forms of LTL over infinite traces: a disjunction of sets of obligations.

A *goal* is a formula that a finite prefix settles as true, and a *safety* formula one that a prefix
settles as false. An obligation is one of those two, `G F goal`, `G goal` (such as a response) or
`F safety` (such as `F G a`).
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from dfarl.automata.forever import require_branch_limit
from dfarl.automata.formulas.syntax import Formula, Token, fold
from dfarl.errors import DfarlError

MAX_SIZE = 20_000  # parts, once `<->` and `xor` are written out
MAX_DEPTH = 200


class NormalFormula(NamedTuple):
    """In negation normal form: `!` stands only on a name."""

    kind: str
    parts: tuple[Any, ...] = ()
    name: str = ""
    is_goal: bool = True
    is_safety: bool = True
    size: int = 1
    depth: int = 1

    def __str__(self) -> str:
        parts = [f"({part})" if len(part.parts) > 1 else str(part) for part in self.parts]
        if len(parts) == 1:
            return f"{self.kind}{' ' * (self.kind != '!')}{parts[0]}"
        return f" {self.kind} ".join(parts) or self.name or self.kind


TRUE_FORMULA, FALSE_FORMULA = NormalFormula("true"), NormalFormula("false")
type Obligations = frozenset[NormalFormula]  # that must all hold


def find_disjuncts(formula: Formula) -> list[Obligations]:
    """Return each set of obligations that is enough for `formula` to hold."""
    return _to_dnf(fold(formula, _build_normal_forms)[0])


def _build_normal_forms(
    token: Token, *parts: tuple[NormalFormula, NormalFormula]
) -> tuple[NormalFormula, NormalFormula]:
    """Return the normal forms of a formula and of its negation."""
    (a, not_a), (b, not_b) = (*parts, (TRUE_FORMULA, FALSE_FORMULA), (TRUE_FORMULA, FALSE_FORMULA))[
        :2
    ]
    match token.kind:
        case "name":
            name = NormalFormula("name", name=token.text)
            return name, NormalFormula("!", (name,))
        case "true" | "false":
            return (
                (TRUE_FORMULA, FALSE_FORMULA)
                if token.kind == "true"
                else (FALSE_FORMULA, TRUE_FORMULA)
            )
        case "!":
            return not_a, a
        case "X" | "WX":
            return _make_formula("X", a), _make_formula("X", not_a)
        case "F" | "G":
            return _make_formula(token.kind, a), _make_formula(
                "G" if token.kind == "F" else "F", not_a
            )
        case "&" | "|" | "U" | "R":
            dual = {"&": "|", "|": "&", "U": "R", "R": "U"}[token.kind]
            return _make_formula(token.kind, a, b), _make_formula(dual, not_a, not_b)
        case "W":
            return _make_formula("R", b, _make_formula("|", a, b)), _make_formula(
                "U", not_b, _make_formula("&", not_a, not_b)
            )
        case "M":
            return _make_formula("U", b, _make_formula("&", a, b)), _make_formula(
                "R", not_b, _make_formula("|", not_a, not_b)
            )
        case "->":
            return _make_formula("|", not_a, b), _make_formula("&", a, not_b)
        case "<->" | "xor":
            same = _make_formula("|", _make_formula("&", a, b), _make_formula("&", not_a, not_b))
            differ = _make_formula("|", _make_formula("&", a, not_b), _make_formula("&", not_a, b))
            return (same, differ) if token.kind == "<->" else (differ, same)
    raise DfarlError("an infinite trace has no `last` step")


def _make_formula(kind: str, *parts: NormalFormula) -> NormalFormula:
    """A formula, with constants folded, and with `G` and `F` pushed towards the obligations."""
    first, last = parts[0], parts[-1]
    if kind in ("&", "|"):
        neutral, absorbing = (
            (TRUE_FORMULA, FALSE_FORMULA) if kind == "&" else (FALSE_FORMULA, TRUE_FORMULA)
        )
        if absorbing in parts or neutral in parts:
            return absorbing if absorbing in parts else last if first == neutral else first
    elif last in (TRUE_FORMULA, FALSE_FORMULA) or (kind in ("F", "G") and last.kind == kind):
        return last
    elif kind in ("U", "R") and first in (TRUE_FORMULA, FALSE_FORMULA):
        return (
            _make_formula("F" if kind == "U" else "G", last)
            if (first == TRUE_FORMULA) == (kind == "U")
            else last
        )
    elif (kind, last.kind) in (("G", "&"), ("F", "|")) and not (
        last.is_safety if kind == "G" else last.is_goal
    ):
        return _make_formula(last.kind, *(_make_formula(kind, part) for part in last.parts))
    is_goal = kind not in ("G", "R") and all(part.is_goal for part in parts)
    is_safety = kind not in ("F", "U") and all(part.is_safety for part in parts)
    size, depth = 1 + sum(p.size for p in parts), 1 + max(p.depth for p in parts)
    if size > MAX_SIZE or depth > MAX_DEPTH:
        raise DfarlError(f"the formula passes the limit of {MAX_SIZE:,} parts, {MAX_DEPTH} deep")
    return NormalFormula(kind, parts, "", is_goal, is_safety, size, depth)


def _is_obligation(formula: NormalFormula) -> bool:
    if formula.kind in ("G", "F") and (
        formula.parts[0].is_goal if formula.kind == "G" else formula.parts[0].is_safety
    ):
        return True
    return formula.is_goal or formula.is_safety


def ignores_prefixes(formula: NormalFormula) -> bool:
    """Return whether it is `G F goal` or `F G safety`, and so holds at every step or at none."""
    kinds = formula.kind + "".join(part.kind for part in formula.parts)
    return kinds in ("GF", "FG") and _is_obligation(formula)


def _to_dnf(formula: NormalFormula) -> list[Obligations]:
    """The disjunctive normal form."""
    if _is_obligation(formula):
        return [] if formula == FALSE_FORMULA else [frozenset([formula])]
    if formula.kind == "|":
        disjuncts = [obligations for part in formula.parts for obligations in _to_dnf(part)]
    elif formula.kind == "&":
        disjuncts = [a | b for a, b in itertools.product(*map(_to_dnf, formula.parts))]
    elif inner := next(filter(ignores_prefixes, _iterate_subformulas(formula)), None):
        with_it, without = (
            _substitute(formula, inner, value) for value in (TRUE_FORMULA, FALSE_FORMULA)
        )
        disjuncts = _to_dnf(_make_formula("|", _make_formula("&", inner, with_it), without))
    else:
        raise DfarlError(
            f"`{formula!s:.100}` is outside the fragment of --forever, which is Boolean "
            "combinations of finite goals, safety, `G F goal`, `G (a -> goal)` and `F safety`. An "
            "HOA file can state any other task"
        )
    minimal: list[Obligations] = []
    for obligations in sorted(
        dict.fromkeys(disjuncts), key=len
    ):  # a subset comes before its supersets
        if not any(other < obligations for other in minimal):
            minimal.append(obligations)
            require_branch_limit(minimal)
    return sorted(minimal, key=disjuncts.index)


def _iterate_subformulas(formula: NormalFormula) -> Iterator[NormalFormula]:
    yield formula
    for part in formula.parts:
        yield from _iterate_subformulas(part)


def _substitute(formula: NormalFormula, old: NormalFormula, new: NormalFormula) -> NormalFormula:
    if formula == old or formula.is_goal or formula.is_safety:
        return new if formula == old else formula
    return _make_formula(formula.kind, *(_substitute(part, old, new) for part in formula.parts))
