"""The `show` command: a task's automata as text, as JSON or as a file."""

__lazy_modules__ = ["dfarl.config.resolution", "dfarl.plotting.automaton", "dfarl.plotting.canvas"]

import json
import sys
from argparse import Namespace
from typing import Any

from dfarl.automata import to_dot, to_hoa, to_json
from dfarl.automata.alphabet import LETTERS, Alphabet, TooManyPropositionsError, as_alphabet
from dfarl.automata.conjunction import build_product, split_conjunction
from dfarl.automata.dfa import ALREADY_SATISFIED, DFA, NEVER_SATISFIABLE, get_trivial_task_reason
from dfarl.automata.forever import Branch, assemble_branches, extract_single_lap
from dfarl.automata.formats.json_format import branches_to_json
from dfarl.automata.load import (
    infer_alphabet,
    open_task,
    parse_branches,
    parse_finite_task,
    parse_forever,
)
from dfarl.automata.local_alphabets import (
    LocalConjunct,
    parse_local_branches,
    parse_local_conjuncts,
)
from dfarl.cli.arguments import get_given_arguments
from dfarl.cli.outputs import write_output
from dfarl.cli.text import FOOTNOTE, describe_branches, describe_dfa
from dfarl.config.resolution import build_world_from_settings
from dfarl.errors import DfarlError, StateLimitError, emit_warning
from dfarl.plotting.automaton import plot_automata
from dfarl.plotting.canvas import IMAGE_SUFFIXES, check_suffix, encode_figure

PRODUCT_WRITERS = {".dot": to_dot, ".hoa": to_hoa}


def show_task(args: Namespace) -> None:
    with open_task(args.task) as content:
        conjuncts, is_local = _read_conjuncts(args, content)
    members = [
        (branches_to_json if args.forever else to_json)(*conjunct)  # type: ignore[operator]
        for conjunct in conjuncts
    ]
    if is_local:
        members = [
            {"propositions": list(conjunct.alphabet.propositions), **member}
            for conjunct, member in zip(conjuncts, members, strict=True)
        ]
    document = {"all": members} if len(members) > 1 else members[0]
    if args.out:
        write_output(args.out, _encode_output(args, conjuncts, document, is_local), args.force)
    reason = None if args.forever else _get_trivial_reason([dfa for dfa, _ in conjuncts])
    if args.json and reason:
        print(f"dfarl: the task {reason}", file=sys.stderr)
    print(json.dumps(document) if args.json else _describe(args, conjuncts, reason))


def _read_conjuncts(args: Namespace, content: Any) -> tuple[list[LocalConjunct], bool]:
    """Return the task's automata, and whether each reads only its own propositions."""

    def read(alphabet: Alphabet) -> list[LocalConjunct]:
        if not args.forever:
            task = parse_finite_task(content, alphabet, args.missing)
            dfas = [task] if isinstance(task, DFA) else split_conjunction(task)
            return [LocalConjunct(dfa, alphabet) for dfa in dfas]
        try:
            return [LocalConjunct(parse_branches(content, alphabet), alphabet)]
        except StateLimitError:
            parse_forever(content, alphabet)  # refuses a task that does not split
            return parse_local_branches(content, alphabet.propositions, alphabet)

    try:
        return read(_resolve_alphabet(args, read)), False
    except TooManyPropositionsError as error:
        if args.world or args.map:
            raise
        parse = parse_local_branches if args.forever else parse_local_conjuncts
        return list(parse(content, error.names)), True


def _encode_output(
    args: Namespace, conjuncts: list[LocalConjunct], document: Any, is_local: bool
) -> bytes:
    suffix = args.out.suffix.lower()
    check_suffix(args.out, *IMAGE_SUFFIXES, *(() if args.forever else PRODUCT_WRITERS), ".json")
    if suffix == ".json":
        return (json.dumps(document, indent=1) + "\n").encode()
    if suffix in PRODUCT_WRITERS:
        if is_local and len(conjuncts) > 1:
            raise DfarlError(
                f"a {suffix} file holds one automaton; write this conjunction as .json"
            )
        product = build_product([dfa for dfa, _ in conjuncts])
        return PRODUCT_WRITERS[suffix](product, conjuncts[0].alphabet).encode()
    if args.forever:
        conjuncts = [LocalConjunct(lap, x.alphabet) for x in conjuncts for lap in _extract_laps(*x)]
    return encode_figure(plot_automata(*zip(*conjuncts, strict=True)), args.out)


def _extract_laps(branches: list[Branch], alphabet: Alphabet) -> list[DFA]:
    task = assemble_branches(branches, len(alphabet.symbols), ahead=1)
    return [extract_single_lap(task, start)[0] for start in task.starts.tolist()]


def _get_trivial_reason(dfas: list[DFA]) -> str | None:
    reasons = set(map(get_trivial_task_reason, dfas))
    if NEVER_SATISFIABLE in reasons:
        return NEVER_SATISFIABLE
    return ALREADY_SATISFIED if reasons == {ALREADY_SATISFIED} else None


def _describe(args: Namespace, conjuncts: list[LocalConjunct], reason: str | None) -> str:
    if len(conjuncts) == 1:
        return (describe_branches if args.forever else describe_dfa)(*conjuncts[0])
    lines = [
        f"{len(conjuncts)} conjuncts, which must all hold" + f"; the task {reason}" * bool(reason)
    ]
    for number, conjunct in enumerate(conjuncts, 1):
        text = (
            describe_branches(*conjunct)
            if args.forever
            else describe_dfa(*conjunct, is_conjunct=True)
        )
        lines += ["", f"conjunct {number}: {text.removesuffix(FOOTNOTE).rstrip()}"]
    return "\n".join([*lines, "", FOOTNOTE])


def _resolve_alphabet(args: Namespace, read: Any) -> Any:
    """Return the alphabet that `show` was given, or else the one that its task asks for."""
    if args.propositions is not None:
        if args.letters is not None:
            raise DfarlError("give --propositions or --letters, but not both")
        return Alphabet.of_sets(name.strip() for name in args.propositions.split(","))
    if settings := get_given_arguments(args, "world", "map", "letters"):
        return as_alphabet(build_world_from_settings(settings))
    alphabet = infer_alphabet(read)
    if alphabet != as_alphabet(LETTERS):
        names = ", ".join(alphabet.propositions)
        is_exclusive = alphabet.is_letters and len(alphabet.propositions) > 1
        kind = (
            "letters, which hold one at a time"
            if is_exclusive
            else "free propositions, which can hold together"
        )
        emit_warning(f"with no world given, {names} are taken as {kind}")
    return alphabet
