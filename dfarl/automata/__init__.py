"""Automata: the DFA pytree, its algebra, and the formats that tasks arrive in."""

from dfarl.automata.algebra import (
    canonical,
    complement,
    equivalent,
    intersection,
    minimize,
    pad,
    stack,
    then,
    union,
)
from dfarl.automata.conjunction import conjoin, split_conjunction, stack_conjunctions
from dfarl.automata.dfa import (
    NEVER,
    advance,
    distances,
    is_accepting,
    is_dead,
    make_dfa,
    reachable,
    run,
)
from dfarl.automata.formats.dot import to_dot
from dfarl.automata.formats.hoa import to_hoa
from dfarl.automata.formats.json_format import to_json
from dfarl.automata.formats.objects import to_dfa_package, to_dfax

__all__ = [
    "NEVER",
    "advance",
    "canonical",
    "complement",
    "conjoin",
    "distances",
    "equivalent",
    "intersection",
    "is_accepting",
    "is_dead",
    "make_dfa",
    "minimize",
    "pad",
    "reachable",
    "run",
    "split_conjunction",
    "stack",
    "stack_conjunctions",
    "then",
    "to_dfa_package",
    "to_dfax",
    "to_dot",
    "to_hoa",
    "to_json",
    "union",
]
