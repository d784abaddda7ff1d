"""The Hanoi Omega-Automata format (adl.github.io/hoaf), for deterministic automata."""

import functools
import re
from typing import Any

import numpy as np

from dfarl.automata.alphabet import Alphabet, Symbols, group_edges, resolve_alphabet
from dfarl.automata.dfa import DFA
from dfarl.automata.formats.finite_reading import FINITE_WORDS, read_as_finite
from dfarl.automata.formulas.guards import evaluate_guard, find_cover, warn_of_impossible_guards
from dfarl.automata.formulas.syntax import Formula, parse
from dfarl.automata.omega import OmegaAutomaton, Transition, build_omega
from dfarl.errors import DfarlError, prefix_errors, require_integer

HEADERS = ("HOA", "States", "Start", "AP", "Alias", "Acceptance")
MAX_EDGES = 250_000
MAX_ALIAS = 10_000  # parts, once the aliases inside are written out

_STRING = r'"(?:[^"\\]|\\.)*"'
_LABEL, _MARKS = r"(?:\[(?P<label>[^\]]*)\])?", r"(?:\{(?P<marks>[\d\s]*)\})?"
_ITEM = re.compile(
    rf"\s*(?P<item>(?P<state>State:)?\s*{_LABEL}\s*(?P<number>\d{{1,9}})\s*(?:{_STRING})?\s*{_MARKS})"
    r"|\s*(?P<other>\S)"
)


def from_hoa(text: str, alphabet: Alphabet) -> DFA:
    automaton, headers = read_hoa(text, alphabet)
    name = "".join(headers.get("name", ()))[1:-1].replace('\\"', '"')
    return read_as_finite(
        automaton, alphabet, name, " ".join(headers.get("properties", ())).split()
    )


def read_hoa(text: str, alphabet: Alphabet) -> tuple[OmegaAutomaton, dict[str, list[str]]]:
    """The automaton, and the values of each header."""
    text = _strip_comments(text)
    marks = [m for m in re.finditer(rf"{_STRING}|--[A-Z]+--", text) if m[0][0] == "-"]
    if [mark[0] for mark in marks] != ["--BODY--", "--END--"] or text[marks[1].end() :].strip():
        raise DfarlError("an HOA file holds one automaton, with one --BODY-- and one --END--")
    headers = _parse_headers(text[: marks[0].start()])
    for name, what in [("Start", "start state"), ("Acceptance", "acceptance condition")]:
        if len(headers.get(name, ())) != 1:
            raise DfarlError(f"a deterministic automaton has one {what}: one `{name}:` line")
    start, acceptance = (
        headers["Start"][0],
        re.fullmatch(r"(?s)(\d{1,9})(.*)", headers["Acceptance"][0]),
    )
    if not start.isdecimal() or not acceptance:
        raise DfarlError("`Start:` takes one state, and `Acceptance:` a count and a condition")

    labels = _LabelParser(headers, alphabet)
    transitions, final = _parse_body(text, marks[0].end(), marks[1].start(), labels)
    size = 1 + max([int(start), *final, *(max(t.source, t.target) for t in transitions)])
    for stated in headers.get("States", ()):
        if not stated.isdecimal() or int(stated) < size:
            raise DfarlError(f"the file has `States: {stated[:20]}`, but uses state {size - 1}")
    _check_acceptance_sets(int(acceptance[1]), acceptance[2], transitions)
    return build_omega(size, int(start), final, transitions, acceptance[2], alphabet), headers


def _check_acceptance_sets(set_count: int, condition: str, transitions: list[Transition]) -> None:
    uses = [("the acceptance condition", int(mark[:12])) for mark in re.findall(r"\d+", condition)]
    uses += [(edge.where, mark) for edge in transitions for mark in edge.marks]
    for where, mark in uses:
        if mark >= set_count:
            raise DfarlError(
                f"{where}: acceptance set {mark} is undeclared, since `Acceptance:` declares "
                f"{set_count} sets"
            )


def _strip_comments(text: str) -> str:
    """Comments nest. Their line breaks stay, so that messages have the right line."""
    kept, depth, position = [], 0, 0
    outside, inside = re.compile(rf"{_STRING}|/\*"), re.compile(r"/\*|\*/")
    while found := (inside if depth else outside).search(text, position):
        passed = text[position : found.end()]
        if depth:
            kept.append(" " + "\n" * passed.count("\n"))
        else:
            kept.append(passed.removesuffix("/*"))
        depth, position = depth + (found[0] == "/*") - (found[0] == "*/"), found.end()
    if depth:
        raise DfarlError("a comment /* is never closed")
    return "".join([*kept, text[position:]])


def _parse_headers(text: str) -> dict[str, list[str]]:
    names = [m for m in re.finditer(rf"{_STRING}|(?<![\w@-])([A-Za-z_][\w-]*)\s*:", text) if m[1]]
    headers: dict[str, list[str]] = {}
    for name, end in zip(names, [*(m.start() for m in names[1:]), len(text)], strict=False):
        # By the standard, a header in capitals changes the meaning, and others may be ignored.
        if name[1][0].isupper() and name[1] not in HEADERS:
            raise DfarlError(f"unknown HOA header {name[1][:40]}:")
        headers.setdefault(name[1], []).append(text[name.end() : end].strip())
    return headers


