"""Parsing a task from any supported format."""

import contextlib
import dataclasses
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax

from dfarl.automata.algebra import canonical
from dfarl.automata.alphabet import (
    LETTERS,
    Alphabet,
    OverlappingLabelsError,
    UnknownNameError,
    as_alphabet,
    resolve_alphabet,
)
from dfarl.automata.conjunction import (
    MAX_CONJUNCTS,
    Conjunction,
    FiniteTask,
    build_product,
    simplify_conjuncts,
    split_conjunction,
)
from dfarl.automata.dfa import DFA, validate_dfa
from dfarl.automata.forever import (
    Branch,
    assemble_branches,
    collect_branches,
    iterate_branches,
)
from dfarl.automata.forever_conjunction import ForeverTask, conjoin_laps
from dfarl.automata.formats.dot import Missing, from_dot
from dfarl.automata.formats.dot_syntax import parse_dot
from dfarl.automata.formats.hoa import from_hoa, read_hoa
from dfarl.automata.formats.json_format import from_json
from dfarl.automata.formats.lists import MAX_TASKS, is_yaml_list, split_tasks, strip_comments
from dfarl.automata.formats.objects import from_dfa_package, from_dfax
from dfarl.automata.formats.reward_machine import from_reward_machine
from dfarl.automata.formats.spot_dot import is_spot_graph, read_spot_dot
from dfarl.automata.formulas.guards import warn_of_impossible_guards
from dfarl.automata.formulas.infinite import iterate_formula_branches, split_obligations
from dfarl.automata.formulas.ltl import compile_formula, from_ltl, parse_finite_formula
from dfarl.automata.formulas.regex import from_regex
from dfarl.automata.formulas.syntax import parse, split_formula
from dfarl.errors import DfarlError, StateLimitError, prefix_errors, require_integer
from dfarl.files import File, parse_json, read_text

MAX_INFERRED_NAMES = 128
MAX_PARSED_CONJUNCTS = 4 * MAX_CONJUNCTS  # before equal ones and small products are merged
_NOT_NEVER_ENDING = "a never-ending task is an LTL formula, HOA or Spot's DOT; this one is finite"

# Outside `/\` and `\/`, no formula has a slash, or a dot that joins a name to a suffix.
_PATH = re.compile(r"(?<![/\\])[/\\](?![/\\])|\.([a-z]\w*|JSON|DOT|TXT|HOA)$")
_LEADING_COMMENTS = re.compile(r"(\s+|//.*|#.*|(?s:/\*.*?\*/))*+")
_FORMAT_PATTERNS = {
    "json": r"\{",
    "hoa": r"HOA\s*:|(?s:.*?\*/\s*HOA:)",
    "dot": r'(?i:(strict\s+)?(di)?graph\b\s*([\w.]+|"[^"]*")?\s*(\{|$|/|#)|digraph\b)',
    "reward machine": r"\d++\s*+(#.*+\s*+)*+(?<=\s)\[[\d\s,]*\]",
    "regex": r"re(gex)?:",
}


class TaskList(str):
    """The path of a file that lists tasks, where a plain path holds one."""


def as_dfa(task: Any, alphabet: Any = LETTERS, missing: Missing = None) -> DFA:
    """Return the minimal DFA of a task.

    Args:
        task: an LTL formula; a regular expression after "re:"; JSON, as text or as a dict; DOT,
            HOA or a reward machine; the path of a file that holds any of those; or a DFA of
            dfarl, dfa or dfax.
        alphabet: a world, an `Alphabet`, or the names of letters.
        missing: for DOT, what a letter means at a state that has no edge for it.
    """
    return jax.device_put(read_task(task, alphabet, missing))


def as_task(task: Any, alphabet: Any = LETTERS, missing: Missing = None) -> FiniteTask:
    """`as_dfa`, but a conjunction whose product has more than 256 states stays a `Conjunction`.

    A conjunction is a formula with a top-level `&`, or the JSON `{"all": [task, ...]}`.
    """
    with open_task(task) as content:
        return jax.device_put(parse_finite_task(content, alphabet, missing))


def as_forever(task: Any, alphabet: Any = LETTERS, ahead: int | None = None) -> ForeverTask:
    """A task that never ends: an LTL formula over infinite traces, HOA, Spot's DOT, or a file.

    `ahead` is how many laps the policy sees at a time. By default, more for a smaller automaton.
    A conjunction whose product passes the limit on states is split, and shows one lap.
    """
    with open_task(task) as content:
        return parse_forever(content, alphabet, ahead)


