"""Conjunctions as automata: against their products, and through the parsers and `show`."""

import json

import gymnasium
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from references import accepts, dfas, spell
from test_forever import FREE, obligations

import dfarl
from dfarl import automata
from dfarl.automata.conjunction import simplify_conjuncts
from dfarl.automata.forever_conjunction import ForeverConjunction, conjoin_laps
from dfarl.automata.formulas.infinite import split_obligations
from dfarl.automata.formulas.syntax import parse
from dfarl.automata.unfolding import unfold_product
from dfarl.gym import GridTaskEnv, TaskWrapper
from dfarl.learning import draw_tasks
from dfarl.tasks.sampling import unstack_tasks

TEN_GOALS = " & ".join(f"F {letter}" for letter in "abcdefghij")
THIRTY_NAMES = [f"{kind}{index}" for kind in "hp" for index in range(15)]
FIFTEEN_UNTILS = " & ".join(f"(!h{index} U p{index})" for index in range(15))
conjunct_lists = st.lists(dfas(max_states=4), min_size=1, max_size=4)
words = st.lists(st.integers(0, 3), max_size=8)
unfold = jax.jit(unfold_product, static_argnums=2)


def read_word(task, word):
    for symbol in word:
        task = task._replace(state=np.asarray(task.table)[task.state, symbol])
    return task


def pad_to_one_shape(conjuncts):
    """Every example then shares one compiled program."""
    stacked = automata.stack_conjunctions([automata.conjoin(conjuncts)], 17, 4)
    return unstack_tasks(stacked)[0]


@given(conjunct_lists, st.lists(words, min_size=6, max_size=6))
def test_a_conjunction_and_its_product_agree_on_every_word(conjuncts, word_list):
    conjunction = pad_to_one_shape(conjuncts)
    product = dfarl.as_dfa(conjunction, "abc")
    restored = dfarl.as_task(automata.to_json(conjunction), "abc")
    for word in word_list:
        expected = all(accepts(dfa, word) for dfa in conjuncts)
        padded = np.array([*word, *[0] * 8])[:8]
        states = automata.dfa.compute_state_sequence(conjunction, padded)[:, len(word)]
        after = conjunction._replace(state=states)
        assert automata.is_accepting(after) == accepts(product, word) == expected
        assert accepts(restored, word) == expected
        assert automata.is_dead(after) <= automata.is_dead(read_word(product, word))


@given(conjunct_lists)
def test_an_unfolded_product_that_fits_ends_where_the_product_first_accepts(conjuncts):
    task = pad_to_one_shape(conjuncts)
    product, anything = dfarl.as_dfa(task, "abc"), dfarl.as_dfa("true", "abc")
    if not automata.is_accepting(task):
        unfolded = unfold(task, automata.distances(task), 260)
        assert automata.equivalent(unfolded, automata.then(product, anything))


def test_a_large_product_unfolds_to_equal_progress_on_every_path():
    task = dfarl.as_task(f"{TEN_GOALS} & G !k")
    unfolded = unfold(task, automata.distances(task), 128)  # 1 + 10 + 45 states fit; 120 more don't
    assert automata.distances(unfolded)[unfolded.state] == 3
    for word in np.random.default_rng(0).integers(13, size=(200, 5)):
        goal_counts = [len(set(word[:end]) - {10, 11, 12}) for end in range(6)]
        expected = any(count == 3 and 10 not in word[:end] for end, count in enumerate(goal_counts))
        assert accepts(jax.device_get(unfolded), word) == expected


def test_as_task_keeps_small_products_and_splits_large_ones():
    eight_goals = TEN_GOALS.partition(" & F i")[0]
    assert automata.equivalent(dfarl.as_task(eight_goals), dfarl.as_dfa(eight_goals))
    nested = {"all": [eight_goals, {"all": ["re: .* i .*", automata.to_json(dfarl.as_dfa("F j"))]}]}
    for source in (TEN_GOALS, f"({TEN_GOALS}) & F a & true", nested, json.dumps(nested)):
        task = dfarl.as_task(source)
        assert isinstance(task, dfarl.Conjunction) and task.table.shape == (20, 13)
    assert automata.equivalent(dfarl.as_dfa(nested), dfarl.as_dfa(TEN_GOALS))


def test_a_conjunct_keeps_reading_after_it_accepts():
    task = dfarl.as_task(f"G !k & {TEN_GOALS}")
    batch = automata.run(task, np.array([[*range(10), 12], [*range(9), 10, 9]]))
    assert automata.is_accepting(batch).tolist() == [True, False]
    assert automata.is_dead(batch).tolist() == [False, True]


def test_two_conjuncts_that_conflict_are_merged():
    task = dfarl.as_task(f"G (k -> G !a) & {TEN_GOALS}")
    assert automata.is_dead(automata.run(task, [10]))
    assert not automata.is_dead(automata.run(task, [0, 10]))
    with pytest.raises(dfarl.DfarlError, match="can never be satisfied"):
        dfarl.solve(f"{TEN_GOALS} & G !j")


def test_the_limits_on_conjuncts():
    rng = np.random.default_rng(0)

    def make_chain(length):
        letters = np.append(rng.integers(12, size=length), 13)[:, None]
        table = np.arange(length + 1)[:, None] + (letters == np.arange(13))
        return dfarl.DFA(table.astype(np.int32), np.arange(length + 1) == length, np.int32(0))

    assert simplify_conjuncts([make_chain(63) for _ in range(64)]).table.shape == (64 * 64, 13)
    with pytest.raises(dfarl.DfarlError, match="65 conjuncts, and the limit is 64"):
        simplify_conjuncts([make_chain(9) for _ in range(65)])


