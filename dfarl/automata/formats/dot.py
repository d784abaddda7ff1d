"""Tasks as Graphviz DOT, in the conventions of AALpy, ltlf2dfa, MONA and the `dfa` package."""

import functools
import re
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from dfarl.automata.alphabet import (
    BLANK,
    Alphabet,
    OverlappingLabelsError,
    Symbols,
    group_edges,
    resolve_alphabet,
)
from dfarl.automata.dfa import DFA, MAX_STATES
from dfarl.automata.formats.dot_syntax import Attributes, Edge, Graph, get_line_number, parse_dot
from dfarl.automata.formats.finite_reading import SPOT_PROPERTY, read_as_finite
from dfarl.automata.formats.spot_dot import is_spot_graph, read_spot_dot
from dfarl.automata.formats.states import reject_similar_names
from dfarl.automata.formulas.guards import format_guard, read_guard
from dfarl.automata.formulas.syntax import TOKEN_KINDS
from dfarl.errors import DfarlError, prefix_errors, require_choice, require_integer

type Missing = Literal["stay", "reject"] | None
_ACCEPTANCE_LABEL = re.compile(r"---(\\n|\n)(True|1)\s*$")  # how the `dfa` package marks acceptance


def from_dot(text: str, alphabet: Alphabet, missing: Missing = None) -> DFA:
    """Symbols that no label names leave the state unchanged, unless a guard covers them.

    A letter that the file names, at a state with no edge for it, means what `missing` says.
    """
    require_choice("missing", missing, (None, "stay", "reject"))
    graph = parse_dot(text)
    if is_spot_graph(graph):
        return read_as_finite(read_spot_dot(graph, alphabet), alphabet, graph.name, [SPOT_PROPERTY])
    arrows = [_orient_edge(edge, text) for edge in graph.edges]
    marker, start = _find_start(graph, arrows)
    arrows = [edge for edge in arrows if edge.source != marker]
    _reject_raw_mona(graph, arrows)
    names = [name for name in graph.nodes if name != marker]
    require_integer("the number of states", len(names), 1, MAX_STATES)
    reject_similar_names(names)
    indices = {name: number for number, name in enumerate(names)}

    read_label = _make_label_parser(graph, arrows, alphabet)
    rows: list[dict[int, Symbols]] = [{} for _ in names]
    covered, used = [0] * len(names), 0
    for edge in arrows:
        source, target = indices[edge.source], indices[edge.target]
        try:
            symbols, named = read_label(_get_label(edge))
            if clash := symbols & covered[source] & ~rows[source].get(target, 0):
                column = clash.bit_length() - 1
                other = next(to for to, held in rows[source].items() if held >> column & 1)
                raise OverlappingLabelsError(
                    f"state {edge.source!r} is nondeterministic: {alphabet.names[column]!r} leads "
                    f"to both {names[other]!r} and {edge.target!r}"
                )
        except DfarlError:
            with prefix_errors(f"line {get_line_number(text, edge.offset)}"):
                raise
        rows[source][target] = rows[source].get(target, 0) | symbols
        covered[source], used = covered[source] | symbols, used | named

    accepting = np.array([_is_accepting_node(graph.nodes[name]) for name in names] + [False])
    table = np.repeat(np.arange(len(accepting), dtype=np.int32)[:, None], len(alphabet.symbols), 1)
    mask = functools.cache(alphabet.mask)
    for state, row in enumerate(rows):
        for target, symbols in row.items():
            table[state, mask(symbols)] = target
        gaps = used & ~covered[state]
        # Episodes end on acceptance, and a state with no way out is dead on either reading.
        if gaps and missing is None and not accepting[state] and (table[state] != state).any():
            raise DfarlError(
                f"ambiguous: state {names[state]!r} has no edge for "
                f"{alphabet.names[mask(gaps).argmax()]!r}, which the file uses elsewhere. Add "
                "one, or pass --missing stay or --missing reject (missing= in Python)"
            )
        table[state, mask(gaps)] = len(names) if missing == "reject" else state
    return DFA(table, accepting, np.int32(indices[start]))


def _get_label(edge: Edge) -> str:
    return edge.attributes.get("label", "").strip()


def _orient_edge(edge: Edge, text: str) -> Edge:
    direction = edge.attributes.get("dir")
    if direction in ("both", "none") and edge.source != edge.target:
        raise DfarlError(
            f"line {get_line_number(text, edge.offset)}: an edge with dir={direction} has no one "
            "direction; write an edge for each way that it goes"
        )
    return edge._replace(source=edge.target, target=edge.source) if direction == "back" else edge


