import dataclasses
import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from references import STEP

import dfarl
from dfarl.automata import distances, stack
from dfarl.learning import (
    Batch,
    init_params,
    satisfies,
    soft_maximum,
    soft_targets,
    succeeded,
    td_loss,
)
from dfarl.networks import RGCN, ConcatHead, Embedding, NamedEncoder, OutcomeHead, PaintedHead
from dfarl.networks.outcomes import HAZARD_PENALTY
from dfarl.networks.scales import EXTRA_STAGE_COST
from dfarl.policies.episodes import Repeats
from dfarl.trees import index_tree

KEY = jax.random.key(0)


class Corridor:
    """Action 1 moves right, from cell 0 to the letter at cell 2. Action 0 stays."""

    alphabet, num_actions, horizon = ("a",), 2, 3

    def reset(self, key):
        return jnp.int32(0)

    def step(self, key, state, action):
        return jnp.minimum(state + action, 2), jnp.bool_(False)

    def observe(self, state):
        return jax.nn.one_hot(state, 3)

    def label(self, state):
        return jnp.where(state == 2, 0, 1)


class Blind(nn.Module):
    @nn.compact
    def __call__(self, dfa, max_exits):
        return Embedding(self.param("x", nn.initializers.ones, 1) + 0 * dfa.table[..., :1])


class Table(ConcatHead):
    @nn.compact
    def __call__(self, observation, embedding, actions):
        return observation @ self.param("q", nn.initializers.zeros, (3, actions))


def make_table_policy(q_values, temperature):
    params = {"encoder": {"x": jnp.ones(1)}, "head": {"q": jnp.array(q_values)}}
    return dfarl.Policy(params, temperature, Corridor(), Blind(), Table())


def test_soft_maximum_by_hand():
    assert soft_maximum(jnp.log(jnp.array([1.0, 3.0])), 1.0) == pytest.approx(math.log(2))
    assert soft_maximum(jnp.array([0.2, 0.9]), 1e-4) == pytest.approx(0.9, abs=1e-3)


def test_only_acceptance_rejection_and_termination_stop_the_bootstrap():
    tasks = stack([dfarl.as_dfa("F a", "a"), dfarl.as_dfa(". & X a", "a")])
    after, zeros = jnp.array([[1, 1, 2, 2]] * 2), jnp.zeros((2, 4), int)
    ended = jnp.array([[False, True] * 2] * 2)
    batch = Batch(tasks, zeros, zeros, zeros, after, jnp.where(after == 2, 0, 1), ended)
    targets = jax.jit(soft_targets)(make_table_policy([[0.5, 0.5]] * 3, 0.1), batch, 0.9)
    np.testing.assert_allclose(targets, [[0.45, 0, 1, 1], [0.45, 0, 0, 0]], atol=1e-6)


@pytest.mark.parametrize("relabeler", [dfarl.NoRelabeling(), dfarl.Counterfactual()])
def test_training_converges_to_the_soft_values_through_truncations(relabeler):
    # With discount 1/2 and temperature 1/2, V = log(mean(exp(2 Q))) / 2 and Q = V' / 2. Writing
    # x = exp(V), cell 1 has 2 x^2 = x + e^2 and cell 0 has 2 x^2 = x + x_1.
    x1 = (1 + math.sqrt(1 + 8 * math.e**2)) / 4
    x0 = (1 + math.sqrt(1 + 8 * x1)) / 4
    expected = [[math.log(x0) / 2, math.log(x1) / 2], [math.log(x1) / 2, 1]]
    agent = dfarl.SoftDQN(Corridor(), dfarl.ReachAvoid(1), Blind(), Table(), relabeler)
    hyper = dfarl.Hyper(0.01, decay_steps=20_000, discount=0.5, temperature=0.5, target_rate=0.8)
    state, _ = jax.jit(lambda: agent.train(agent.init(KEY, hyper), 20_000))()
    np.testing.assert_allclose(state.params["head"]["q"][:2], expected, atol=2e-3)


