"""Conjuncts that each read only their own propositions, where all of them would be too many."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dfarl.automata.algebra import canonical
from dfarl.automata.alphabet import BLANK, Alphabet, split_symbol
from dfarl.automata.conjunction import MAX_CONJUNCTS
from dfarl.automata.dfa import DFA
from dfarl.automata.forever import Branch, collect_branches
from dfarl.automata.formats.json_format import from_json
from dfarl.automata.formulas.infinite import iterate_formula_branches
from dfarl.automata.formulas.ltl import compile_formula, warn_of_recurrence
from dfarl.automata.formulas.syntax import Formula, parse, split_formula
from dfarl.automata.load import detect_format, iterate_members, require_single_formula
from dfarl.errors import DfarlError, prefix_errors, require_integer


class LocalConjunct[Automaton](NamedTuple):
    """An automaton whose symbols are the subsets of the propositions that it names."""

    automaton: Automaton
    alphabet: Alphabet


def parse_local_conjuncts(task: Any, names: Sequence[str]) -> list[LocalConjunct[DFA]]:
    """Return the DFA of each conjunct of a formula or of JSON, over the free `names`."""
    conjuncts = []
    for number, source in enumerate(_split_sources(task, names), 1):
        with prefix_errors(f"conjunct {number}"):
            alphabet = _find_own_alphabet(source, names)
            if isinstance(source, Mapping):
                dfa = canonical(from_json(source, alphabet))
            else:
                warn_of_recurrence(source)
                dfa = compile_formula(source, alphabet)
        conjuncts.append(LocalConjunct(dfa, alphabet))
    return conjuncts


def parse_local_branches(
    task: Any, names: Sequence[str], shared: Alphabet | None = None
) -> list[LocalConjunct[list[Branch]]]:
    """Return the branches of each conjunct of a never-ending formula, over `shared` if given."""
    conjuncts = []
    for source in _split_sources(task, names):
        if isinstance(source, Mapping):
            raise DfarlError(
                "a never-ending task is an LTL formula; an automaton in JSON is finite"
            )
        alphabet = shared or _find_own_alphabet(source, names)
        branches = collect_branches(iterate_formula_branches(source, alphabet))
        conjuncts.append(LocalConjunct(branches, alphabet))
    return conjuncts


def _split_sources(task: Any, names: Sequence[str]) -> list[Formula | Mapping[str, Any]]:
    sources: list[Formula | Mapping[str, Any]] = []
    for member in iterate_members(task):
        if isinstance(member, Mapping):
            sources.append(member)
        elif isinstance(member, str) and (found := detect_format(member))[0] == "ltl":
            text = require_single_formula(found[1], Alphabet.of_letters(names))
            sources += split_formula(parse(text, tuple(names)))
        else:
            raise DfarlError(
                f"with {len(names)} free propositions, a task must be a formula or JSON; for "
                "another format, list the `assignments` that can hold"
            )
    require_integer("the number of conjuncts", len(sources), 1, MAX_CONJUNCTS)
    return sources


def _find_own_alphabet(source: Formula | Mapping[str, Any], names: Sequence[str]) -> Alphabet:
    if not isinstance(source, Mapping):
        own = {token.text for token in source if token.kind == "name"}
    elif "propositions" in source:
        own = set(source["propositions"])
    else:
        keys = (str(key) for row in source.get("transitions", {}).values() for key in row)
        own = {name for key in keys for name in split_symbol(key) or [BLANK]}
    if BLANK in own:
        raise DfarlError(f"`{BLANK}` depends on all {len(names)} propositions; name the ones meant")
    for name in sorted(own):
        Alphabet.of_letters(names).where(name)  # refuses an unknown name
    return Alphabet.of_sets([name for name in names if name in own] or names[:1])
