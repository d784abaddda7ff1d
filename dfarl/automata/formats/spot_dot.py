"""DOT as Spot writes it: an automaton over infinite words, in which a missing edge rejects."""

import functools
import re

from dfarl.automata.alphabet import Alphabet, Symbols
from dfarl.automata.formats.dot_syntax import Attributes, Graph
from dfarl.automata.formulas.guards import read_guard
from dfarl.automata.omega import Clause, OmegaAutomaton, Transition, build_omega, find_cycle_states
from dfarl.errors import DfarlError, prefix_errors

_BULLETS = "⓿❶❷❸❹❺❻❼❽❾❿⓫⓬⓭⓮⓯⓰⓱⓲⓳⓴"
_NUMBERS = {ord(bullet): f"{number} " for number, bullet in enumerate(_BULLETS)}


def is_spot_graph(graph: Graph) -> bool:
    """Spot's start marker is an invisible node `I` of no width, and its states are numbers."""
    marker = graph.nodes.get("I", {})
    numbered = all(name.isdecimal() for name in graph.nodes if name != "I")
    return numbered and (marker.get("style"), marker.get("width")) == ("invis", "0")


def read_spot_dot(graph: Graph, alphabet: Alphabet) -> OmegaAutomaton:
    starts = [int(edge.target) for edge in graph.edges if edge.source == "I"]
    if len(starts) != 1:
        raise DfarlError(f"found {len(starts)} start states; a deterministic automaton has one")

    @functools.cache
    def guard(text: str) -> Symbols:
        constants = {"1": alphabet.all_symbols, "0": 0}  # Spot quotes a proposition of that name
        return constants[text] if text in constants else read_guard(text, alphabet)[0]

    transitions = []
    for source, target, attributes, _ in graph.edges:
        if source != "I":
            where = f"the edge {source} -> {target}"
            with prefix_errors(where):
                symbols = guard(attributes.get("label", "").partition("\\n")[0])
            marks = _parse_marks(attributes) + _parse_marks(graph.nodes[source])
            transitions.append(Transition(int(source), symbols, int(target), marks, where))
    size = 1 + max(int(name) for name in graph.nodes if name != "I")
    final = [
        int(name) for name, node in graph.nodes.items() if name != "I" and 0 in _parse_marks(node)
    ]
    stated = _find_condition(graph)
    has_marks = any(transition.marks for transition in transitions)
    condition = stated or ("Inf(0)" if has_marks else "t")
    automaton = build_omega(size, starts[0], final, transitions, condition, alphabet)
    if has_marks and not stated and not _is_weak_with_double_circles(graph, automaton):
        raise DfarlError(
            "the graph has acceptance marks but no acceptance condition, as after Spot's "
            "--dot=A; write it with --dot=a, or as HOA"
        )
    return automaton


def _is_weak_with_double_circles(graph: Graph, automaton: OmegaAutomaton) -> bool:
    """Spot draws those for Büchi and co-Büchi automata, and writes a weak automaton as Büchi."""
    has_circles = any(node.get("peripheries") == "2" for node in graph.nodes.values())
    marked_and_unmarked = Clause(finite=0, infinite=0b11)
    return (
        has_circles
        and not find_cycle_states(automaton.table, automaton.marks, marked_and_unmarked).any()
    )


def _parse_marks(attributes: Attributes) -> list[int]:
    lines = attributes.get("label", "").split("\\n")[1:]
    listed = " ".join(line for line in lines if line[:1] in "{" + _BULLETS).translate(_NUMBERS)
    return [*map(int, re.findall(r"\d+", listed)), *[0] * (attributes.get("peripheries") == "2")]


def _find_condition(graph: Graph) -> str | None:
    lines = graph.attributes.get("label", "").translate(_NUMBERS).split("\\n")
    stated = [line for line in lines if re.fullmatch(r"[tf]|[ (]*(Inf|Fin)\(.*", line)]
    named = "Fin(0)" if "[co-Büchi]" in lines else "Inf(0)" if "[Büchi]" in lines else None
    return stated[-1] if stated else named
