"""Never-ending tasks, against the semantics of LTL on lasso words."""

import itertools
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from references import spell, walk_record

import dfarl
from dfarl.automata import NEVER, distances, equivalent, is_accepting, run
from dfarl.automata.forever import DEAD, DONE, LAP, RESET, truncate_at_first_count
from dfarl.evaluation.cases import Cases
from dfarl.evaluation.horizons import compute_case_optima
from dfarl.evaluation.task_kinds import ForeverTasks

SPOT = Path(__file__).parent / "data" / "spot"
FREE = dfarl.Alphabet.of_sets("abc")


def make_formula_strategy(leaves, unary, binary, size):
    return st.recursive(
        leaves,
        lambda inner: (
            st.tuples(st.sampled_from(unary), inner)
            | st.tuples(st.sampled_from(binary), inner, inner)
        ),
        max_leaves=size,
    )


literals = st.sampled_from([*"abc", *(("!", name) for name in "abc")])
goals = make_formula_strategy(literals, ["X", "F"], ["&", "|", "U", "M"], 3)
obligations = goals | goals.map(lambda f: ("G", ("F", f))) | goals.map(lambda f: ("G", f))
obligations |= st.tuples(literals, goals).map(lambda p: ("F", ("&", p[0], ("G", ("F", p[1])))))
formulas = make_formula_strategy(obligations, ["!"], ["&", "|", "->"], 3)
words = st.lists(st.integers(0, 7), min_size=1, max_size=3)


def evaluate_on_lasso(formula, word, loop):
    """At each position of `word`, whose last step leads back to `loop`."""
    if isinstance(formula, str):
        return np.array([formula in FREE.symbols[symbol] for symbol in word])
    operator, left, right = (
        formula[0],
        evaluate_on_lasso(formula[1], word, loop),
        evaluate_on_lasso(formula[-1], word, loop),
    )
    following = [*range(1, len(word)), loop]

    def until(hold, goal):
        for _ in word:
            goal = goal | (hold & goal[following])
        return goal

    values = {"!": ~left, "&": left & right, "|": left | right, "->": ~left | right}
    values |= {"X": left[following], "F": until(True, left), "G": ~until(True, ~left)}
    return (values | {"U": until(left, right), "M": until(right, left & right)})[operator]


def has_unbounded_laps(task, prefix, loop):
    """Whether some branch's count grows without bound: it laps, and never resets, on its cycle."""
    for state in task.starts:
        for symbol in prefix:
            state = task.moves[state, symbol]
        passes = {}
        while state not in passes:
            first, passes[state] = state, []
            for symbol in loop:
                passes[first].append(task.events[state, symbol])
                state = task.moves[state, symbol]
        events = np.ravel(list(passes.values())[list(passes).index(state) :])
        if state != DEAD and LAP in events and RESET not in events:
            return True
    return False


@settings(max_examples=250)
@given(formulas, st.lists(st.tuples(words, words), min_size=8, max_size=8))
def test_laps_grow_exactly_when_the_formula_holds(formula, lassos):
    task = dfarl.as_forever(spell(formula), FREE, ahead=2)
    # An episode ends in a state from which the view cannot be won, so only a loss may lead to one.
    assert (distances(task.view)[np.setdiff1d(task.moves, DEAD)] < NEVER).all()
    for prefix, loop in lassos:
        assert (
            has_unbounded_laps(task, prefix[1:], loop)
            == evaluate_on_lasso(formula, prefix[1:] + loop, len(prefix) - 1)[0]
        )


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("patrol.hoa", "GF a & GF b & G !c"),
        ("parity.hoa", "GF a -> GF b"),
        ("rabin.hoa", "(FG a & GF b) | GF c"),
        ("stay.dot", "FG a"),
        ("until.hoa", "a U (b & F c)"),
    ],
)
def test_spots_automata_agree_with_their_formulas(name, formula):
    rng, tasks = (
        np.random.default_rng(0),
        [dfarl.as_forever(t, FREE) for t in (SPOT / name, formula)],
    )
    lassos = [(rng.integers(8, size=2), rng.integers(8, size=1 + n % 3)) for n in range(300)]
    theirs, ours = ([has_unbounded_laps(task, *lasso) for lasso in lassos] for task in tasks)
    assert theirs == ours and 0 < sum(ours) < len(ours)


