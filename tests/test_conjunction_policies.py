"""Acting on conjunctions, and learning from them."""

import json
import re

import jax
import numpy as np
import pytest
from references import shortest_path, walk_record

import dfarl
from dfarl import automata
from dfarl.learning import init_params, replay, succeeded, with_task
from dfarl.learning.losses import prepare_batch
from dfarl.networks import RGCN, LookaheadHead, PaintedHead, PoolingCombiner, SymmetricEncoder
from dfarl.tasks.sampling import unstack_tasks
from dfarl.trees import index_tree

KEY, WORLD = jax.random.key(0), dfarl.GridWorld()
CHAINS = ["abca", "dbe", "fgah", "ibj", "kcl", "hed"]


def spell_chains(chains):
    return " & ".join("".join(f"F ({x} & " for x in c) + "true" + ")" * len(c) for c in chains)


def contains_each(letters, chains):
    return all(re.search(".*".join(chain), "".join(letters)) for chain in chains)


def embed_conjunction(parts, params, task):
    policy = dfarl.Policy(params, 0.01, WORLD, *parts[:2], combiner=parts[2])
    batch = index_tree((policy.embed(task), task.state[None]), None)
    return index_tree(policy.pair_observations(None, *batch).embeddings, (0, 0))


def test_the_planner_finds_the_shortest_path_when_the_product_fits_its_beam():
    formulas = ["!e U (a & F b)", "F (c & F a)", "G !f", "F (d & X .)"]
    task = automata.conjoin([dfarl.as_dfa(formula) for formula in formulas])
    starts = jax.device_get(jax.vmap(WORLD.reset)(jax.random.split(KEY, 6)))
    episodes = dfarl.play(KEY, dfarl.load_policy().in_world(horizon=40), starts, task)
    product = jax.device_get(dfarl.as_dfa(task))
    assert succeeded(episodes).all()
    assert episodes.length.tolist() == [
        shortest_path(*x, product) for x in zip(*starts, strict=True)
    ]
    assert (with_task(episodes, product).length == with_task(episodes, task).length).all()
    assert dfarl.optimal_steps(index_tree(starts, 0), task) == episodes.length[0]


@pytest.mark.integration
def test_the_planner_searches_again_when_it_slips():
    policy = dfarl.load_policy().replace(world=dfarl.GridWorld(slip=0.3, horizon=100))
    starts = jax.vmap(WORLD.reset)(jax.random.split(KEY, 4))
    assert succeeded(dfarl.play(KEY, policy, starts, dfarl.as_task(spell_chains(CHAINS)))).all()


@pytest.mark.integration
@pytest.mark.parametrize("run", ["planner", "model-free"])
def test_records_of_conjunctions_replay_and_are_cases(run, cli, tmp_path):
    task, first, second = f"{spell_chains(CHAINS[:5])} & G !h", tmp_path / "a", tmp_path / "b"
    task = task.replace("F (h & true)", "true")
    options = "--horizon", 75, "--json", "--record"
    report = json.loads(cli("eval", run, "--task", task, "--episodes", 3, *options, first)[1])
    assert report["success"] == 1 and report["steps_ratio"] < 1.3
    for record in map(json.loads, first.read_text().splitlines()):
        letters = [letter for held in walk_record(record) for letter in held]
        assert contains_each(letters, [chain.rstrip("h") for chain in CHAINS[:5]])
        assert "h" not in letters and len(record["task"]["all"]) > 1
    assert cli("eval", run, "--cases", first, *options, second)[0] == 0
    assert second.read_text() == first.read_text()


@pytest.mark.integration
def test_solve_draws_a_conjunction_and_a_never_ending_one(cli, tmp_path):
    code, output, _ = cli("solve", spell_chains(CHAINS), "--json", "--out", tmp_path / "a.gif")
    assert code == 0 and contains_each(json.loads(output)["letters"], CHAINS)
    responses = " & ".join(
        f"G ({x} -> F {y})" for x, y in zip("abcdefghij", "bcdefghijk", strict=True)
    )
    arguments = "--forever", "--json", "--out", tmp_path / "a.png"
    report = json.loads(cli("solve", f"{responses} & GF a & G !l", *arguments)[1])
    assert report["laps"] > 2 and not report["violations"] and "l" not in report["letters"]


def test_a_policy_without_a_combiner_unfolds_the_product():
    policy = dfarl.load_policy("flatworld")
    conjuncts = ["F (red & F green)", "F yellow", "!green U blue", "G !orange"]
    task = automata.conjoin([dfarl.as_dfa(formula, policy.world) for formula in conjuncts])
    observation = policy.world.observe(policy.world.reset(KEY))
    product = automata.then(dfarl.as_dfa(task, policy.world), dfarl.as_dfa("true", policy.world))
    expected = policy.q_values(observation, product)
    np.testing.assert_allclose(policy.q_values(observation, task), expected, rtol=1e-4)