def test_the_policy_is_a_softmax_mixed_with_exploration():
    policy = make_table_policy([[0.0, math.log(3) / 10]] * 3, 0.1)
    starts, task = jnp.zeros(8000, int), stack([dfarl.as_dfa("F a", "a")])
    for exploration, expected in [(0.0, 0.75), (0.6, 0.6), (1.0, 0.5)]:
        episodes = jax.jit(dfarl.play)(KEY, policy, starts, task, exploration)
        assert episodes.actions[:, 0].mean() == pytest.approx(expected, abs=0.02)


def test_log_likelihood_by_hand():
    policy = make_table_policy([[0.0, math.log(3) / 10]] * 3, 1.0)
    candidates = stack([dfarl.as_dfa(task, "a") for task in ("F a", "X true", "a")])
    task, actions = dfarl.as_dfa("F a", "a"), jnp.array([[0, 1, 1], [1, 1, 0]])
    show = functools.partial(dfarl.replay_actions, KEY, Corridor(), jnp.int32(0), task)
    scores = dfarl.log_likelihood(
        policy, jax.vmap(show)(actions, jnp.array([3, 2])), candidates, 0.1
    )
    # The second candidate is won after two steps and the third lost after one; then it is 1/2.
    expected = [0.25 * 0.75**4, 0.25 * 0.75**3 * 0.5, 0.25 * 0.75 * 0.5**3]
    np.testing.assert_allclose(np.exp(scores), expected, rtol=1e-5)


def test_a_demonstration_is_not_cut_by_its_own_task():
    shown = dfarl.replay_actions(KEY, Corridor(), jnp.int32(0), dfarl.as_dfa("a", "a"), [0, 1, 1])
    assert shown.length == 3 and not succeeded(shown) and satisfies(shown, dfarl.as_dfa("F a", "a"))


def test_a_batch_of_episodes_is_read_episode_by_episode():
    tasks = stack([dfarl.as_dfa(task, "a") for task in ("F a", "a", "X X a")])
    episodes = dfarl.play(KEY, make_table_policy([[0.0, 1.0]] * 3, 1e-3), jnp.zeros(3, int), tasks)
    assert succeeded(episodes).tolist() == [True, False, True]
    assert satisfies(episodes, dfarl.as_dfa("X a", "a")).tolist() == [True, False, True]


def test_advantage_learning_lowers_only_the_trailing_action():
    policy, zeros = make_table_policy([[0.25, 0.75]] * 3, 1.0), jnp.zeros((1, 2), int)
    batch = Batch(
        stack([dfarl.as_dfa("F a", "a")]), zeros, zeros, jnp.array([[0, 1]]), zeros, zeros, zeros
    )
    assert td_loss(policy, batch, jnp.array([[0.5, 0.75]]), gap=0.5) == 0


class Steps(PaintedHead):
    scale: str = "steps"

    __call__ = Table.__call__


def test_the_step_scale_fits_logarithms_and_bounds_the_target_of_a_rejection():
    class Counting(Blind):
        def __call__(self, dfa, max_exits):
            return super().__call__(dfa, max_exits)._replace(distance=distances(dfa) * 1.0)

    policy = make_table_policy([[-1.0, -2.0]] * 3, 1e-6).replace(encoder=Counting(), head=Steps())
    # A blank step leaves the first task as it was, and loses the others at 1 and 3 stages to go.
    tasks = stack([dfarl.as_dfa(task, "a") for task in ("F a", "a", "a & X (a & X a)")])
    zeros = jnp.zeros((3, 1), int)
    batch = Batch(tasks, zeros, zeros, zeros, zeros, zeros + 1, zeros > 0)
    targets = soft_targets(policy, batch, math.exp(-0.5))
    floors = -5, -5 - 2 * EXTRA_STAGE_COST
    np.testing.assert_allclose(np.log(targets[:, 0]), [-1.5, *floors], rtol=1e-5)
    # Errors of a half above and below cost the same, as they would not between the values.
    losses = [td_loss(policy, batch, jnp.exp(zeros - target)) for target in (0.5, 1.5)]
    np.testing.assert_allclose(losses, 0.5**2 / 2, rtol=1e-5)


