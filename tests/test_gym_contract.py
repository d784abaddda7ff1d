"""`GymWorld` and `TaskWrapper` against Gymnasium's contract."""

import functools
import multiprocessing
import types

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces

import dfarl
from dfarl import Alphabet, DfarlError, DfarlWarning, networks
from dfarl.config import worlds
from dfarl.gym import GymWorld, TaskWrapper
from dfarl.learning import init_params
from dfarl.worlds.actions import format_actions
from dfarl.worlds.gym_envs import read_label_names

KEY = jax.random.key(0)


class Counter(gymnasium.Env):
    """Observes `stride` times its step count, and shows "goal" at step `goal`."""

    def __init__(self, goal=2, stride=1, space=None, actions=None, log=None):
        self.goal, self.stride, self.log = goal, stride, [] if log is None else log
        self.observation_space = space or spaces.Box(0, 99, (1,))
        self.action_space = actions or spaces.Discrete(2)
        self.log.append("made")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.observe(), {}

    def step(self, action):
        self.count += 1
        return (
            self.observe(),
            0.0,
            False,
            False,
            {"propositions": {"goal": self.count == self.goal}},
        )

    def observe(self):
        return np.array([self.count * self.stride], self.observation_space.dtype)

    def close(self):
        self.log.append("closed")


def make_world(**options):
    return GymWorld(functools.partial(Counter, **options), ["goal"], horizon=4)


def make_policy(world):
    parts = world, networks.RGCN(2, 1), networks.PaintedHead(width=2)
    shapes = jax.eval_shape(lambda: init_params(KEY, *parts))
    return dfarl.Policy(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes), 1.0, *parts)


def test_each_saved_policy_keeps_its_own_environment_and_closes_it(tmp_path):
    def close_over(goal):
        return GymWorld(lambda: Counter(goal, log=log), ["goal"], horizon=4)

    log = []
    for goal in (2, 3):
        dfarl.save_policy(make_policy(close_over(goal)), tmp_path / str(goal))
    assert dfarl.evaluate(tmp_path / "2", task="F goal", episodes=2)["mean_steps"] == 2
    assert log.count("made") == log.count("closed") > 0


def test_the_digest_follows_the_environment_and_the_label():
    def get_digest(goal, limit):
        world = GymWorld(lambda: Counter(goal), ["goal"], lambda x, _: x > limit, horizon=4)
        return world.digest_behaviour()

    assert get_digest(2, 50) == get_digest(2, 50) not in (get_digest(3, 50), get_digest(2, 60))


def test_a_wide_bound_scales_unless_it_is_a_placeholder():
    wide = make_world(stride=1000, space=spaces.Box(0, 16_000, (1,)))
    placeholder = make_world(space=spaces.Box(-1e6, 1e6, (1,)))
    assert wide.encode([8000]) == 0.5 and placeholder.encode([3]) == 3


def test_a_stored_policy_keeps_the_scaling_that_it_trained_with():
    world = make_world(stride=1000, space=spaces.Box(0, 16_000, (1,)))
    config = dfarl.preset(world=world, tasks=["F goal"])
    assert worlds.build_world(config).encode([8000]) == 0.5
    format_2 = dfarl.Config(**vars(config) | {"interface": {"symbols": ("goal", ".")}})
    assert worlds.build_world(format_2).encode([8000]) == 8000


def test_large_integers_do_not_wrap():
    world = make_world(stride=2**36, space=spaces.Box(0, 2**40, (1,), np.int64))
    starts = jax.vmap(world.reset)(KEY[None])
    played = dfarl.play(KEY, make_policy(world), starts, dfarl.as_dfa("F goal", world))
    assert played.world_states.observation[0, :3, 0].tolist() == [0, 2**36, 2**37]


@pytest.mark.parametrize(
    ("label", "names", "expected"),
    [
        (types.MappingProxyType({"a": False, "b": True}), "ab", ["b"]),
        (np.array([False, True]), "ab", ["b"]),
        (True, "a", ["a"]),
        (np.False_, "a", []),
    ],
)
def test_a_label_may_be_booleans(label, names, expected):
    assert read_label_names(lambda *_: label, None, {}, Alphabet.of_sets(names)) == expected