@pytest.mark.parametrize(
    "parts",
    [
        (RGCN(rounds=2), PaintedHead(), PoolingCombiner()),
        (SymmetricEncoder(rounds=1), LookaheadHead(), PoolingCombiner(word_length=3)),
    ],
)
def test_the_combiner_ignores_the_order_and_the_padding_of_conjuncts(parts):
    params = jax.jit(lambda: init_params(KEY, WORLD, *parts[:2], combiner=parts[2]))()
    conjuncts = [dfarl.as_dfa(text) for text in ("F (a & F b)", "!c U a", "G !d", "G !e")]
    lists = conjuncts[:3], conjuncts[2::-1], [*conjuncts[:2], conjuncts[3]]
    tasks = automata.stack_conjunctions(list(map(automata.conjoin, lists)), conjunct_count=5)
    embed = jax.jit(embed_conjunction, static_argnums=0)
    forward, backward, other = (embed(parts, params, task) for task in unstack_tasks(tasks))
    unpadded = embed(parts, params, automata.conjoin(conjuncts[:3]))
    for same in (backward, unpadded):
        jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-5), forward, same)
    assert max(jax.tree.leaves(jax.tree.map(lambda x, y: abs(x - y).max(), forward, other))) > 0.1
    if forward.word_gains is not None:  # the distances are 2, 1 and 0
        gains = forward.word_gains[2]
        assert gains[0, 1, 5] == pytest.approx(5**0.5) and gains[2, 0, 1] < -100
        assert gains[1, 0, 2] == pytest.approx(5**0.5 - 1) and gains[5, 5, 5] == 0


def test_counterfactual_pairs_keep_each_conjunct_in_its_own_automaton():
    sampler = dfarl.ConjunctionTasks(conjuncts=3, depth=2, hazardous=1)
    learner = dfarl.SoftDQN(WORLD, sampler, RGCN(rounds=1), envs=4, buffer_size=80)

    @jax.jit
    def sample_batch():
        state = learner.init(KEY)
        episodes, policy = learner.play(KEY, state, 4, 1.0), learner.policy(state)
        buffer = replay.add(replay.init(index_tree(episodes, 0), 4), episodes)
        batches = learner.relabeler.batches(KEY, policy, sampler, (buffer,), (1, 8, 32))
        return prepare_batch(policy, index_tree(batches, 0))

    prepared = jax.device_get(sample_batch())
    states, accepted_counts = prepared.batch.dfa_states, set()
    assert ((states // 2 == np.arange(3)) | (states == 6)).all()
    for index, task in enumerate(unstack_tasks(prepared.batch.tasks)):
        after = task.table[states[index], prepared.batch.symbols[index, :, None]]
        assert (after == prepared.next_states[index]).all()
        is_rewarded = prepared.transitions.next_distances[index] == 0
        assert (is_rewarded == task.accepting[after].all(1)).all()
        accepted_counts |= set(task.accepting[states[index]].sum(1).tolist())
    assert accepted_counts == {0, 1, 2}


def test_parts_that_need_a_dfa_get_the_product_or_refuse():
    task = " & ".join(f"F {letter}" for letter in "abcdefghi")
    assert dfarl.preset(tasks=[task]).combiner == "pooling"
    assert dfarl.preset(tasks=["F a & F b"]).combiner == "none"
    assert "all" not in dfarl.preset(tasks=[task], relabel="inverse")["tasks.dfas"][0]
    with pytest.raises(dfarl.DfarlError, match="the sampler returns conjunctions"):
        dfarl.SoftDQN(WORLD, dfarl.ConjunctionTasks(), relabeler=dfarl.Inverse())


@pytest.mark.integration
def test_training_on_a_conjunction_learns_and_is_stored(cli, tmp_path):
    run, formula = tmp_path / "run", spell_chains(["ab", "cd", "ef", "gh", "ij", "kl"])
    assert cli("train", "--task", formula, "F k", "--steps", 32_000, "--out", run)[0] == 0
    assert dfarl.load_run(run).metrics[-1]["success"] > 0.8
    dfarl.save_policy(policy := dfarl.load_policy(run), tmp_path / "saved")
    assert dfarl.load_policy(tmp_path / "saved").combiner == policy.combiner == PoolingCombiner()
    assert dfarl.evaluate(run, episodes=16)["success"] > 0.7

    tasks = automata.stack_conjunctions([dfarl.as_task(formula), dfarl.as_dfa("F k")])
    starts = jax.vmap(WORLD.reset)(jax.random.split(KEY, 4))
    demonstrations = dfarl.play(KEY, policy, starts, index_tree(tasks, 0))
    assert dfarl.log_likelihood(policy, demonstrations, tasks).argmax() == 0
