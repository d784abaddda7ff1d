import json
from pathlib import Path

import aalpy
import dfa as dfa_package
import dfa.draw
import dfax
import numpy as np
import pydot
import pytest
from hypothesis import given, settings
from references import accepts, dfas

from dfarl import Alphabet, DfarlError, as_dfa
from dfarl.automata import equivalent, to_dfa_package, to_dfax, to_dot, to_hoa, to_json
from dfarl.automata.load import read_list

# Written by ltlf2dfa 2.0.0, with MONA, for `!a U (b & F c)`.
LTLF2DFA = Path(__file__).parent / "data" / "ltlf2dfa.dot"
SPOT = Path(__file__).parent / "data" / "spot"  # written by Spot 2.16
FREE = Alphabet.of_sets("abc")
MACHINE = """0 # initial state
[2, 3] # terminal states
(0,0,'!a&!b',ConstantRewardFunction(0))
(0,3,'a',ConstantRewardFunction(0))
(0,2,'True',ConstantRewardFunction(1))
"""
HOA = """HOA: v1 /* a /* nested */ comment */ States: 2 Start: 0 AP: 2 "b" "a"
Alias: @goal 0 Alias: @wait !@goal & !1
Acceptance: 1 Inf(0) --BODY--
State: 0 "waiting" [@wait] 0
[@goal] 1
State: [t] 1 {0} 1
--END--
"""
TASK = {"start": "s", "accepting": ["done"], "transitions": {"s": {"b": "done", "a": "trap"}}}
ROWS = {"s": {"a": "trap", "b": "done"}, "done": {"a": "done", "b": "done"}}
ROWS["trap"] = {"a": "trap", "b": "trap"}


def dot(edges):
    return f"digraph {{\ni [shape=point]\ni -> s\nwin [shape=doublecircle]\n{edges}\n}}"


@pytest.mark.parametrize(
    "alphabet",
    ["abc", Alphabet.of_sets(["G", "at door"]), Alphabet.of_sets("abc", ["a", "a+b", "b+c", "."])],
)
@given(dfas())
def test_formats_round_trip(alphabet, task):
    for write in (to_json, to_dot, to_hoa, to_dfa_package):
        assert equivalent(as_dfa(write(task, alphabet), alphabet), task), write


@settings(max_examples=10)
@given(dfas(min_states=4, max_states=4))
def test_dfax_round_trips(task):
    task.table[:, -1] = np.arange(4)
    assert equivalent(as_dfa(to_dfax(task), "abc"), task)


def test_dfax_is_checked_in_both_directions():
    with pytest.raises(DfarlError, match="no blank"):
        to_dfax(as_dfa("X a"))
    broken = dfax.DFAx.create(0, np.array([[0, 5], [1, 1]]), np.array([False, True]))
    with pytest.raises(DfarlError, match="is 5"):
        as_dfa(broken)


def test_files_as_the_tools_write_them(tmp_path):
    machine = aalpy.Dfa.from_state_setup({name: (name == "done", ROWS[name]) for name in ROWS})
    aalpy.save_automaton_to_file(machine, str(tmp_path / "aalpy"))
    named = dfa_package.DFA("s", "done".__eq__, lambda s, x: ROWS[s][x], inputs="ba")
    numbered = dfa_package.DFA("s", "done".__eq__, lambda s, x: ROWS[s]["ab"[x]], inputs=[1, 0])
    dfa.draw.write_dot(named, tmp_path / "named.dot")
    dfa.draw.write_dot(numbered, tmp_path / "numbered.dot")
    for task in (*tmp_path.iterdir(), named, numbered, TASK):
        assert equivalent(as_dfa(task), as_dfa("!a U b")), task
    assert equivalent(as_dfa(LTLF2DFA), as_dfa("!a U (b & F c)"))


def test_written_dot_is_dot_to_another_parser():
    (graph,) = pydot.graph_from_dot_data(to_dot(as_dfa("F a", "ab"), "ab"))
    edges = {(e.get_source(), e.get_destination(), e.get_label()) for e in graph.get_edges()}
    assert edges == {
        ("start", "0", None),
        ("0", "1", '"a"'),
        ("0", "0", '"b, ."'),
        ("1", "1", '"a, b, ."'),
    }


def test_dot_labels_defaults_and_subgraphs():
    text = """/* a comment */ digraph "g" { graph [rankdir=LR]; i -> s
        subgraph end { node [shape=doublecircle] win }
        s -> win [label="a, b"]; s -> win [label=c]  // parallel edges
        edge [label="~(a | b | c) & !d"]; s -> lost; "s" -> s [label=d] }"""
    assert equivalent(as_dfa(text), as_dfa("d U (a | b | c)"))


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("strict " + dot("s -> win [label=a]; s -> win [label=b]"), "F b"),
        (dot("win -> s [label=a, dir=back]"), "F a"),
        (dot("t [shape=DoubleCircle]; s -> t [label=a]"), "F a"),
        (dot("{t u} [shape=doublecircle]; s -> t [label=a]"), "false"),
        (
            dot("subgraph x { node [shape=doublecircle] t } subgraph x { u } s -> u [label=a]"),
            "F a",
        ),
        (dot('subgraph x { win } s -> subgraph x { } [label="" + "a"]'), "F a"),
        (dot('s -> win [label="a & !b"]; s -> s [label="!a | b"]; win -> win [label=1]'), "F a"),
    ],
)
def test_dot_means_what_graphviz_draws(text, meaning):
    assert equivalent(as_dfa(text), as_dfa(meaning))


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("until.hoa", "a U (b & F c)"),
        ("until.dot", "a U (b & F c)"),
        ("until-html.dot", "a U (b & F c)"),
        ("implicit.hoa", "F (a & X b) | F c"),
        ("finite.hoa", "G !a & F b"),
    ],
)
def test_files_that_spot_wrote(name, formula):
    for alphabet in (FREE, "cbad"):
        assert equivalent(as_dfa(SPOT / name, alphabet), as_dfa(formula, alphabet))