@pytest.mark.parametrize(
    ("formula", "word", "counts"),
    [
        ("GF a & GF b", "abba.b", [0, 1, 1, 2, 2, 2]),
        ("FG a", ".aa.aa", [0, 1, 2, 0, 1, 2]),
        ("FG a & F b", "aabaaa", [0, 0, 0, 1, 2, 3]),
        ("GF a & G !c", "aacaaa", [1, 2, 2, 2, 2, 2]),
        ("GF (a & F b) | GF c", "abccab", [0, 1, 1, 2, 2, 2]),
    ],
)
def test_laps_by_hand(formula, word, counts):
    symbols = np.array(["abc.".index(symbol) for symbol in word])
    assert dfarl.count_laps(dfarl.as_forever(formula, "abc"), symbols).tolist() == counts


def test_a_patrol_has_one_state_for_each_set_of_goals_that_is_still_open():
    assert dfarl.as_forever("GF a & GF b & GF c", ahead=1).num_states == 7 + len([DEAD, DONE])


def test_truncation_at_the_first_count_gives_the_finite_task_and_keeps_a_patrol():
    task, patrol = dfarl.as_forever("FG a & G !c", "abc"), dfarl.as_forever("GF a & GF b", "abc")
    view = truncate_at_first_count(task)
    assert equivalent(view, dfarl.as_dfa("!c U a", "abc"))
    counting = task.moves[task.moves[task.starts[0], 0], 0]
    assert equivalent(view._replace(state=counting), task.view._replace(state=counting))
    assert equivalent(truncate_at_first_count(patrol), patrol.view)


def test_a_lap_that_a_reset_must_follow_is_not_shown_as_one():
    task = dfarl.as_forever("G (a -> F c) & FG (a | b)", "abc")
    assert (distances(task.view)[np.setdiff1d(task.moves, DEAD)] < NEVER).all()
    for word, wins in [([3, 0], False), ([3, 1], True)]:
        assert is_accepting(run(truncate_at_first_count(task), np.array(word))) == wins


def test_the_planner_chooses_the_feasible_branch(cli, tmp_path):
    (tmp_path / "map").write_text("wrap: no\n@d.e\nc#..\nacb.")
    task = "GF (a & F b) & G !c | GF (d & F e) & G !f"
    output = cli(
        "solve",
        task,
        "--forever",
        "--map",
        tmp_path / "map",
        "--horizon",
        20,
        "--json",
        "--out",
        tmp_path / "laps.gif",
    )[1]
    report = json.loads(output)
    visits = "".join("".join(held) for held in walk_record(report))
    assert (report["laps"], report["violations"], report["optimal_laps"]) == (5, 0, 5)
    assert visits == "de" * 5 + visits[10:] and report["steps"] == 20


def test_playing_forever_from_python_and_as_cases(tmp_path):
    small, task = {"size": 4, "letters": 3, "copies": 1, "horizon": 24}, "GF a & GF b & G !c"
    policy = dfarl.load_policy().in_world(**small)
    starts = jax.vmap(policy.world.reset)(jax.random.split(jax.random.key(0), 4))
    _, laps, violations = dfarl.play_forever(
        jax.random.key(0), policy, starts, dfarl.as_forever(task, policy.world)
    )
    assert laps.min() > 3 and not violations.any()
    record = tmp_path / "record"
    report = dfarl.evaluate(task=task, forever=True, episodes=64, record=record, **small)
    assert report["violations"] == 0 and 0.98 < report["share"] <= 1
    again = dfarl.evaluate(cases=record, forever=True, **small)
    assert again["optimal_laps"] == report["optimal_laps"]


def test_the_most_laps_are_those_of_the_best_path():
    world = dfarl.GridWorld(size=4, letters=3, copies=2)
    task = dfarl.as_forever("GF a & GF b & FG !c | GF (c & X a) & G !b", world)
    starts = jax.device_get(jax.jit(jax.vmap(world.reset))(jax.random.split(jax.random.key(0), 8)))
    paths = np.array(list(itertools.product([(1, 0), (-1, 0), (0, 1), (0, -1)], repeat=6)))
    found = compute_case_optima(Cases(world, ForeverTasks(), starts, [task] * 8, np.arange(8)), 6)
    for cells, position, most in zip(*starts, found, strict=True):
        words = cells[*np.moveaxis((position + paths.cumsum(1)) % 4, -1, 0)].astype(int)
        # The first branch is never lost, so the count at the end always stands.
        assert most == jax.vmap(dfarl.count_laps, (None, 0))(task, words)[:, -1].max()
    assert len(set(found.tolist())) > 1


def test_the_stall_counter_resets_with_each_lap():
    report = dfarl.evaluate("model-free", task="GF (c & F k)", forever=True, episodes=32)
    assert report["horizon"] == 75 and report["share"] > 0.85


def test_the_finite_reading_names_the_flag(cli):
    assert "--forever" in cli("solve", "G F a & G F b")[2]
    assert "a -> 1, a lap" in cli("show", "F G a", "--forever")[1]
