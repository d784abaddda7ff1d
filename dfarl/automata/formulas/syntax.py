"""Formulas in the spellings of Spot, SPIN and ltlf2dfa, parsed into postfix order.

Nothing here recurses, so no nesting is too deep for Python's stack.
"""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

from dfarl.errors import DfarlError

MAX_CHARACTERS = 100_000
MAX_TOKENS = 200_000  # once bounded operators are written out

_SPELLINGS = {
    "!": "! ~ ¬",
    "X": "X X[!] ○",
    "WX": "WX N",
    "F": "F <> ◇",
    "G": "G [] □",
    "U": "U",
    "R": "R V",
    "W": "W",
    "M": "M",
    "&": "& && /\\ \N{LOGICAL AND}",
    "|": "| || \\/ \N{LOGICAL OR}",
    "xor": "xor ^",
    "->": "-> => --> →",
    "<->": "<-> <=> <--> ↔",
    "true": "true True TRUE 1",
    "false": "false False FALSE 0",
    "last": "last LAST",
    "(": "(",
    ")": ")",
}
TOKEN_KINDS = {word: kind for kind, words in _SPELLINGS.items() for word in words.split()}
UNARY = ("!", "X", "WX", "F", "G")
PRECEDENCE = {"<->": 1, "->": 2, "|": 3, "xor": 4, "&": 5, "U": 6, "R": 6, "W": 6, "M": 6}
TEMPORAL = ("X", "WX", "F", "G", "U", "R", "W", "M", "last")
_RIGHT_ASSOCIATIVE = ("->", "U", "R", "W", "M")
_PAST = {"Y": "yesterday", "WY": "weak yesterday", "Z": "weak yesterday", "O": "once"}
_PAST |= {"H": "historically", "S": "since", "T": "trigger"}

_SIGNS = sorted((word for word in TOKEN_KINDS if not word.isalnum()), key=len, reverse=True)
# Spot's bounded operators: X[n], F[n..m] and G[n..m], each with an optional ! for a strong next.
_BOUNDS = re.compile(r"\[ ?(\d{1,9}) ?(?:(\.\.|:|,|to) ?(\d{1,9})?\$?)? ?(!?) ?\]")
_LEXEME = re.compile(
    "|".join([r'"[^"]*"', r"\w*X\[!\]", _BOUNDS.pattern, *map(re.escape, _SIGNS), r"\w+|\S"])
)


class Token(NamedTuple):
    """`kind` is "name" or a key of the spellings, `text` is as typed, and `offset` its offset.

    `bounds` is the `[n..m]` after a bounded operator, which `parse` writes out.
    """

    kind: str
    text: str
    offset: int
    bounds: str = ""


type Formula = list[Token]  # operands come before their operator


def parse(text: str, names: tuple[str, ...]) -> Formula:
    """Return the formula in `text`, over propositions that may have any of these `names`."""
    text = " ".join(text.split())
    if len(text) > MAX_CHARACTERS:
        raise DfarlError(f"the formula is longer than the limit of {MAX_CHARACTERS:,} characters")
    output: Formula = []
    pending: list[Token] = []
    expects_operand, depth = True, 0
    for token in _disambiguate_names(_tokenize(text, names), names):
        kind = token.kind
        if expects_operand == (kind in PRECEDENCE or kind == ")") or (kind == ")" and not depth):
            raise _make_syntax_error(text, token.offset, f"unexpected {token.text[:40]!r}")
        if kind in PRECEDENCE or kind == ")":
            least = PRECEDENCE.get(kind, 0) + (kind in _RIGHT_ASSOCIATIVE)
            while (
                pending and pending[-1].kind != "(" and PRECEDENCE.get(pending[-1].kind, 9) >= least
            ):
                output.append(pending.pop())
        if kind == ")":
            pending.pop()
        else:
            expects_operand = kind in PRECEDENCE or kind in UNARY or kind == "("
            (pending if expects_operand else output).append(token)
        depth += (kind == "(") - (kind == ")")
    if expects_operand or depth:
        raise _make_syntax_error(text, len(text), "the formula ends too soon")
    return _resolve_next_operators(text, output + pending[::-1])


def _resolve_next_operators(text: str, formula: Formula) -> Formula:
    """Write out bounded operators. Beside a strong `X[!]` a bare `X` is weak, as in Spot."""
    has_strong_next = any(token.text == "X[!]" or "!" in token.bounds for token in formula)
    bare_next, output = "WX" if has_strong_next else "X", list[Token]()

    def append(token: Token, *starts: int) -> int:
        """Add `token` after its operands, which begin at `starts`. Returns its own start."""
        start = starts[0] if starts else len(output)
        if token.bounds:
            output[start:] = _expand_bounds(text, token, output[start:], bare_next, start)
        else:
            output.append(token._replace(kind=bare_next) if token[:2] == ("X", "X") else token)
        return start

    fold(formula, append)
    return output


def _expand_bounds(
    text: str, token: Token, operand: Formula, bare_next: str, prior_count: int
) -> Formula:
    """`F[1..2] f` is `X (f | X f)`, `G[1..2] f` is `X (f & X f)`, and `F[1..] f` is `X F f`."""
    first, separator, last, strong = _BOUNDS.findall(token.bounds)[0]
    low, high = int(first), int(last or first)
    if bool(separator) == (token.kind == "X") or high < low:
        raise _make_syntax_error(
            text, token.offset, "bounds are X[n], or F[n..m] or G[n..m] with n at most m"
        )
    if prior_count + (high - low + 1) * (len(operand) + 2) + low > MAX_TOKENS:
        raise DfarlError(f"the bounded operators expand past the limit of {MAX_TOKENS:,} parts")
    next_token = Token("X" if strong else bare_next, "X", token.offset)
    connective = Token("|" if token.kind == "F" else "&", token.text, token.offset)
    unbounded = [token._replace(bounds="")] if separator and not last else []
    window = operand * (high - low + 1) + [next_token, connective] * (high - low)
    return window + unbounded + [next_token] * low