def test_an_accepting_state_needs_no_edge():
    ending = as_dfa(HOA.replace("State: [t] 1 {0} 1", "State: 1 {0}"))
    assert accepts(ending, [12, 1]) and not accepts(ending, [0, 1])


def test_a_reward_machines_first_matching_guard_wins():
    assert equivalent(as_dfa(MACHINE, FREE), as_dfa("!a U (b & !a)", FREE))


def test_a_state_called_none_is_a_state():
    following = {"s": None, None: "t", "t": "t"}
    machine = dfa_package.DFA("s", lambda s: s == "t", lambda s, x: following[s], inputs="a")
    assert equivalent(as_dfa(machine), as_dfa("F (a & X F a)"))


@pytest.mark.parametrize(
    "text",
    [
        "# two tasks\n!a U b  # the first\n\n[]!a && <>c\n",
        "\ufeff---\r\n# two tasks\r\n- !a U b  # the first\r\n- []!a && <>c \r\n",
        'tasks:\n  - "!a U b"\n  - G !a &\n    F c',
        '["!a U b", "G !a & F c"]',
    ],
)
def test_lists_of_tasks(text, tmp_path):
    (tmp_path / "list").write_bytes(text.encode())
    found = [dfa for _, dfa in read_list(tmp_path / "list", as_dfa)]
    assert list(map(equivalent, found, map(as_dfa, ["!a U b", "G !a & F c"]))) == [True, True]


def test_a_missing_edge_is_ambiguous_until_explained():
    text = dot("s -> t [label=a]\nt -> win [label=b]")
    with pytest.raises(DfarlError, match=r"state 's' has no edge for 'b'.*stay.*reject"):
        as_dfa(text)
    stay, reject = as_dfa(text, missing="stay"), as_dfa(text, missing="reject")
    assert accepts(stay, [1, 0, 1]) and not accepts(reject, [1, 0, 1])
    assert accepts(reject, [5, 0, 12, 1])


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(TASK, indent=1),
        "# why\n!a U\nb",
        "re: [^ab]* b\n.*",
        to_dot(as_dfa("!a U b")),
        MACHINE,
        HOA,
    ],
)
def test_irregular_whitespace_does_not_change_a_file(text, tmp_path):
    untidy = "\ufeff\r\n" + text.replace("\n", "  \r\n\r\n") + " \r\n"
    (tmp_path / "task").write_bytes(untidy.encode())
    assert equivalent(as_dfa(str(tmp_path / "task")), as_dfa("!a U b"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        (json.dumps(TASK)[:-9], "invalid JSON"),
        ('{"start": "s", "start": "t"}', "duplicate key 'start'"),
        (json.dumps(TASK | {"start": "S"}), "unknown start state 'S'"),
        (json.dumps(TASK | {"accepting": ["dnoe"]}), "unknown accepting state"),
        (json.dumps(TASK | {"transitions": {"s": {"a": ["s", "done"]}}}), "nondeterministic"),
        (json.dumps(TASK | {"transitions": {"s": {"q": "done"}}}), "unknown letter 'q'"),
        (json.dumps(TASK | {"transitions": {n: {} for n in range(9000)}}), "8,192"),
        ('{"a": ' + "[" * 100_000, "nested too deeply"),
        (json.dumps(TASK | {"transitions": {"s": {"a": "Done", "b": "done"}}}), "only in case"),
        (dot("s -> Win [label=a]"), "only in case or spacing"),
        (dot("s -> win [label=a]; win -> win [label=1]"), "could mean true, or symbol number 1"),
        (dot("s -> win [label=a, dir=both]"), "no one direction"),
        ("digraph {" + "a -> b;" * 250_001 + "}", "limit of 250,000"),
        ('digraph { init -> 1; 1 -> 2 [label="0\\nX"] }', "MONA"),
        (HOA.replace("[@goal]", "[t]"), "line 5: state 0 is nondeterministic"),
        (HOA.replace("[@goal] 1", "[@goal] 0&1"), "alternating"),
        (HOA.replace("--END--", ""), "one --END--"),
        ((SPOT / "patrol.hoa").read_text(), "--forever"),
        ((SPOT / "stay.dot").read_text(), "--forever"),
        (MACHINE.replace("(0))", "(0.5))", 1), "line 3: this transition pays 0.5"),
        (
            MACHINE.replace("'a',ConstantRewardFunction(0)", "'a',ConstantRewardFunction(2)"),
            "differ",
        ),
        (MACHINE.replace("ConstantRewardFunction(1)", "RewardControl()"), "not a constant"),
        ("- F a\n- F b", "list of tasks"),
        (dot('s -> win [label=a]\ns -> s [label="!b"]'), "line 6: state 's' is nondeterministic"),
        (dot("s -> win [label=a]")[:-4], "truncated"),
        (dot('s -> win [label="F a"]'), "temporal"),
        (dot("s -> win"), "line 5: the edge has no label"),
        ("digraph { s -> s [label=a] }", "0 start states"),
        (dot("{" * 5000 + "}" * 5000), "nested deeper"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_are_refused_with_their_cause(text, cause, tmp_path):
    (tmp_path / "task").write_text(text)
    with pytest.raises(DfarlError, match=cause):
        as_dfa(tmp_path / "task")