@pytest.mark.parametrize("source", [{"all": []}, {"all": "F a"}, {"all": ["F a"], "start": 0}])
def test_a_malformed_conjunction_is_refused(source):
    with pytest.raises(dfarl.DfarlError, match='the one key "all", with a list'):
        dfarl.as_task(source)


def test_functions_of_one_dfa_refuse_a_conjunction():
    task = dfarl.as_task(TEN_GOALS)
    for function in (automata.complement, automata.minimize, automata.canonical, automata.to_dot):
        with pytest.raises(dfarl.DfarlError, match="not a Conjunction; as_dfa returns one"):
            function(task)
    with pytest.raises(dfarl.DfarlError, match="start state must be"):
        dfarl.as_task(task._replace(state=np.array([0, 20])))


@settings(max_examples=120)
@given(st.lists(obligations, min_size=1, max_size=3), st.integers(0, 1000))
def test_a_split_never_ending_task_counts_the_laps_of_its_product(parts, seed):
    text = " & ".join(f"({spell(part)})" for part in [*parts, ("F", ("G", ("!", "c")))][seed % 2 :])
    if (conjuncts := split_obligations(parse(text, FREE.propositions), FREE)) is None:
        return
    split, whole = conjoin_laps(conjuncts), dfarl.as_forever(text, FREE, ahead=2)
    split_state, whole_state = split.init_state(), whole.init_state()
    for symbol in np.random.default_rng(seed).choice([0, 1, 2, 4, 7, 7], 10):
        whole_state = whole.advance_state(whole_state, symbol)
        if automata.is_dead(whole.view._replace(state=whole_state.states[0])):
            return
        split_state = split.advance_state(split_state, symbol)
        assert split_state.lap_count == whole_state.lap_count
        assert not automata.is_accepting(split.view._replace(state=split_state.states[0]))


def test_a_large_never_ending_conjunction_splits():
    names = [f"p{index}" for index in range(14)]
    task = dfarl.as_forever({"all": [f"GF {name}" for name in names]}, names)
    assert isinstance(task, ForeverConjunction)
    laps = dfarl.count_laps(task, np.arange(30) % 15)
    assert laps.tolist() == [0] * 13 + [1] * 15 + [2] * 2


def test_show_reads_each_conjunct_over_its_own_propositions(cli, tmp_path):
    source = f"{FIFTEEN_UNTILS} & F !p3"
    code, output, _ = cli("show", source, "--out", tmp_path / "task.json")
    assert code == 0 and output.startswith("16 conjuncts") and "h14 & !p14 -> 1" in output
    assert cli("show", tmp_path / "task.json", "--out", tmp_path / "task.png")[1] == output
    world = dfarl.Alphabet.of_sets(THIRTY_NAMES, [[], ["h0"], ["p3"], THIRTY_NAMES[15:]])
    assert automata.equivalent(*(dfarl.as_dfa(x, world) for x in (tmp_path / "task.json", source)))
    assert "write this conjunction as .json" in cli("show", source, "--out", tmp_path / "a.dot")[2]
    patrol = " & ".join(f"GF {name}" for name in THIRTY_NAMES)
    assert cli("show", patrol, "--forever")[1].startswith("30 conjuncts")


def test_show_writes_a_conjunction_or_its_product(cli, tmp_path):
    assert len(json.loads(cli("show", TEN_GOALS, "--json")[1])["all"]) == 10
    cli("show", TEN_GOALS, "--out", tmp_path / "task.hoa")
    assert dfarl.as_task(tmp_path / "task.hoa").num_states == 1024


@pytest.mark.parametrize(
    ("labels", "reward"),
    [([THIRTY_NAMES[15:20], ["h0"], THIRTY_NAMES[20:]], 1), ([["p0", "h0"], ["h1", "p2"]], 0)],
)
def test_the_wrapper_follows_a_conjunction_over_thirty_propositions(labels, reward):
    remaining = iter(labels)
    env = TaskWrapper(
        gymnasium.make("MountainCar-v0"), FIFTEEN_UNTILS, THIRTY_NAMES, lambda *_: next(remaining)
    )
    observation, _ = env.reset(seed=0)
    assert observation["table"].shape[1] == 4 and observation["reads"][1].tolist() == [1, 16]
    steps = [env.step(0) for _ in labels]
    assert all(step[0] in env.observation_space for step in steps)
    assert [step[1:3] for step in steps] == [(0, False)] * (len(labels) - 1) + [(reward, True)]


def test_the_grid_environment_shows_each_conjunct_state():
    env = GridTaskEnv(TEN_GOALS)
    observation, _ = env.reset(seed=0)
    assert observation in env.observation_space and observation["state"].shape == (10,)


def test_the_sampler_draws_chains_of_the_given_sizes():
    sampler = dfarl.ConjunctionTasks(conjuncts=(2, 3), depth=(2, 4), hazardous=0)
    tasks = jax.jit(lambda: draw_tasks(jax.random.key(0), sampler, 12, 64))()
    chains = [automata.split_conjunction(task) for task in unstack_tasks(tasks)]
    assert {len(own) for own in chains} == {2, 3}
    depths = {(dfa.num_states, automata.distances(dfa)[0]) for own in chains for dfa in own}
    assert depths == {(3, 2), (4, 3), (5, 4)}