def _find_start(graph: Graph, arrows: list[Edge]) -> tuple[str, str]:
    """Return the node that only points at the start state, and that state."""
    targets = {edge.target for edge in arrows}
    found = {
        (edge.source, edge.target)
        for edge in arrows
        if edge.source not in targets
        and (not _get_label(edge) or graph.nodes[edge.source].get("shape", "").lower() == "point")
    }
    if len(found) != 1:
        raise DfarlError(
            f"found {len(found)} start states; mark exactly one with an unlabelled edge from an "
            "extra node, as in `start [shape=point]; start -> s0`"
        )
    return found.pop()


def _reject_raw_mona(graph: Graph, arrows: list[Edge]) -> None:
    labels = {_get_label(edge) for edge in arrows}
    patterns = all(re.fullmatch(r"([01X, ]|\\n)*", label) for label in labels)
    if patterns and "init" in graph.nodes and any("X" in label for label in labels):
        raise DfarlError(
            "this is MONA's raw DOT, whose labels are bit patterns that have no names for the "
            "propositions; write it with ltlf2dfa, which adds them, or give the formula itself"
        )


def _is_accepting_node(node: Attributes) -> bool:
    rings = node.get("peripheries", "").strip()
    if rings.isdecimal():  # this overrides the shape's own
        return int(rings[:9]) > 1
    return node.get("shape", "").lower() == "doublecircle" or bool(
        _ACCEPTANCE_LABEL.search(node.get("label", ""))
    )


def _split_guards(label: str) -> list[str]:
    return [guard.strip() for guard in re.split(r",|\\n", label) if guard.strip()]


def _is_punctuated_name(guard: str) -> bool:
    """Return whether it is a name such as `pick-cup` or `pick cup`, which no formula could be."""
    return bool(re.fullmatch(r"\w+([-./: ]\w+)+", guard)) and TOKEN_KINDS.keys().isdisjoint(
        guard.split()
    )


def _make_label_parser(
    graph: Graph, arrows: list[Edge], alphabet: Alphabet
) -> Callable[[str], tuple[Symbols, Symbols]]:
    """From a label to the symbols that its edge is for, and those that it names."""
    every = {guard for label in set(map(_get_label, arrows)) for guard in _split_guards(label)}
    # The `dfa` package numbers its letters, and Spot writes 1 for true.
    numbered = any(guard.isdecimal() and guard != "1" for guard in every)
    numbered |= any(
        _ACCEPTANCE_LABEL.search(node.get("label", "")) for node in graph.nodes.values()
    )
    boolean = any(re.search(r"[!~&|]", guard) for guard in every)

    @functools.cache
    def read(label: str) -> tuple[Symbols, Symbols]:
        if not label:
            raise DfarlError("the edge has no label")
        symbols = named = 0
        for guard in _split_guards(label):
            if guard in alphabet.propositions or _is_punctuated_name(guard):
                holds = names = alphabet.where(guard)
            elif guard == "1" and numbered == boolean:
                raise DfarlError(
                    f"the label 1 could mean true, or symbol number 1, which is "
                    f"{alphabet.names[1]!r}; write `true` or the name"
                )
            elif guard.isdecimal() and numbered:
                require_integer("a numbered letter", int(guard[:12]), 0, alphabet.num_letters - 1)
                holds = names = 1 << int(guard)
            else:
                holds, names = read_guard(guard, alphabet)
            symbols, named = symbols | holds, named | names
        return symbols, named

    return read


def to_dot(dfa: DFA, alphabet: Any = None) -> str:
    """`dfa` as DOT text, with every transition written out."""
    rows, alphabet = group_edges(dfa), resolve_alphabet(dfa, alphabet)

    @functools.cache
    def label(symbols: Symbols) -> str:
        if not alphabet.is_letters:
            return format_guard(symbols, alphabet).replace('"', '\\"')
        return ", ".join(np.array([*alphabet.propositions, BLANK])[alphabet.mask(symbols)])

    lines = ["digraph task {", "  rankdir=LR;", '  start [shape=point, label=""];']
    for state, accepts in enumerate(dfa.accepting.tolist()):
        lines.append(f"  {state} [shape={'doublecircle' if accepts else 'circle'}];")
    lines.append(f"  start -> {int(dfa.state)};")
    for state, row in enumerate(rows):
        lines += [f'  {state} -> {to} [label="{label(symbols)}"];' for to, symbols in row.items()]
    return "\n".join([*lines, "}\n"])
