"""Tasks and maps in the forms that people in the field write. `data/spot` is from Spot 2.16."""

import dataclasses
import json
import warnings
from pathlib import Path

import dfa as dfa_package
import numpy as np
import pytest

import dfarl
from dfarl import Alphabet, DfarlError, DfarlWarning, as_dfa
from dfarl.automata import equivalent, to_dot, to_hoa, to_json
from dfarl.automata.formats.lists import split_tasks
from dfarl.config.build import build_tasks
from dfarl.worlds.grid import make_map_world

SPOT = Path(__file__).parent / "data" / "spot"
FREE = Alphabet.of_sets("abc")


@pytest.mark.parametrize(
    ("formula", "expansion"),
    [
        ("F (a & F[1..3!] b)", "F (a & X (b | X (b | X b)))"),
        ("F (a & G[0:1] !b)", "F (a & !b & X !b)"),
        ("X[2] a & F[2..] b", "X X a & X X F b"),
        ("F[0..1] G[1..2] (a U b)", "X ((a U b) & X (a U b)) | X X ((a U b) & X (a U b))"),
        ("F (a & X[!] b) & G (b -> X c)", "F (a & X b) & G (b -> WX c)"),
        ("X[1!] a & G[1..2] b", "X a & WX (b & WX b)"),
        ("F (a xor b | c)", "F ((a xor b) | c)"),
        ("F (a | b xor c & a)", "F (a | (b xor (c & a)))"),
    ],
)
def test_operators_mean_what_they_do_in_spot(formula, expansion):
    assert equivalent(as_dfa(formula, FREE), as_dfa(expansion, FREE))


@pytest.mark.parametrize("formula", ["F[2] a", "X[1..2] a", "F[3..1] a", "F[0..999999999] a"])
def test_bad_bounds_are_refused(formula):
    with pytest.raises(DfarlError, match="bound"):
        as_dfa(formula)


@pytest.mark.parametrize("name", ["1", "0", "true", "last"])
def test_a_proposition_may_be_called_like_a_constant(name):
    alphabet = Alphabet.of_sets([name, "b"])
    task = as_dfa(f"F {name}", alphabet)
    assert equivalent(task, as_dfa("F a", Alphabet.of_sets("ab")))
    for write in (to_dot, to_hoa, to_json):
        assert equivalent(as_dfa(write(task, alphabet), alphabet), task)


@pytest.mark.parametrize(
    "formula", ["F b & G (F a & !c)", "F b & G X F a", "F (a | G b)", "!F (c | G !a) & F b"]
)
def test_a_recurrence_on_a_finite_trace_gets_a_warning(formula):
    with pytest.warns(DfarlWarning, match="--forever"):
        as_dfa(formula)


def test_a_key_matches_every_symbol_in_which_it_holds():
    world, row = dfarl.FlatWorld(), {"red": "lost", "yellow": "won"}
    task = {"start": "s", "accepting": ["won"], "transitions": {"s": row}}
    machine = dfa_package.DFA("s", "won".__eq__, lambda s, x: row[x] if s == "s" else s, row)
    for form in (task, machine):
        assert equivalent(as_dfa(form, world), as_dfa("!red U yellow", world))
    row["red+magenta"] = "s"
    assert equivalent(as_dfa(task, world), as_dfa("!(red & !magenta) U yellow", world))
    task["transitions"]["s"] = {"red": "lost", "magenta": "won"}
    with pytest.raises(DfarlError, match=r"'red\+magenta' matches both"):
        as_dfa(task, world)


def test_a_stored_task_keeps_its_exact_symbols():
    world = dfarl.FlatWorld()
    expected = as_dfa("F (red & !magenta)", world)
    config = dfarl.preset(world="flatworld", tasks=[expected])
    assert config["tasks.dfas"][0]["transitions"]["0"] == {"red": "1"}  # as format 2 has it
    for parts in (config.parts, dataclasses.replace(config, seed=1).parts):
        assert np.array_equal(build_tasks(parts.tasks, world).dfas.table[0], expected.table)


def test_hoa_keeps_the_steps_after_which_acceptance_is_certain():
    task = as_dfa("F (a & X X true)")
    assert equivalent(as_dfa(to_hoa(task)), task)


