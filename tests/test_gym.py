"""Gymnasium and gymnax environments as worlds, and tasks for Gymnasium's learners."""

import dataclasses
import json
import pickle

import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from references import accepted_at

import dfarl
from dfarl import networks
from dfarl.gym import GridTaskEnv, GymWorld, TaskWrapper
from dfarl.learning import init_params
from dfarl.storage import archive
from dfarl.worlds.actions import get_action_space

KEY = jax.random.key(0)


class Drift(gymnasium.Env):
    """A walk on 0 to 4, which terminates at 0. Its actions are 1 to 3, and 2 stays."""

    observation_space = spaces.Dict(
        cell=spaces.Discrete(5), more=spaces.Tuple([spaces.Box(-8, 8, (1,))])
    )
    action_space = spaces.Discrete(3, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 2
        return self.seen(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.cell = int(min(self.cell + (action - 2) * (self.np_random.random() < 0.9), 4))
        return self.seen(), 0.0, self.cell == 0, False, {"propositions": ["top"] * (self.cell == 4)}

    def seen(self):
        return {"cell": int(self.cell), "more": (np.float32([self.cell]),)}


def drift():
    return gymnasium.wrappers.TimeLimit(Drift(), 5)


def make_untrained_policy(world):
    parts = world, networks.RGCN(4, 1), networks.PaintedHead(width=4)
    return dfarl.Policy(jax.jit(lambda: init_params(KEY, *parts))(), 1.0, *parts)


def test_a_gymnasium_run_repeats_resumes_replays_and_survives_an_exception(tmp_path):
    broken = []

    def label(observation, info):
        if broken:
            raise ZeroDivisionError("mine")
        return info["propositions"]

    def train(steps, name):
        small = {"encoder.rounds": 1, "encoder_width": 4, "width": 8, "envs": 4, "eval_episodes": 8}
        config = dfarl.preset(
            world=world, tasks=["F top"], schedule="constant", steps=steps, **small
        )
        dfarl.train(config, tmp_path / name, progress=False)
        return archive.read(tmp_path / name / "weights.npz")

    world = GymWorld(drift, ["top"], label)
    unbroken, half = train(1500, "unbroken"), train(700, "broken")
    broken.append(True)
    with pytest.raises(ZeroDivisionError, match="mine"):
        train(1500, "broken")
    np.testing.assert_equal(archive.read(tmp_path / "broken" / "weights.npz"), half)
    broken.clear()
    np.testing.assert_equal(train(1500, "broken"), unbroken)

    report = dfarl.evaluate(tmp_path / "broken", episodes=20, record=tmp_path / "record")
    assert report["horizon"] == 5 and report["success"] > 0.9
    for record in map(json.loads, (tmp_path / "record").read_text().splitlines()):
        env = drift()
        env.reset(seed=record["start"]["seed"])
        labels = [set(env.step(action)[4]["propositions"]) for action in record["actions"]]
        assert bool(accepted_at(record["task"], labels)) == record["success"]


def test_only_termination_ends_the_world():
    world = GymWorld(drift, ["top"], horizon=6)  # longer than the environment's TimeLimit
    starts = jax.vmap(world.reset)(jax.random.split(KEY, 64))
    played = jax.device_get(
        dfarl.play(
            KEY, make_untrained_policy(world), starts, dfarl.as_dfa("X X X X X X top", world)
        )
    )
    last = np.arange(64), played.length - 1
    fell = played.world_states.observation["cell"][:, 1:][last] == 0
    assert (
        (played.world_ended[last] == fell).all()
        and (played.length[~fell] == 6).all()
        and fell.any()
    )
    seen = world.encode({"cell": 3, "more": [np.float32([4])]})
    assert (seen["cell"].tolist(), seen["more"][0].tolist()) == ([0, 0, 0, 1, 0], [0.5])


def test_gymnax_keeps_an_episodes_last_observation():
    world = dfarl.GymnaxWorld(
        gymnax.make("CartPole-v1")[0],
        ["fallen"],
        lambda seen, _: [abs(seen[2]) > 0.2094],
        horizon=30,
    )
    task = dfarl.as_dfa("F fallen", world)
    shown = jax.jit(
        lambda: dfarl.replay_actions(KEY, world, world.reset(KEY), task, jnp.ones(30, int))
    )()
    assert (
        shown.length < 30
        and shown.world_ended[shown.length - 1]
        and dfarl.learning.succeeded(shown)
    )


def test_a_box_becomes_few_choices_and_many_dimensions_choose_apart():
    @dataclasses.dataclass(frozen=True)
    class Pushed:
        dimensions: int
        alphabet, horizon = ("there",), 2
        action_low = property(lambda self: np.full(self.dimensions, -2.0))
        action_high = property(lambda self: np.ones(self.dimensions))

        def reset(self, key):
            return jnp.zeros(self.dimensions)

        def step(self, key, state, action):
            return action, False

        def observe(self, state):
            return state

        def label(self, state):
            return jnp.where((state == jnp.array([1, -2, 0, 1])).all(), 0, 1)

    assert get_action_space(Pushed(2)).decode(np.arange(4)).tolist() == [
        [-2, -2],
        [-2, 0],
        [-2, 1],
        [0, -2],
    ]
    assert get_action_space(Pushed(20)).shape == (20, 3)
    world = Pushed(4)
    agent = dfarl.SoftDQN(
        world,
        dfarl.ReachAvoid(1),
        networks.RGCN(4, 1),
        networks.PaintedHead(width=16),
        batch_tasks=2,
    )
    hyper = dfarl.Hyper(0.01, discount=0.1, exploration_steps=2000)
    policy = agent.policy(jax.jit(lambda: agent.train(agent.init(KEY, hyper), 4000)[0])())
    assert policy.act(KEY, jnp.zeros(4), dfarl.as_dfa("F there", world)).tolist() == [1, -2, 0, 1]


def test_the_wrapper_gives_any_environment_a_task():
    env = TaskWrapper(drift(), "F (top & X top)", ["top"])
    check_env(env, skip_render_check=True)
    env.reset(seed=1)
    assert [env.step(3)[1:4] for _ in range(4)][-2:] == [(0.0, False, False), (1.0, True, False)]


def test_grid_task_env_is_a_whole_environment():
    env = gymnasium.make("dfarl/GridTask-v0", task="!a U b", render_mode="rgb_array").unwrapped
    check_env(env)
    seen, _ = env.reset(seed=0)
    twin, policy = pickle.loads(pickle.dumps(env)), dfarl.load_policy()
    action = policy.act(KEY, seen["view"], dfarl.as_dfa("!a U b"))
    np.testing.assert_equal(env.step(action), twin.step(action))
    assert env.render().shape == (320, 320, 3)


def test_grid_task_env_distinguishes_termination_from_truncation():
    env, rng, endings = (
        GridTaskEnv("!a U b", dfarl.GridWorld(3, 2, 1, 4)),
        np.random.default_rng(0),
        set(),
    )
    for seed in range(60):
        env.reset(seed=seed)
        steps, terminated, truncated = 0, False, False
        while not (terminated or truncated):
            seen, reward, terminated, truncated, _ = env.step(rng.integers(4))
            steps += 1
        on_a, on_b = seen["view"][1, 1, :2]
        assert (reward, terminated) == (on_b, bool(on_a or on_b))
        assert truncated == (steps == 4 and not terminated)
        endings.add((reward, terminated))
    assert len(endings) == 3
    flat = GridTaskEnv("F (red & magenta & F yellow)", dfarl.FlatWorld())
    flat.reset(seed=0)
    assert next(step for step in iter(lambda: flat.step(0)[1:4], None) if any(step)) == (
        0,
        True,
        False,
    )