def parse_forever(task: Any, alphabet: Any, ahead: int | None = None) -> ForeverTask:
    alphabet, text = as_alphabet(alphabet), _join_formulas(task)
    parsed: ForeverTask
    try:
        parsed = assemble_branches(parse_branches(text, alphabet), len(alphabet.symbols), ahead)
    except StateLimitError:
        form, body = detect_format(text)
        formula = parse(strip_comments(body), alphabet.propositions) if form == "ltl" else None
        if not (conjuncts := formula and split_obligations(formula, alphabet)):
            raise
        parsed = conjoin_laps(conjuncts)
    return dataclasses.replace(parsed, text=text)


def parse_branches(task: Any, alphabet: Alphabet) -> list[Branch]:
    """Return the satisfiable branches of a never-ending task."""
    form, body = detect_format(task := _join_formulas(task))
    if form == "ltl":
        formula = parse(require_single_formula(body, alphabet), alphabet.propositions)
        warn_of_impossible_guards(formula, alphabet)
        return collect_branches(iterate_formula_branches(formula, alphabet))
    if form == "hoa":
        return collect_branches(iterate_branches(read_hoa(task, alphabet)[0]))
    if form == "dot" and is_spot_graph(graph := parse_dot(task)):
        return collect_branches(iterate_branches(read_spot_dot(graph, alphabet)))
    raise DfarlError(_NOT_NEVER_ENDING)


def _join_formulas(task: Any) -> str:
    """Return the text of a never-ending task, with the members of `{"all": ...}` joined by `&`."""
    members = list(iterate_members(task))
    if not all(isinstance(member, str) for member in members):
        raise DfarlError(_NOT_NEVER_ENDING)
    if len(members) == 1:
        return members[0]
    if any(detect_format(member)[0] != "ltl" for member in members):
        raise DfarlError('each member of a never-ending "all" must be an LTL formula')
    return " & ".join(f"({strip_comments(member)})" for member in members)


def read_task(task: Any, alphabet: Any, missing: Missing = None) -> DFA:
    """`as_dfa`, with the arrays left on the host."""
    with open_task(task) as content:
        return parse_task(content, alphabet, missing)


@contextlib.contextmanager
def open_task(task: Any) -> Iterator[Any]:
    """The task, or the text of the file that it names. Errors inside say which."""
    if isinstance(task, os.PathLike) or (isinstance(task, str) and _is_file_path(task)):
        text = read_text(task)
        with prefix_errors(task):
            yield text
    elif isinstance(task, str) and re.fullmatch(r"[\w.-]{3,}", task):
        with prefix_errors(f"there is no file {task[:60]}, nor is that a formula"):
            yield task
    else:
        yield task


def parse_task(task: Any, alphabet: Any, missing: Missing = None) -> DFA:
    """`read_task` for tasks that are not in a file of their own."""
    alphabet = as_alphabet(alphabet)
    task = _decode_json(task)
    if isinstance(task, str):
        return _parse_text(task, alphabet, missing)
    if isinstance(task, Conjunction) or _is_json_conjunction(task):
        return build_product(_parse_conjuncts(task, alphabet, missing))
    if isinstance(task, Mapping):
        return canonical(from_json(task, alphabet))
    if isinstance(task, DFA):
        task = validate_dfa(task)
        resolve_alphabet(task, alphabet)
        return canonical(task)
    if hasattr(task, "transitions") and hasattr(task, "labels"):
        return canonical(from_dfax(task, alphabet))
    if hasattr(task, "transition") and hasattr(task, "inputs"):
        return from_dfa_package(task, alphabet)
    raise DfarlError(f"a task is a formula, a file, JSON or a DFA, not a {type(task).__name__}")


def parse_finite_task(task: Any, alphabet: Any, missing: Missing = None) -> FiniteTask:
    """`as_task` for tasks that are not in a file of their own. The arrays stay on the host."""
    return simplify_conjuncts(_parse_conjuncts(task, as_alphabet(alphabet), missing))


def iterate_members(task: Any) -> Iterator[Any]:
    """Yield the tasks in nested `{"all": [...]}` objects, or else `task`. JSON text is decoded."""
    pending = [task]
    while pending:
        if not _is_json_conjunction(task := _decode_json(pending.pop())):
            yield task
        elif len(task) == 1 and type(task["all"]) in (list, tuple) and task["all"]:
            pending += reversed(task["all"])
        else:
            raise DfarlError('a conjunction has the one key "all", with a list of 1 or more tasks')