def test_training_episodes_are_cut_short_and_others_are_not():
    world, task = type("Long", (Corridor,), {"horizon": 9})(), dfarl.as_dfa("X X X X X X a", "a")
    explorer, tasks = dfarl.Explorer(longest=4), dfarl.GivenTasks([task])
    agent = dfarl.SoftDQN(world, tasks, Blind(), Table(), envs=4, explorer=explorer)
    state = jax.jit(lambda: agent.train(agent.init(KEY), 40)[0])()
    played = jax.jit(agent.play, static_argnums=2)(KEY, state, 2)
    assert set(state.buffers[0].episodes.length.tolist()) == {0, 4}
    assert played.length.tolist() == [7, 7]


def test_a_repeated_action_has_the_target_of_its_single_steps():
    # The action takes three blank steps and then one to `a`.
    formulas = ["X true", ". U a", "X X X X a", "X a", "X X X a"]
    tasks, zeros = stack([dfarl.as_dfa(task, "a") for task in formulas]), jnp.zeros((5, 1), int)
    batch = Batch(
        tasks, zeros, zeros, zeros, zeros, zeros, zeros > 0, Repeats(zeros + 1, zeros + 3)
    )
    targets = soft_targets(make_table_policy([[0.5, 0.5]] * 3, 0.1), batch, 0.9)
    np.testing.assert_allclose(targets[:, 0], [0.9, 0.9**3, 0.5 * 0.9**4, 0, 0.9**3], atol=1e-6)


def test_repeated_actions_store_the_states_and_steps_of_single_ones():
    world, task = dfarl.GridWorld(4, 2, 2, 12), dfarl.as_dfa("F (a & X X b)", "ab")
    agent = dfarl.SoftDQN(
        world,
        dfarl.GivenTasks([task]),
        RGCN(4, 1),
        PaintedHead(width=4),
        envs=8,
        explorer=dfarl.Explorer(0, 0.5, 3),
    )
    state = jax.device_get(jax.jit(lambda: agent.train(agent.init(KEY), 200)[0])())
    stored, total, longest = state.buffers[0].episodes, 0, 0
    for slot in np.flatnonzero(stored.length):
        (cells, positions), now = index_tree(stored.world_states, slot), 0
        for step in range(stored.length[slot]):
            here, count = positions[step], 1 + stored.repeats.extra[slot, step]
            for _ in range(count):
                here = (here + list(STEP.values())[stored.actions[slot, step]]) % 4
                now = task.table[now, cells[0][*here]]
            assert (now, *here) == (stored.dfa_states[slot, step + 1], *positions[step + 1])
            total, longest = total + count, max(longest, count)
    assert state.steps == 200 and 200 - 3 < total <= 200 and longest == 3


def test_how_training_is_cut_into_calls_changes_nothing():
    world, tasks = dfarl.GridWorld(4, 4, 1, 12), dfarl.ReachAvoid(4)
    agent = dfarl.SoftDQN(
        world, tasks, RGCN(4, 1), PaintedHead(width=8), dfarl.Hindsight(), batch_steps=4
    )
    train, first = jax.jit(agent.train), jax.jit(agent.init)(KEY)
    cut = train(first, 100)[0]
    lengths = cut.buffers[0].episodes.length
    assert lengths.sum() == cut.steps == 100 and lengths.max() == 12
    for steps in (1, 0, 27, 700, 172):
        cut = train(cut, steps)[0]
    np.testing.assert_equal(*jax.device_get([cut, train(first, 1000)[0]]))
    assert cut.rounds == 1000 // agent.steps_per_round


def test_a_mutated_world_is_compiled_again():
    @dataclasses.dataclass
    class Signposted(Corridor):
        sign: np.ndarray
        horizon: int = 9

    stuck, starts, task = (
        make_table_policy([[1.0, 0.0]] * 3, 1e-3),
        jnp.zeros(1, int),
        dfarl.as_dfa("F a", "a"),
    )
    first, second = Signposted(np.zeros(2)), Signposted(np.zeros(2))
    assert dfarl.play(KEY, stuck.replace(world=first), starts, task).length == 9
    first.horizon = 5
    assert dfarl.play(KEY, stuck.replace(world=first), starts, task).length == 5
    assert dfarl.play(KEY, stuck.replace(world=second), starts, task).length == 9


