"""Observation history: the policy sees in a loop what the learner sees in replay."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from test_learning import KEY, Blind

import dfarl
from dfarl import learning
from dfarl.config.build import build_learner
from dfarl.networks import Head
from dfarl.trees import index_tree
from experiments.worlds.point_mass import PointMass
from experiments.worlds.t_maze import TMaze


class Clock:
    """Its observation is the step count, and its label is always blank."""

    alphabet, num_actions, horizon = ("a",), 3, 8

    def reset(self, key):
        return jnp.int32(0)

    def step(self, key, state, action):
        return state + 1, jnp.bool_(False)

    def observe(self, state):
        return state

    def label(self, state):
        return jnp.int32(1)


class Echo(Head):
    """Its Q-values are the three observations of its history."""

    def __call__(self, observation, embedding, actions):
        return observation[:, ::4]


def make_echo_policy(hold):
    params = {"encoder": {"x": jnp.ones(1)}, "head": {}}
    return dfarl.Policy(params, 1e3, Clock(), Blind(), Echo(), hold=hold, history=3)


def build_reference_input(times, actions):
    """Return the frames at `times`: each is the time, and the action before it as one-hot."""
    rows = [[time, *(np.eye(3)[actions[time - 1]] if time else [0] * 3)] for time in times]
    return np.ravel(rows)


@pytest.mark.parametrize(
    ("hold", "expected_times"),
    [(1, [[0, 0, 0], [1, 0, 0], [2, 1, 0], [3, 2, 1]]), (2, [[0, 0, 0]] * 2 + [[2, 0, 0]] * 2)],
)
def test_the_policy_state_holds_the_frames_of_the_last_decisions(hold, expected_times):
    policy = make_echo_policy(hold)
    state, actions = policy.init_state(dfarl.as_dfa("F a", "a")), []
    for step, key in enumerate(jax.random.split(KEY, 4)):
        action, state = policy.select_action(key, state, jnp.int32(step))
        expected = build_reference_input(expected_times[step], actions)
        np.testing.assert_array_equal(state.frames.ravel(), expected)
        state, actions = policy.advance_state(state, 1), [*actions, int(action)]


def test_replay_gives_the_head_the_history_before_and_after_each_step():
    policy, task = make_echo_policy(1), dfarl.as_dfa("F a", "a")
    episodes = dfarl.play(KEY, policy, jnp.zeros(1, int), task)
    batch = learning.replay.sample(KEY, learning.Replay(episodes, 0), 1, 8, history=3)
    times, actions = np.asarray(batch.before[0]), episodes.actions[0].tolist()
    embeddings, windows = policy.embed(batch.tasks), np.maximum(times[:, None] - [0, 1, 2], 0)
    inputs = policy.make_head_inputs(embeddings, batch.dfa_states, batch.before, batch.past)
    expected = [build_reference_input(window, actions) for window in windows]
    np.testing.assert_array_equal(inputs.observations[0], expected)
    assert len(set(actions)) > 1
    # At a high temperature, the soft maximum is the mean of the next history.
    expected = np.maximum(times[:, None] + [1, 0, -1], 0).mean(1)
    np.testing.assert_allclose(learning.soft_targets(policy, batch, 1.0)[0], expected, atol=0.01)
    outputs = policy.compute_episode_outputs(policy.init_state(task), index_tree(episodes, 0))
    np.testing.assert_array_equal(outputs[times], windows)


@pytest.mark.integration
@pytest.mark.parametrize(
    "settings",
    [
        {"name": "paper"},
        {"name": "general"},
        {"name": "general", "world": "zone-env"},
        {"world": PointMass(), "relabel": "inverse"},
    ],
)
def test_each_head_and_relabeler_traces_with_a_history(settings):
    learner = build_learner(dfarl.preset(history=2, **settings))
    state, _ = jax.eval_shape(lambda: learner.train(learner.init(KEY)))
    plain = jax.eval_shape(build_learner(dfarl.preset(**settings)).init, KEY)
    assert state.optimizer[1].mu.size > plain.optimizer[1].mu.size


def test_what_cannot_use_a_history_is_refused(cli, tmp_path):
    with pytest.raises(dfarl.DfarlError, match="use init_state"):
        make_echo_policy(1).act(KEY, jnp.int32(0), dfarl.as_dfa("F a", "a"))
    for flags, cause in [
        ("--history 0", "from 1 to 64"),
        ("--history 2 --preset planner", "no history"),
    ]:
        code, _, error = cli("train", "--out", tmp_path / "run", *flags.split())
        assert code == 1 and cause in error


@pytest.mark.integration
def test_a_t_maze_is_learned_only_with_a_history(tmp_path):
    def train(history):
        config = dfarl.preset(world=TMaze(), tasks=["F goal"], steps=40_000, history=history)
        return dfarl.train(config, tmp_path / str(history), progress=False).folder

    assert dfarl.evaluate(train(1))["success"] < 0.6
    dfarl.save_policy(dfarl.load_policy(train(8)), tmp_path / "saved")
    assert dfarl.evaluate(tmp_path / "saved", task="F goal")["success"] > 0.98