class _LabelParser:
    """Reads labels, which name propositions by number, and aliases by `@name`."""

    def __init__(self, headers: dict[str, list[str]], alphabet: Alphabet) -> None:
        listed = " ".join(headers.get("AP", ["0"]))
        self.alphabet, self.names = alphabet, [name[1:-1] for name in re.findall(_STRING, listed)]
        if listed.split('"')[0].strip() != str(len(self.names)):
            raise DfarlError(f"`AP:` must give the count, {len(self.names)}, and the quoted names")
        self.extents = [alphabet.where(name) for name in self.names]
        self.aliases: dict[str, Formula] = {}
        for alias in headers.get("Alias", ()):
            name, *rest = re.split(r"(?<=[\w-])(?![\w-])", alias, maxsplit=1)
            with prefix_errors(f"the alias {name[:40]}"):
                self.aliases[name] = self._parse_formula("".join(rest))
        self.explicit = functools.cache(self._parse_explicit)

    def _parse_formula(self, label: str) -> Formula:
        formula: Formula = []
        for token in parse(re.sub(r"@?[\w-]+", r'"\g<0>"', label), ()):
            if token.kind != "name":
                formula.append(token)
            elif token.text in ("t", "f"):
                formula.append(token._replace(kind="true" if token.text == "t" else "false"))
            elif token.text.isdecimal():
                require_integer("a proposition", int(token.text[:12]), 0, len(self.names) - 1)
                formula.append(token._replace(text=self.names[int(token.text)]))
            elif token.text in self.aliases and len(formula) < MAX_ALIAS:
                formula += self.aliases[token.text]
            else:
                raise DfarlError(f"{token.text[:40]!r} is unknown, or makes the label too long")
        return formula

    def _parse_explicit(self, label: str) -> Symbols:
        formula = self._parse_formula(label)
        warn_of_impossible_guards(formula, self.alphabet)
        return evaluate_guard(formula, self.alphabet)

    def implicit(self, order: int) -> Symbols:
        """A state's edge number n is for the propositions whose bits are set in n."""
        symbols = self.alphabet.all_symbols
        for bit, extent in enumerate(self.extents):
            symbols &= extent if order >> bit & 1 else ~extent
        return symbols


def _parse_body(
    text: str, begin: int, end: int, labels: _LabelParser
) -> tuple[list[Transition], list[int]]:
    """The transitions, and the states in acceptance set 0."""
    transitions, final = [], []
    state, labelled, unlabelled, line, counted = None, 0, 0, 1, 0

    def close_state() -> None:
        if unlabelled and labelled:
            raise DfarlError(
                "a state has edges both with and without labels; an unlabelled one would be an "
                "epsilon transition, which makes the automaton nondeterministic"
            )
        if unlabelled not in (0, 2 ** len(labels.names)):
            raise DfarlError(f"a state with implicit labels needs {2 ** len(labels.names)} edges")

    for count, item in enumerate(_ITEM.finditer(text, begin, len(text[:end].rstrip()))):
        offset = item.start("other") if item["other"] else item.start("item")
        line, counted = line + text.count("\n", counted, offset), offset
        with prefix_errors(f"line {line}"):
            if count > MAX_EDGES:
                raise DfarlError(f"there are more edges than the limit of {MAX_EDGES:,}")
            if item["state"]:
                close_state()
                state, labelled, unlabelled = item, 0, 0
                final += [int(item["number"])] * ("0" in (item["marks"] or "").split())
                continue
            if item["other"] == "&":
                raise DfarlError("the automaton is alternating; dfarl reads deterministic ones")
            if item["other"] or state is None:
                raise DfarlError(f"invalid HOA: {text[offset:].splitlines()[0][:60]}")
            label = item["label"] or state["label"]
            symbols = labels.explicit(label) if label else labels.implicit(unlabelled)
            labelled, unlabelled = labelled + bool(label), unlabelled + (not label)
        marks = [int(mark[:12]) for part in (state, item) for mark in (part["marks"] or "").split()]
        source, target = int(state["number"]), int(item["number"])
        transitions.append(Transition(source, symbols, target, marks, f"line {line}"))
    close_state()
    return transitions, final


def to_hoa(dfa: DFA, alphabet: Any = None) -> str:
    """`dfa` as a state-based Büchi automaton. Sets that cannot hold may lead anywhere."""
    rows, alphabet = group_edges(dfa), resolve_alphabet(dfa, alphabet)
    names, accepting = alphabet.propositions, np.asarray(dfa.accepting)

    def conjunction(term: list[tuple[str, bool]]) -> str:
        return "&".join("!" * (not holds) + str(names.index(name)) for name, holds in term) or "t"

    @functools.cache
    def guard(symbols: Symbols) -> str:
        return " | ".join(map(conjunction, find_cover(symbols, alphabet)))

    lines = [
        "HOA: v1",
        f"States: {dfa.num_states}",
        f"Start: {int(dfa.state)}",
        f"AP: {len(names)} " + " ".join(f'"{name}"' for name in names),
        "acc-name: Buchi",
        "Acceptance: 1 Inf(0)",
        f"properties: explicit-labels state-acc deterministic {FINITE_WORDS}",
        "--BODY--",
    ]
    all_can_hold = len(alphabet.symbols) == 2 ** len(names)
    for state, row in enumerate(rows):
        lines.append(f"State: {state}" + " {0}" * bool(accepting[state]))
        earlier: list[str] = []
        for target, symbols in sorted(row.items(), key=lambda edge: len(guard(edge[1]))):
            # Short guards may overlap on sets that cannot hold, so each excludes the earlier ones.
            label = guard(symbols)
            if earlier and not all_can_hold:
                rest = f"!({' | '.join(earlier)})"
                label = rest if len(earlier) == len(row) - 1 else f"({label}) & {rest}"
            lines.append(f"[{label}] {target}")
            earlier.append(guard(symbols))
    return "\n".join([*lines, "--END--\n"])