def test_a_label_out_of_range_stops_play_and_training():
    class Late(Corridor):
        """Goes wrong only after more steps than `check_world` takes."""

        horizon = 300

        def step(self, key, state, action):
            return state + 1, jnp.bool_(False)

        def label(self, state):
            return jnp.where(state == 280, 7, 1)

    policy, task = (
        make_table_policy([[0.0, 0.0]] * 3, 1.0).replace(world=Late()),
        dfarl.as_dfa("F a", "a"),
    )
    with pytest.raises(dfarl.DfarlError, match="label returned 7"):
        dfarl.play(KEY, policy, jnp.zeros(1, int), task)
    agent = dfarl.SoftDQN(Late(), dfarl.ReachAvoid(1), Blind(), Table(), envs=1)
    state, metrics = jax.jit(lambda: agent.train(agent.init(KEY), 1000))()
    with pytest.raises(dfarl.DfarlError, match="label returned 7"):
        agent.policy(state)
    assert np.isnan(metrics["loss"])


def test_seeds_are_reproducible_distinct_and_independent_under_vmap():
    world, tasks = dfarl.GridWorld(4, 4, 1, 8), dfarl.ReachAvoid(2, 1)
    agent = dfarl.SoftDQN(
        world, tasks, RGCN(8, 2), PaintedHead(width=16), dfarl.Hindsight(), envs=4
    )
    run = jax.jit(jax.vmap(lambda seed: agent.train(agent.init(jax.random.key(seed)), 777)[0]))
    one, other = jax.device_get([run(jnp.array([0, 1])), run(jnp.array([0, 2]))])
    assert one.steps.tolist() == one.buffers[0].episodes.length.sum(1).tolist() == [777, 777]
    for left, right in zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True):
        np.testing.assert_array_equal(left[0], right[0])
    assert not np.allclose(*one.params["head"]["output"]["kernel"])
    assert not np.array_equal(*one.buffers[0].episodes.actions)


class Ford(Corridor):
    """One step, to `b` by action 0 and to `c` by action 1. Action 2 ends the world."""

    alphabet, num_actions = "abc", 3

    def step(self, key, state, action):
        return action + 1, action == 2

    def observe(self, state):
        return state[None] * 1.0

    def label(self, state):
        return jnp.array([3, 1, 2, 3])[state]


def test_the_outcome_head_learns_each_outcome_apart_and_weighs_them_by_the_label():
    parts = Ford(), NamedEncoder(8, 1), OutcomeHead(width=16)
    # `b` loses the first task and sets the second back, and `c` leaves both as they were.
    tasks = stack([dfarl.as_dfa(task, "abc") for task in ("!b U a", "F (c & (!b U a))")])
    states = jnp.array([[tasks.state[0]] * 3, [tasks.table[1, tasks.state[1], 2]] * 3])
    actions = jnp.array([[0, 1, 2]] * 2)
    batch = Batch(tasks, states, 0 * actions, actions, actions + 1, actions + 1, actions == 2)
    targets = jnp.exp(jnp.array([[-5.0, -0.5, -5.0], [-2.0, -1.0, -5.0]]))

    @jax.jit
    def fitted():
        policy, adam = dfarl.Policy(init_params(KEY, *parts), 0.01, *parts), optax.adam(3e-3)

        def step(_, carry):
            slope = jax.grad(lambda p: td_loss(policy.replace(params=p), batch, targets))(carry[0])
            change, moments = adam.update(slope, carry[1])
            return optax.apply_updates(carry[0], change), moments

        params = jax.lax.fori_loop(0, 2000, step, (policy.params, adam.init(policy.params)))[0]
        policy = policy.replace(params=params)
        inputs = policy.make_head_inputs(policy.embed(tasks), states, batch.before)
        return policy.head.compute_outputs(params["head"], inputs)[:, 0]

    lost = -5 - HAZARD_PENALTY
    expected = [[lost, -0.5, lost], [-2 - HAZARD_PENALTY, -1, lost]]
    np.testing.assert_allclose(fitted(), expected, atol=0.05)