def test_one_boolean_for_two_names_is_refused():
    with pytest.raises(DfarlError, match="a Boolean for each of"):
        read_label_names(lambda *_: True, None, {}, Alphabet.of_sets("ab"))


def test_an_environment_with_state_between_episodes_is_made_anew_for_each():
    class Forgetful(Counter):
        def reset(self, **options):
            self.goal += 1
            return super().reset(**options)

    with pytest.warns(DfarlWarning, match="its seed"):
        world = GymWorld(Forgetful, ["goal"], horizon=4)
    policy, starts = make_policy(world), jax.vmap(world.reset)(KEY[None])
    lengths = [dfarl.play(KEY, policy, starts, dfarl.as_dfa("F goal", world)).length for _ in "12"]
    assert np.ravel(lengths).tolist() == [3, 3]


def test_an_environment_that_ignores_its_seed_gets_a_warning():
    class Unseeded(Counter):
        def observe(self):
            return np.random.default_rng().random(1, "f4")

    with pytest.warns(DfarlWarning, match="records will not replay"):
        GymWorld(Unseeded, ["goal"], horizon=4)


def test_recorded_actions_are_in_the_space():
    shifted = make_world(actions=spaces.MultiDiscrete([2, 3], start=[5, -1]))
    assert format_actions(shifted, np.array([[1, 0]])) == [[6, -1]]
    box = spaces.Box(-0.1, 0.1, (1,), np.float64)
    assert box.contains(make_world(actions=box).decode(np.float32([0.1])))


def test_unsupported_environments_are_refused():
    with pytest.raises(DfarlError, match="vector environment"):
        GymWorld(lambda: gymnasium.make_vec("CartPole-v1", 2), ["goal"])
    with pytest.raises(DfarlError, match=r"observation\['mission'\] is a Text.*FilterObservation"):
        make_world(space=spaces.Dict(image=spaces.Box(0, 1), mission=spaces.Text(9)))


def test_the_wrapper_draws_its_tasks_from_np_random():
    def draw_tables():
        env = TaskWrapper(Counter(), dfarl.ReachAvoid(4), list("abc"))
        env.np_random = np.random.default_rng(7)
        return [env.reset()[0]["table"].tolist() for _ in range(3)]

    tables = draw_tables()
    assert tables == draw_tables() and tables[0] != tables[1]


WORKER_WORLD = """
import os

import gymnasium

from dfarl.gym import GymWorld


class Lake(gymnasium.Wrapper):
    def step(self, action):
        if self.unwrapped.np_random_seed == 13:
            raise KeyError("unlucky seed")
        if self.unwrapped.np_random_seed == 14:
            os._exit(1)
        return self.env.step(action)


def make_lake(process_count=0):
    def make_env():
        return Lake(gymnasium.make("FrozenLake-v1"))

    return GymWorld(make_env, ["goal"], lambda tile, info: [tile == 4], None, 9, process_count)
"""


@pytest.mark.integration
def test_worker_processes_give_the_same_episodes_and_report_failures(tmp_path):
    (tmp_path / "lake.py").write_text(WORKER_WORLD)
    make_lake = worlds.resolve_source(f"{tmp_path / 'lake.py'}:make_lake")[1]

    def play_seeds(world, seeds):
        starts = jax.vmap(world.reset)(jax.random.split(KEY, len(seeds)))
        starts, task = starts._replace(seed=np.int32(seeds)), dfarl.as_dfa("F goal", world)
        return dfarl.play(KEY, make_policy(world), starts, task, exploration=1.0)

    local, parallel = make_lake(), make_lake(process_count=2)
    for seeds in ([20, 21, 22, 23, 24], [25]):
        expected = play_seeds(local, seeds)
        jax.tree.map(np.testing.assert_array_equal, play_seeds(parallel, seeds), expected)
    assert len(multiprocessing.active_children()) == 2
    with pytest.raises(KeyError, match="unlucky seed"):
        play_seeds(parallel, [13])
    with pytest.raises(DfarlError, match="worker process has died"):
        play_seeds(parallel, [14])
    assert play_seeds(parallel, [25]).length == expected.length
    parallel.close()
    assert not multiprocessing.active_children()