def fold[Value](formula: Formula, combine: Callable[..., Value]) -> Value:
    """The value of the whole, where `combine(token, *operands)` gives the value of a part."""
    values: list[Value] = []
    for token in formula:
        first = len(values) - (2 if token.kind in PRECEDENCE else token.kind in UNARY)
        values[first:] = [combine(token, *values[first:])]
    return values[0]


def split_formula(formula: Formula) -> list[Formula]:
    """Return the operands of the top-level `&`s, from left to right."""
    starts: list[int] = []  # of the subformula that ends at each token

    def record_start(token: Token, *operand_starts: int) -> int:
        starts.append(operand_starts[0] if operand_starts else len(starts))
        return starts[-1]

    fold(formula, record_start)
    conjuncts, pending = [], [len(formula) - 1]
    while pending:
        if formula[end := pending.pop()].kind == "&":
            pending += [end - 1, starts[end - 1] - 1]
        else:
            conjuncts.append(formula[starts[end] : end + 1])
    return conjuncts


def format_name(name: str) -> str:
    """`name` as a formula must have it."""
    return name if name.isidentifier() and name not in TOKEN_KINDS else f'"{name}"'


def format_constant(value: bool, names: tuple[str, ...]) -> str:
    """Return a spelling of true or false that is not among the propositions' `names`."""
    spellings = _SPELLINGS["true" if value else "false"].split()
    return next((word for word in spellings if word not in names), ". | !." if value else ". & !.")


def _tokenize(text: str, names: tuple[str, ...]) -> list[Token]:
    tokens: list[Token] = []
    for lexeme in _LEXEME.finditer(text):
        word, offset = lexeme[0], lexeme.start()
        if word in TOKEN_KINDS:
            tokens.append(Token(TOKEN_KINDS[word], word, offset))
        elif word in names or word == ".":
            tokens.append(Token("name", word, offset))
        elif len(word) > 1 and word[0] == '"':
            tokens.append(Token("name", word[1:-1], offset))
        elif word[0].isalnum() or word[0] == "_":
            tokens += _split_word(text, word, offset, names)
        elif _BOUNDS.fullmatch(word) and tokens and _takes_bounds(tokens[-1]):
            tokens[-1] = tokens[-1]._replace(bounds=word)
        else:
            raise _make_syntax_error(text, offset, f"unexpected {word!r}")
    return tokens


def _takes_bounds(token: Token) -> bool:
    return token.kind in ("X", "F", "G") and token.text == token.kind and not token.bounds


def _split_word(text: str, word: str, offset: int, names: tuple[str, ...]) -> list[Token]:
    """Capitals inside a word are operators, so that `GFa` and `aUb` read as people mean them."""
    parts = _compile_word_pattern(names).findall(word)
    plain = [part for part in parts if part not in TOKEN_KINDS and part not in names]
    if plain and set(plain) <= _PAST.keys():
        operator = f"{plain[0]} ({_PAST[plain[0]]})"
        raise _make_syntax_error(
            text, offset, f"{operator} is a past operator, and those are not supported"
        )
    if plain and (names or any(part[0].isupper() for part in plain)):
        # Either the word is one name, or a name follows its operators. Report the likelier.
        glued = len(plain) == 1 and not plain[0][0].isupper()
        if not glued or (len(plain[0]) > 2 and not plain[0][-1].isdigit() and len(parts) == 2):
            return [Token("name", word, offset)]
    tokens = []
    for part in parts:
        tokens.append(Token(TOKEN_KINDS.get(part, "name"), part, offset))
        offset += len(part)
    return tokens


@functools.lru_cache(16)
def _compile_word_pattern(names: tuple[str, ...]) -> re.Pattern[str]:
    unusual = "".join(f"{re.escape(name)}$|" for name in names if not name.islower())
    return re.compile(unusual + r"X\[!\]|WX|WY|[^\WA-Z]+|.")


def _disambiguate_names(tokens: list[Token], names: tuple[str, ...]) -> list[Token]:
    """A word such as `G` or `1` that is also a proposition is a name wherever a name can stand."""

    def get_readings(token: Token) -> list[str]:
        ambiguous = token.text in names and token.kind != "name" and not token.bounds
        return ["name", token.kind] if ambiguous else [token.kind]

    def fits(kind: str, expects_operand: bool, rest: set[bool]) -> bool:
        opens = kind in PRECEDENCE or kind in UNARY or kind == "("
        return expects_operand != (kind in PRECEDENCE or kind == ")") and opens in rest

    # `viable[i]` holds the expectations (an operand, or not) under which tokens i on can parse.
    viable = [{False}]
    for token in reversed(tokens):
        kinds = get_readings(token)
        viable.append({w for w in (False, True) if any(fits(k, w, viable[-1]) for k in kinds)})
    chosen, expects_operand = [], True
    for token, rest in zip(tokens, reversed(viable[:-1]), strict=True):
        kind = next((k for k in get_readings(token) if fits(k, expects_operand, rest)), token.kind)
        chosen.append(token._replace(kind=kind))
        expects_operand = kind in PRECEDENCE or kind in UNARY or kind == "("
    return chosen


def _make_syntax_error(text: str, offset: int, what: str) -> DfarlError:
    first = max(0, offset - 60)
    return DfarlError(f"{what}\n  {text[first : offset + 30]}\n  {'^':>{offset - first + 1}}")