@pytest.mark.parametrize("name", ["ltlf2dfa.hoa", "ltlf2dfa.dot", "to-finite.hoa", "to-finite.dot"])
def test_spots_automata_over_finite_words(name):
    assert equivalent(as_dfa(SPOT / name, FREE), as_dfa("F (a & X b) & G (b -> X c)", FREE))


def test_spots_dot_without_its_acceptance_is_read_only_where_that_is_clear():
    for name in ("patrol", "stay"):
        with pytest.raises(DfarlError, match="--dot=A"):
            dfarl.as_forever(SPOT / f"{name}-no-acceptance.dot")
    safety = dfarl.as_forever(SPOT / "safety-no-acceptance.dot")
    assert dfarl.count_laps(safety, np.array([1, 1, 0, 1])).tolist() == [1, 2, 2, 2]


@pytest.mark.parametrize(
    ("acceptance", "body", "cause"),
    [
        ("1 Inf(0)", "State: 0 [!0] 0 1 State: 1 [t] 1 {0}", "epsilon"),
        ("0 t", "State: 0 [!0] 0 [0] 1 State: 1 {0} [t] 1", "set 0 is undeclared"),
        ("1 Inf(1)", "State: 0 [!0] 0 [0] 1 State: 1 {0} [t] 1", "set 1 is undeclared"),
    ],
)
def test_invalid_hoa_is_refused(acceptance, body, cause):
    with pytest.raises(DfarlError, match=cause):
        as_dfa(f'HOA: v1 Start: 0 AP: 1 "a" Acceptance: {acceptance} --BODY-- {body} --END--')


def test_a_long_chain_of_responses_counts_laps():
    responses = [f"G ({a} -> F {b})" for a, b in zip("abcdef", "bcdefg", strict=True)]
    task = dfarl.as_forever(" & ".join(["G F a", *responses]))
    for cycle, grows in [(range(7), True), (range(6, -1, -1), True), (range(6), False)]:
        counts = dfarl.count_laps(task, np.resize(cycle, 84))
        assert (counts[-1] > counts[41]) == grows


@pytest.mark.parametrize("names", [("open", "shut"), ("go-in", "go out")])
def test_show_takes_the_labels_of_a_dfa_as_letters(names, cli):
    first, second = names
    edges = [(0, 1, first), (0, 0, second), (1, 1, first), (1, 2, second)]
    dot = " ".join(f'{source} -> {target} [label="{name}"]' for source, target, name in edges)
    _, output, error = cli("show", f"digraph {{ s -> 0 {dot} 2 [shape=doublecircle] }}", "--json")
    assert json.loads(output)["transitions"] == {"0": {first: "1"}, "1": {second: "2"}, "2": {}}
    assert "one at a time" in error


def test_show_takes_twelve_free_propositions(cli):
    formula = " & ".join(f"(!door{n} U key{n})" for n in range(6))
    assert cli("show", formula)[1].startswith("65 states")
    assert cli("show", formula + " & F exit")[1].startswith("7 conjuncts")
    assert "13 propositions have too many subsets" in cli("show", f"({formula}) | F exit")[2]


def test_a_comment_is_not_a_row_of_a_map():
    rows = ["@.....a", "b......"]
    assert make_map_world(["# office", *rows, "# level: two"]) == make_map_world(rows)
    assert len(make_map_world(["# # #", "# @ a", "# b #"]).map.rows) == 3


@pytest.mark.parametrize("rows", [["#####", "#@ a#"], ["XXXXX", "X @ X"], ["@.a", "# a b"]])
def test_spaces_that_may_be_floor_or_a_comment_are_refused(rows):
    with pytest.raises(DfarlError, match="line 2: spaces"):
        make_map_world(rows)


@pytest.mark.parametrize(
    "text", ["F a", "re: .* a .*", to_hoa(as_dfa("F a")), to_dot(as_dfa("F a"))]
)
def test_blank_lines_change_nothing(text, tmp_path):
    (tmp_path / "task").write_text("\n" * 100_000 + text + "\n" * 100_000)
    with warnings.catch_warnings(action="error"):
        assert equivalent(as_dfa(tmp_path / "task"), as_dfa("F a"))


@pytest.mark.parametrize("text", ["- F a\n" * 100_001, "- " + "[" * 100], ids=["long", "deep"])
def test_a_yaml_list_past_the_limits_is_refused_before_it_is_built(text):
    with pytest.raises(DfarlError, match="at most 100,000 tasks"):
        split_tasks(text)
