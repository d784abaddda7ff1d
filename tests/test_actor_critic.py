"""The actor-critic, and continuous and mixed actions."""

import json

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import dfarl
from dfarl.config.build import build_learner
from dfarl.gym import GridTaskEnv, GymWorld
from dfarl.networks import RGCN, ActorCriticHead, PaintedHead
from dfarl.networks.protocol import Gaussian
from dfarl.worlds.actions import get_action_space, get_continuous_action_space
from experiments.worlds.point_mass import PointMass

KEY = jax.random.key(0)


class Dial:
    """One step, which is a `hit` if the integer is 2 and the vector is near 10 + 4 * target.

    No extreme or middle of the box is a hit, and the observation is far from unit scale.
    """

    alphabet, horizon = ("hit",), 1
    action_low, action_high, num_actions = (6.0,), (14.0,), 3

    def reset(self, key):
        return jnp.where(jax.random.bernoulli(key), 0.5, -0.5).astype("f4"), jnp.bool_(False)

    def step(self, key, state, action):
        vector, integer = action
        is_hit = (jnp.abs(vector[0] - 10 - 4 * state[0]) < 1) & (integer == 2)
        return (state[0], is_hit), jnp.bool_(True)

    def observe(self, state):
        return 5000 + 10 * state[0][None]

    def label(self, state):
        return jnp.where(state[1], 0, 1)


@given(st.floats(-2, 2), st.floats(-3, 0.5), st.floats(-3, 3))
def test_the_log_density_is_the_derivative_of_the_distribution_function(mean, log_std, noise):
    distribution = Gaussian(np.float32([mean]), np.float32([log_std]))
    vector, log_density = distribution.sample(np.float32([noise]))
    unbounded = mean + np.exp(log_std) * noise
    expected = scipy.stats.norm.pdf(unbounded, mean, np.exp(log_std)) * np.cosh(unbounded) ** 2
    np.testing.assert_allclose(vector, np.tanh(unbounded), atol=1e-5)
    np.testing.assert_allclose(log_density, np.log(expected), atol=1e-4)


def test_both_choice_spaces_decode_a_mixed_action_to_a_pair():
    vectors, integers = get_action_space(Dial()).decode(np.arange(9))
    assert set(zip(vectors[:, 0].tolist(), integers.tolist(), strict=True)) == {
        (vector, integer) for vector in (6, 10, 14) for integer in range(3)
    }
    space = get_continuous_action_space(Dial())
    vectors, integers = space.decode(np.float32([[-1, 0], [0.25, 2]]))
    assert (vectors.tolist(), integers.tolist(), integers.dtype) == ([[6], [11]], [0, 2], "int32")
    np.testing.assert_allclose(space.sample_choice(jnp.float32([0.75, 0.999])), [0.5, 2])


@pytest.fixture(scope="module")
def dial_policy():
    world = Dial()
    learner = dfarl.ActorCritic(
        world,
        dfarl.GivenTasks([dfarl.as_dfa("F hit", world)]),
        RGCN(width=8, rounds=1),
        ActorCriticHead(width=32, vector_size=1),
        envs=64,
        batch_tasks=1,
        batch_steps=64,
        buffer_size=4096,
    )
    hyper = dfarl.Hyper(learning_rate=5e-3, temperature=0.01, exploration_steps=2000)
    state, _ = jax.jit(learner.train)(jax.jit(learner.init)(KEY, hyper), 4000)
    return learner.policy(state)


def test_it_learns_an_interior_vector_and_an_integer(dial_policy):
    report = dfarl.evaluate(dial_policy, task="F hit", episodes=200)
    assert report["success"] > 0.95
    task = dfarl.as_dfa("F hit", Dial())
    values = dial_policy.q_values(jnp.float32([5005]), task)
    np.testing.assert_allclose(values, [0, 0, 1], atol=0.15)


def test_a_saved_policy_keeps_its_statistics_and_its_records_replay(dial_policy, tmp_path, cli):
    dfarl.save_policy(dial_policy, tmp_path / "policy")
    loaded, task = dfarl.load_policy(tmp_path / "policy"), dfarl.as_dfa("F hit", Dial())
    statistics = loaded.params["head"]["observation_encoder"]["normalizer_0"]
    np.testing.assert_allclose([statistics["mean"], statistics["variance"]], [[5000], [25]], atol=1)
    path = tmp_path / "records.jsonl"
    code, _, error = cli(
        "eval", tmp_path / "policy", "--task", "F hit", "--episodes", 4, "--record", path
    )
    assert code == 0, error
    for record in map(json.loads, path.read_text().splitlines()):
        key = jax.random.wrap_key_data(np.uint32(record["key"]))
        action_key = jax.random.split(jax.random.fold_in(key, 0))[1]
        ((recorded_vector, recorded_integer),) = record["actions"]
        observation = jnp.float32([5005 if recorded_vector > 10 else 4995])
        vector, integer = dial_policy.act(action_key, observation, task)
        assert type(recorded_integer) is int
        np.testing.assert_allclose([recorded_vector, recorded_integer], [*vector, integer], 1e-5)


