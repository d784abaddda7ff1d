"""Regular expressions over the letters visited. Blank steps are skipped.

Each occurrence of a letter is a *position*, and a state is the set of positions that the last step
may have matched (Glushkov's construction). A set of positions is an integer with a bit for each.
"""

import functools
import operator
import re
from collections.abc import Iterator
from typing import NamedTuple

from dfarl.automata.algebra import build_canonical_dfa
from dfarl.automata.alphabet import BLANK, Alphabet, Symbols
from dfarl.automata.dfa import DFA
from dfarl.errors import DfarlError

MAX_POSITIONS = 8192  # once counted repeats are written out
MAX_WORK = 10_000_000  # positions visited
_BOUNDS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


class _Fragment(NamedTuple):
    """An expression: where a match may start and end, and for each position what may follow it."""

    symbols: tuple[Symbols, ...] = ()
    follow: tuple[int, ...] = ()
    first: int = 0
    last: int = 0
    may_be_empty: bool = True


def from_regex(pattern: str, alphabet: Alphabet) -> DFA:
    """Return the canonical DFA of `pattern`, which must match all the letters visited so far."""
    if not pattern.strip():
        raise DfarlError("the expression is empty")
    whole = _make_sequence([_make_letter(0), _parse(pattern, alphabet)])  # position 0 is the start
    matching = [
        sum((symbols >> column & 1) << position for position, symbols in enumerate(whole.symbols))
        for column in range(len(alphabet.symbols))
    ]
    work = 0

    # Positions with the same future are one state, so a state is what may follow, and a verdict.
    @functools.cache
    def state(matched: int) -> tuple[int, bool]:
        nonlocal work
        work += matched.bit_count() * (1 + len(whole.symbols) // 1024)
        if work > MAX_WORK:
            raise DfarlError(f"the expression passes the limit of {MAX_WORK:,} compilation steps")
        following = (whole.follow[position] for position in _iterate_positions(matched))
        return functools.reduce(operator.or_, following, 0), bool(matched & whole.last)

    def successors(now: tuple[int, bool]) -> list[tuple[int, bool]]:
        columns = zip(alphabet.symbols, matching, strict=True)
        return [state(now[0] & positions) if held else now for held, positions in columns]

    return build_canonical_dfa(state(1), successors, lambda now: now[1])


def _parse(pattern: str, alphabet: Alphabet) -> _Fragment:
    names = "|".join(map(re.escape, sorted(alphabet.propositions, key=len, reverse=True)))
    name = rf'"[^"]*"|{names}|\w+'
    lexemes = rf"(?P<repeat>[*+?]|\{{[\d\s,]*\}})\??|(?P<name>{name})|\[[^\]]*\]|\((\?:)?|\S"
    # Each open group has its alternatives, and each of those a list of parts.
    groups: list[list[list[_Fragment]]] = [[[]]]
    repeated, size = False, 0
    for lexeme in re.finditer(lexemes, pattern):
        text, parts, where = lexeme[0], groups[-1][-1], f"at column {lexeme.start() + 1}"
        if lexeme["repeat"]:
            if repeated or not parts:
                raise DfarlError(f"{text!r} {where} has nothing to repeat; add parentheses")
            size -= len(parts[-1].symbols)
            parts[-1] = _make_repetition(parts[-1], *_parse_bounds(lexeme["repeat"]))
            size += len(parts[-1].symbols)
        elif text[0] == "(":
            groups.append([[]])
        elif text == "|":
            groups[-1].append([])
        elif text == ")" and len(groups) > 1:
            group = _make_alternation([_make_sequence(parts) for parts in groups.pop()])
            groups[-1][-1].append(group)
        elif lexeme["name"] or text == "." or (text[0] == "[" and len(text) > 1):
            members = text[1:-1] if text[0] == "[" else "^" if text == "." else text
            parts.append(_make_letter(_parse_class(members, name, alphabet)))
            size += 1
        else:
            hints = {")": ": check the parentheses", "^": ", outside a class like [^ab]"}
            raise DfarlError(f"unexpected {text!r} {where} of the expression{hints.get(text, '')}")
        repeated = bool(lexeme["repeat"])
        _check_size(size + len(groups))
    if len(groups) > 1:
        raise DfarlError("the expression ends too soon: check the parentheses")
    return _make_alternation([_make_sequence(parts) for parts in groups[0]])


def _parse_class(members: str, name: str, alphabet: Alphabet) -> Symbols:
    """Return the symbols of the inside of a class such as `[^a-c f]`."""
    members, chosen = members.strip(), 0
    if not members:
        raise DfarlError("the class [] has no letters")
    for found in re.finditer(rf"({name})(?:\s*-\s*({name}))?|\S", members.removeprefix("^")):
        if not found[1]:
            raise DfarlError(f"unexpected {found[0]!r} in the class [{members[:40]}]")
        ends = [end.strip('"') for end in (found[1], found[2] or found[1])]
        for end in ends:
            alphabet.where(end)
        low, high = map(alphabet.propositions.index, ends)
        if low > high:
            raise DfarlError(f"the range {found[0]} runs backwards")
        for letter in alphabet.propositions[low : high + 1]:
            chosen |= alphabet.where(letter)
    return alphabet.all_symbols & ~chosen & ~alphabet.where(BLANK) if members[0] == "^" else chosen


def _parse_bounds(repeat: str) -> tuple[int, int | None]:
    if repeat in _BOUNDS:
        return _BOUNDS[repeat]
    counts = re.fullmatch(r"\{(?=[\d,])(\d{0,9})(,?)(\d{0,9})\}", "".join(repeat.split()))
    if counts:
        low = int(counts[1] or 0)
        high = int(counts[3]) if counts[3] else None if counts[2] else low
        if high is None or low <= high:
            return low, high
    raise DfarlError(f"a repeat is {{n}}, {{n,}} or {{n,m}} with n at most m, not {repeat[:30]}")


def _make_letter(symbols: Symbols) -> _Fragment:
    return _Fragment((symbols,), (0,), 1, 1, False)


def _make_alternation(parts: list[_Fragment]) -> _Fragment:
    symbols: list[Symbols] = []
    follow: list[int] = []
    first = last = 0
    for part in parts:
        shift = len(symbols)
        symbols += part.symbols
        follow += [positions << shift for positions in part.follow]
        first, last = first | part.first << shift, last | part.last << shift
    return _Fragment(tuple(symbols), tuple(follow), first, last, any(p.may_be_empty for p in parts))


def _make_sequence(parts: list[_Fragment], needed: int | None = None) -> _Fragment:
    """Return the parts in turn. A match may stop after any from number `needed` on."""
    whole = _make_alternation(parts)
    follow, shift = list(whole.follow), len(whole.symbols)
    first, last, may_stop = 0, 0, True  # of the parts behind the current one
    for count, part in reversed(list(enumerate(parts))):
        shift -= len(part.symbols)
        for position in _iterate_positions(part.last):
            follow[shift + position] |= first
        last |= part.last << shift if may_stop else 0
        first = part.first << shift | (first if part.may_be_empty else 0)
        may_stop = (may_stop and part.may_be_empty) or (needed is not None and count >= needed)
    return _Fragment(whole.symbols, tuple(follow), first, last, may_stop)


def _make_repetition(part: _Fragment, low: int, high: int | None) -> _Fragment:
    copies = max(low, 1) if high is None else high
    _check_size(copies * max(len(part.symbols), 1))
    parts = [part] * copies
    if high is None:
        again = (f | part.first * (part.last >> p & 1) for p, f in enumerate(part.follow))
        parts[-1] = part._replace(follow=tuple(again))
    return _make_sequence(parts, low)


def _check_size(size: int) -> None:
    if size > MAX_POSITIONS:
        raise DfarlError(
            f"the expression, with repeats written out, passes {MAX_POSITIONS:,} parts"
        )


def _iterate_positions(positions: int) -> Iterator[int]:
    while positions:
        position = positions.bit_length() - 1
        yield position
        positions ^= 1 << position