def _parse_conjuncts(task: Any, alphabet: Alphabet, missing: Missing) -> list[DFA]:
    dfas: list[DFA] = []
    for member in iterate_members(task):
        if isinstance(member, Conjunction):
            resolve_alphabet(member, alphabet)
            dfas += split_conjunction(member)
        elif isinstance(member, str) and (found := detect_format(member))[0] == "ltl":
            formula = parse_finite_formula(require_single_formula(found[1], alphabet), alphabet)
            parts = split_formula(formula)
            # A formula of very many conjuncts can only have a small product, or be refused.
            parts = [formula] if len(parts) > MAX_PARSED_CONJUNCTS else parts
            dfas += [compile_formula(part, alphabet) for part in parts]
        else:
            dfas.append(parse_task(member, alphabet, missing))
        if len(dfas) > MAX_PARSED_CONJUNCTS:
            raise DfarlError(f"the task has more conjuncts than the limit of {MAX_CONJUNCTS}")
    return dfas


def _is_json_conjunction(task: Any) -> bool:
    return isinstance(task, Mapping) and "all" in task


def _decode_json(task: Any) -> Any:
    """Return the object in `task` if that is JSON text, and else `task`."""
    if not isinstance(task, str) or (found := detect_format(task))[0] != "json":
        return task
    return parse_json("\n" * task[: -len(found[1])].count("\n") + found[1])


def detect_format(text: str) -> tuple[str, str]:
    """Return which form the text has, and the text from its first word on."""
    body = text[_LEADING_COMMENTS.match(text).end() :]  # type: ignore[union-attr]
    if not body:
        raise DfarlError("the task is empty")
    return next(
        (form for form in _FORMAT_PATTERNS if re.match(_FORMAT_PATTERNS[form], body)), "ltl"
    ), body


def _parse_text(text: str, alphabet: Alphabet, missing: Missing) -> DFA:
    form, body = detect_format(text)
    match form:
        case "hoa":
            return canonical(from_hoa(text, alphabet))
        case "dot":
            return canonical(from_dot(text, alphabet, missing))
        case "reward machine":
            return from_reward_machine(text, alphabet)
        case "regex":
            return from_regex(strip_comments(body).partition(":")[2], alphabet)
    return from_ltl(require_single_formula(body, alphabet), alphabet)


def require_single_formula(text: str, alphabet: Alphabet) -> str:
    """The text of a formula, which may run over several lines but may not be a list of them."""

    def is_formula(line: str) -> bool:
        try:
            return bool(parse(line, alphabet.propositions))
        except DfarlError:
            return False

    text = strip_comments(text)
    lines = [line for line in text.split("\n") if line.strip()]
    if is_yaml_list(text) or (len(lines) > 1 and all(map(is_formula, lines[:2]))):
        raise DfarlError("this is a list of tasks, where one task belongs; pass it as --tasks")
    return text


def read_list[Task](path: File, read: Callable[[Any], Task]) -> list[tuple[str, Task]]:
    """Return a name for each task in a file that lists them, and what `read` makes of it."""
    text, tasks = read_text(path), []
    with prefix_errors(path):
        entries = split_tasks(text)
        if not 0 < len(entries) <= MAX_TASKS:
            raise DfarlError(f"a list holds 1 to {MAX_TASKS:,} tasks, not {len(entries):,}")
        for line, task in entries:
            with prefix_errors(f"line {line}"):
                tasks.append((get_task_name(task, f"line {line}"), read(task)))
    return tasks


def get_task_name(task: Any, otherwise: str) -> str:
    """What to call a task in a table."""
    text = os.fspath(task) if isinstance(task, str | os.PathLike) else "{"
    return otherwise if "{" in text[:20] or "\n" in text.strip() else " ".join(text.split())


def infer_alphabet(read: Callable[[Alphabet], object]) -> Alphabet:
    """The default letters if `read` can do with those, and else an alphabet of its own names.

    Those can hold together, unless the task is deterministic only if one holds at a time.
    """

    def find_error(alphabet: Alphabet) -> DfarlError | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                read(alphabet)
        except DfarlError as error:
            return error
        return None

    alphabet, names = as_alphabet(LETTERS), list[str]()
    while isinstance(error := find_error(alphabet), UnknownNameError):
        names = sorted([*names, error.name])
        require_integer(
            "the number of names in a task with no world", len(names), 1, MAX_INFERRED_NAMES
        )
        alphabet = Alphabet.of_letters(names)
    if error:
        raise error
    if not names:
        return alphabet
    all_together = Alphabet.of_sets(names, [*alphabet.symbols, names])
    is_exclusive = isinstance(find_error(all_together), OverlappingLabelsError)
    return alphabet if is_exclusive else Alphabet.of_sets(names)


def _is_file_path(text: str) -> bool:
    if "{" in text or "\n" in text or '"' in text or re.match(r"\s*re(gex)?:", text):
        return os.path.isfile(text)
    return bool(_PATH.search(text)) or (len(text) > 1 and os.path.isfile(text))