def test_mixed_actions_pass_through_both_gymnasium_adapters():
    env = GridTaskEnv("F hit", Dial())
    assert env.action_space == gymnasium.spaces.Tuple(
        [gymnasium.spaces.Box(6, 14), gymnasium.spaces.Discrete(3)]
    )
    target = (env.reset(seed=0)[0]["view"] - 5000) / 10
    with pytest.raises(dfarl.DfarlError, match="the action 3 is not in"):
        env.step((10 + 4 * target, 3))
    assert env.step((10 + 4 * target, 2))[1] == 1

    class Recorder(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(-9, 9, (3,))
        action_space = gymnasium.spaces.Tuple(
            [gymnasium.spaces.Box(-2, 2, (2,)), gymnasium.spaces.Discrete(2, start=5)]
        )

        def reset(self, *, seed=None, options=None):
            return np.zeros(3, "f4"), {}

        def step(self, action):
            assert action in self.action_space
            return np.float32([*action[0], action[1]]), 0, False, False, {"propositions": []}

    world = GymWorld(Recorder, ["a"], horizon=3)
    parts = world, RGCN(width=4, rounds=1), ActorCriticHead(width=4, vector_size=2)
    policy = dfarl.Policy(dfarl.learning.init_params(KEY, *parts), 0.003, *parts)
    starts = jax.vmap(world.reset)(KEY[None])
    episode = dfarl.play(KEY, policy, starts, dfarl.as_dfa("F a", world), exploration=0.5)
    actions = policy.action_space.decode(episode.actions[0])
    np.testing.assert_array_equal(
        episode.world_states.observation[0, 1:], world.format_actions(actions)
    )
    assert world.decode((np.float32([1, 2]), 1))[1] == 6


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ("actor-critic", "actor-critic")),
        ({"head": "actor-critic"}, ("actor-critic", "actor-critic")),
        ({"learner": "actor-critic", "encoder": "named"}, ("actor-critic", "actor-critic")),
        ({"learner": "soft-dqn"}, ("soft-dqn", "painted")),
        ({"relabel": "inverse"}, ("soft-dqn", "painted")),
        ({"patience": 2}, ("soft-dqn", "painted")),
        ({"head.scale": "steps"}, ("soft-dqn", "painted")),
    ],
)
def test_a_box_of_actions_gets_the_actor_critic_unless_a_setting_needs_the_dqn(settings, expected):
    config = dfarl.preset(world=PointMass(), tasks=["F a"], **settings)
    assert (config.learner, config.head) == expected
    build_learner(config)


def test_parts_that_do_not_fit_are_refused(dial_policy):
    tasks = dial_policy.world, dfarl.ReachAvoid(1)
    with pytest.raises(dfarl.DfarlError, match="for discrete actions use the soft-dqn"):
        build_learner(dfarl.preset(learner="actor-critic"))
    with pytest.raises(dfarl.DfarlError, match="needs a head with an actor"):
        dfarl.ActorCritic(*tasks, head=PaintedHead())
    with pytest.raises(dfarl.DfarlError, match="needs the actor-critic learner"):
        dfarl.SoftDQN(*tasks, head=dial_policy.head)
    with pytest.raises(dfarl.DfarlError, match="patience must be 0"):
        dfarl.ActorCritic(*tasks, patience=2)
    with pytest.raises(dfarl.DfarlError, match="vector_size is 1, and the world's box has 6"):
        dfarl.learning.init_params(KEY, PointMass(), RGCN(), dial_policy.head)


@pytest.mark.integration
def test_a_run_with_history_and_two_seeds_extends_and_plays_a_never_ending_task(tmp_path):
    settings = {"world": PointMass(), "tasks": ["F (a & F b)"], "history": 2, "seeds": 2}
    settings |= {"width": 8, "eval_episodes": 4, "buffer_size": 2000, "schedule": "constant"}
    for name, step_counts in {"split": (300, 600), "whole": (600,)}.items():
        for steps in step_counts:
            dfarl.train(dfarl.preset(steps=steps, **settings), tmp_path / name, progress=False)
    split, whole = (dfarl.load_policy(tmp_path / name, 1) for name in ("split", "whole"))
    jax.tree.map(np.testing.assert_array_equal, split.params, whole.params)
    task, starts = (
        dfarl.as_forever("FG a | GF b", whole.world),
        jax.vmap(whole.world.reset)(KEY[None]),
    )
    actions = dfarl.play_forever(KEY, whole, starts, task).episodes.actions
    assert (np.abs(actions) <= 1).all() and len(np.unique(actions)) > 20
