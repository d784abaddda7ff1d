"""Planning over flips, the skills' targets, and the head that acts on both."""

import functools
import heapq
import math

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dfarl
from dfarl.automata.alphabet import Alphabet, as_alphabet
from dfarl.config.build import build_learner
from dfarl.learning import init_params
from dfarl.learning.skills import compute_skill_targets
from dfarl.networks import SkillHead, SkillPlanner
from dfarl.networks.skill_planning import (
    DEADLINE_COST,
    MAX_COST,
    WAIT_COST,
    build_flip_graph,
    plan_skills,
)
from dfarl.worlds.actions import get_action_space

KEY = jax.random.key(0)
ALPHABET = Alphabet.of_sets(["a", "b", "c"], [[], ["a"], ["b"], ["c"], ["a", "c"], ["b", "c"]])
plan = jax.jit(functools.partial(plan_skills, build_flip_graph(ALPHABET)))


def describe_plan(task, label):
    """Return each permitted skill, as its flips, with the cost after it if each flip costs 1."""
    dfa = dfarl.as_dfa(task, ALPHABET)
    costs = np.asarray(plan(np.ones((6, 3), np.float32), dfa))
    names = [first + second for first in "abc" for second in ("a", "b", "c", "")] + [""]
    row = costs[dfa.state, ALPHABET.names.index(label)]
    return {name: round(cost) for name, cost in zip(names, row, strict=True) if cost < MAX_COST}


@pytest.mark.parametrize(
    ("task", "label", "expected"),
    [
        ("F (a & c)", ".", {"ac": 0, "ca": 0}),
        ("!a U (a & c)", ".", {"ca": 0}),
        ("F (b & c)", "a", {"ab": 1, "ac": 1, "ca": 1}),
        ("F b", "c", {"b": 0}),
        ("F (c & X (c & X c))", ".", {"c": 0}),
        ("X X c", "c", {"": 0}),
        ("F (a & b)", "a", {}),
    ],
)
def test_a_plan_permits_only_safe_flips_towards_acceptance(task, label, expected):
    assert describe_plan(task, label) == expected


def search_cost(table, flip_costs, start):
    """Dijkstra's search from a pair (state, symbol) to the last state."""
    queue, visited = [(0.0, *start)], set()
    while queue:
        cost, state, symbol = heapq.heappop(queue)
        if state == len(table) - 1:
            return cost
        if (state, symbol) in visited:
            continue
        visited.add((state, symbol))
        heapq.heappush(queue, (cost + WAIT_COST, table[state, symbol], symbol))
        cost += DEADLINE_COST * (table[state, symbol] != state)
        for other, held in enumerate(ALPHABET.symbols):
            if len(changed := set(held) ^ set(ALPHABET.symbols[symbol])) == 1:
                flip_cost = flip_costs[symbol, "abc".index(*changed)]
                heapq.heappush(queue, (cost + flip_cost, table[state, other], other))
    return math.inf


@given(st.integers(0, 10**6))
def test_the_cost_after_a_skill_is_that_of_a_shortest_path(seed):
    random = np.random.default_rng(seed)
    states, flip_costs = np.arange(5, dtype=np.int32), random.uniform(0.2, 2, (6, 3)).astype("f4")
    is_exit = (random.random((5, 6)) < 0.3) & (states[:, None] < 4)
    table = np.where(is_exit, random.integers(5, size=(5, 6), dtype=np.int32), states[:, None])
    costs = np.asarray(plan(flip_costs, dfarl.DFA(table, states == 4, states[0])))
    for state, symbol in np.ndindex(5, 6):
        is_solvable = search_cost(table, flip_costs, (state, symbol)) < math.inf
        assert (costs[state, symbol] < MAX_COST).any() == is_solvable
    for state, symbol, skill in np.argwhere(costs < MAX_COST):
        cost = costs[state, symbol, skill]
        for move in (move for move in divmod(skill, 4) if move < 3 and skill < 12):
            symbol = ALPHABET.columns[frozenset(ALPHABET.symbols[symbol]) ^ {"abc"[move]}]
            state = table[state, symbol]
        assert cost == pytest.approx(search_cost(table, flip_costs, (state, symbol)), abs=1e-4)


def test_a_skill_continues_after_its_own_flip_and_fails_after_any_other():
    # The skills of two propositions: aa, ab, a, ba, bb, b, and keeping the label.
    next_values = np.float32([[0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8]] * 3)
    is_flipped, is_unchanged = np.array([[0, 0], [0, 1], [0, 0]], bool), np.array([1, 0, 0], bool)
    targets = compute_skill_targets(next_values, is_flipped, is_unchanged, np.full(3, 0.5))
    expected = [[0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.9], [0, 0, 0, 0.15, 0.3, 0.4, 0], [0] * 7]
    np.testing.assert_allclose(targets, expected, atol=1e-6)


def test_the_head_uses_the_last_label_once_one_has_been_read():
    world = dfarl.Warehouse()
    alphabet = as_alphabet(world)
    parts = world, SkillPlanner(alphabet), SkillHead(alphabet, get_action_space(world), width=8)
    policy = dfarl.Policy(jax.jit(lambda: init_params(KEY, *parts))(), 1.0, *parts)
    task = dfarl.as_dfa("F (vase & crate & door)", world)
    observation = jax.jit(lambda: world.observe(world.reset(KEY)))()
    state = policy.select_action(KEY, policy.init_state(task), observation)[1]

    @jax.jit
    def compute_outputs(symbol):
        advanced, inputs = policy._read_observation(
            policy.advance_state(state, symbol), observation
        )
        return advanced.reader.compute_outputs(inputs)[0]

    far, near = (compute_outputs(alphabet.names.index(name)) for name in ("region_a", "vase"))
    assert far.shape == (45,)
    assert near.max() - far.max() > 1.5  # two more flips of 1.1


def test_parts_that_do_not_fit_the_skill_learner_are_refused():
    with pytest.raises(dfarl.DfarlError, match="at most 8 propositions, and the world has 12"):
        dfarl.SkillLearner(dfarl.GridWorld(), dfarl.ReachAvoid(1))
    with pytest.raises(dfarl.DfarlError, match="needs the skills encoder and the skills head"):
        dfarl.SkillLearner(dfarl.Warehouse(), dfarl.ReachAvoid(1), encoder=dfarl.networks.RGCN())
    with pytest.raises(dfarl.DfarlError, match="learner, encoder and head go together"):
        build_learner(dfarl.preset(head="skills"))


@pytest.mark.integration
def test_a_short_run_learns_to_pick_up_an_item(tmp_path):
    settings = {"steps": 200_000, "exploration_steps": 50_000, "eval_episodes": 4, "width": 64}
    dfarl.train(dfarl.preset("general", world="warehouse", **settings), tmp_path, progress=False)
    report = dfarl.evaluate(tmp_path, task="F (vase | crate)", episodes=64, horizon=300)
    assert report["success"] > 0.35  # 0.14 without training
