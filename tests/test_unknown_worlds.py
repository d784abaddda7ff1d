"""The parts for worlds that declare nothing: normalisation, images, exploration and defaults."""

import dataclasses
import math
import random

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dfarl
from dfarl.config.build import build_learner
from dfarl.gym import GymWorld
from dfarl.learning import replay
from dfarl.networks import RGCN, NormalizedHead
from dfarl.networks.observations import (
    RunningNormalizer,
    extract_patches,
    locate_keypoints,
    update_normalizer,
)
from dfarl.networks.protocol import Transitions
from dfarl.policies.episodes import Episode
from dfarl.storage import archive
from dfarl.worlds.checks import is_stochastic
from dfarl.worlds.measurements import has_cheap_optimum, has_small_steps
from experiments.worlds.forwarded import Forwarded

KEY = jax.random.key(0)


@given(st.integers(0, 99), st.sampled_from([1e-4, 1.0, 1e4]))
def test_running_statistics_are_those_of_all_batches(seed, scale):
    rng = np.random.default_rng(seed)
    batches = np.float32(scale * (rng.normal(size=(4, 16, 3)) + rng.normal(size=(4, 1, 3))))
    batches[..., 2] = 7 * scale
    params, rows = RunningNormalizer().init(KEY, batches[0])["params"], batches.reshape(-1, 3)
    for batch in batches:
        params = update_normalizer(params, batch)
    normalized = RunningNormalizer().apply({"params": params}, rows)
    expected = (rows[:, :2] - rows[:, :2].mean(0)) / rows[:, :2].std(0)
    np.testing.assert_allclose(normalized[:, :2], expected.clip(-5, 5), atol=1e-3)
    np.testing.assert_allclose(normalized[:, 2], 0, atol=0.05)


@pytest.mark.parametrize(("rows", "columns", "size"), [(8, 8, 4), (7, 10, 4), (5, 3, 2)])
def test_a_product_with_patches_is_a_strided_convolution(rows, columns, size):
    rng = np.random.default_rng(0)
    images, kernel = (
        rng.normal(size=x).astype("f4") for x in [(2, rows, columns, 3), (size, size, 3, 5)]
    )
    expected = jax.lax.conv_general_dilated(
        images,
        kernel,
        (size, size),
        [(0, -rows % size), (0, -columns % size)],
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    np.testing.assert_allclose(
        extract_patches(images, size) @ kernel.reshape(-1, 5), expected, atol=1e-4
    )


def test_a_keypoint_is_the_position_of_its_channel_s_peak():
    logits = np.zeros((1, 5, 3, 2), np.float32)
    logits[0, 1, 2, 0] = logits[0, 4, 1, 1] = 30
    np.testing.assert_allclose(locate_keypoints(logits)[0].T, [[-0.5, 1], [1, 0]], atol=1e-6)


class Camera(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (84, 84, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, draw=lambda env: None):
        self.draw, self.own_generator = draw, random.Random()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.integers(256, size=(84, 84, 3), dtype=np.uint8), {}

    def step(self, action):
        self.draw(self)
        return np.zeros((84, 84, 3), np.uint8), 0, False, False, {"propositions": []}


def test_an_image_gets_a_small_network_and_a_bounded_buffer_of_bytes():
    config = dfarl.preset(world=GymWorld(Camera, ["a"], horizon=500), tasks=["F a"])
    state = jax.eval_shape(build_learner(config).init, KEY)
    assert sum(leaf.size for leaf in jax.tree.leaves(state.params)) < 300_000
    stored = state.buffers[0].episodes.world_states.observation
    assert stored.dtype == np.uint8 and stored.size < 1.1 * 2**29


@pytest.mark.parametrize(
    ("draw", "expected"),
    [
        (lambda env: None, False),
        (lambda env: env.np_random.random(), True),
        (lambda env: env.own_generator.random(), True),
        (lambda env: np.random.random(), True),
        (lambda env: random.random(), True),
    ],
)
def test_an_environment_is_stochastic_if_a_step_draws_a_random_number(draw, expected):
    world = GymWorld(lambda: Camera(draw), ["a"], horizon=5)
    assert is_stochastic(world) == expected
    config = dfarl.preset(world=world, tasks=["F a"])
    assert config.head == "normalized"
    assert (config["relabeler.arrivals"] == 1) == expected


def test_optimism_raises_only_the_targets_of_steps_that_advance():
    distances, next_distances = np.int32([[3, 3, 2, 2, 2]]), np.int32([[2, 3, 1, 1, 1]])
    terminated = np.array([[False, False, False, True, False]])
    transitions = Transitions(None, None, terminated, distances, next_distances)
    targets = jnp.float32([[0, 0, 0, 0, 0.9]])
    raised = dfarl.Explorer(optimism=0.5).raise_targets(targets, transitions, 0.8)
    np.testing.assert_allclose(raised, [[0.2, 0, 0.4, 0, 0.9]], 1e-6)


def test_the_discount_rises_to_its_setting():
    discounts = [dfarl.Explorer(myopia=4).get_discount(0.9, weight) for weight in (1, 0.5, 0)]
    np.testing.assert_allclose(discounts, [0.9**4, 0.9**2, 0.9])


def test_only_the_persistent_share_of_episodes_repeats_random_actions():
    world = dfarl.GridWorld(horizon=200)
    task = dfarl.as_dfa("F (a & X (b & X (c & X (d & X e))))", world)
    explorer = dfarl.Explorer(revisit=0, persistence=0.9, persistent_share=0.25)
    head = NormalizedHead(width=4)
    learner = dfarl.SoftDQN(
        world,
        dfarl.GivenTasks([task]),
        RGCN(width=4, rounds=1),
        head,
        envs=4,
        explorer=explorer,
        buffer_size=800,
    )
    state = jax.jit(learner.init)(KEY)
    collector = jax.jit(learner.collector.collect)(
        KEY, learner.policy(state), state.collector, 1.0, True
    )
    actions = collector.buffers[0].episodes.actions
    repeat_rates = (actions[:, 1:] == actions[:, :-1]).mean(1)
    np.testing.assert_allclose(repeat_rates, [0.925, 0.25, 0.25, 0.25], atol=0.1)


@pytest.mark.parametrize("name", ["GridWorld", "FlatWorld", "ZoneEnvNM"])
def test_a_forwarding_class_gets_the_configuration_of_the_shipped_world(name):
    world = getattr(dfarl, name)()
    shipped, forwarded = (dfarl.preset("general", world=x) for x in (world, Forwarded(world)))
    assert forwarded.parts.world.kind != shipped.parts.world.kind
    assert dataclasses.replace(forwarded.parts, world=shipped.parts.world) == shipped.parts
    assert has_cheap_optimum(Forwarded(world)) == (name != "FlatWorld")


@dataclasses.dataclass(frozen=True)
class Line:
    """A position in [0, 100), which an action changes by `stride`."""

    stride: float
    has_integer_starts: bool = False
    observes_velocity: bool = False

    alphabet, num_actions = ("a",), 2

    def reset(self, key):
        position = 100 * jax.random.uniform(key)
        return jnp.array([position // 1 if self.has_integer_starts else position, 0])

    def step(self, key, state, action):
        velocity = self.stride * (2 * action - 1)
        return jnp.array([state[0] + velocity, velocity]), jnp.bool_(False)

    def observe(self, state):
        return state[: 1 + self.observes_velocity]

    def label(self, state):
        return jnp.int32(state[0] <= 0)


@pytest.mark.parametrize(
    ("world", "expected"),
    [
        (Line(1.0), True),
        (Line(10.0), False),
        (Line(1.0, has_integer_starts=True), False),
        (Line(1.0, observes_velocity=True), False),
    ],
)
def test_small_steps_are_short_and_continuous_and_have_no_momentum(world, expected):
    assert has_small_steps(world) == expected


@given(st.lists(st.integers(0, 7), min_size=2, max_size=2), st.sampled_from([1, 3, 7, 9]))
def test_segments_hold_each_transition_once_and_in_order(lengths, segment_length):
    def list_transitions(episodes):
        states, actions = np.asarray(episodes.world_states), np.asarray(episodes.actions)
        return [
            (states[row, time], actions[row, time], states[row, time + 1])
            for row, length in enumerate(episodes.length.tolist())
            for time in range(length)
        ]

    states, actions = np.arange(16).reshape(2, 8), 100 + np.arange(14).reshape(2, 7)
    tasks = dfarl.automata.stack([dfarl.as_dfa("F a", "a")] * 2)
    episodes = Episode(tasks, states, 0 * states, actions, actions, actions < 0, np.int32(lengths))
    segments = replay.split_episodes(episodes, segment_length)
    assert segments.actions.shape == (2 * math.ceil(7 / segment_length), segment_length)
    assert list_transitions(segments) == list_transitions(episodes)


def test_an_archive_compresses_images_and_detects_their_corruption(tmp_path):
    arrays = {"image": np.arange(10**6).astype(np.uint8), "weights": np.float32([1, 2])}
    data, path = archive.to_bytes(arrays), tmp_path / "arrays.npz"
    path.write_bytes(data)
    assert len(data) < 20_000
    jax.tree.map(np.testing.assert_array_equal, archive.read(path), arrays)
    path.write_bytes(data[:100] + b"\xff" * 100 + data[200:])
    with pytest.raises(dfarl.DfarlError, match="corrupt"):
        archive.read(path)


@pytest.mark.integration
@pytest.mark.parametrize(
    "name",
    [
        "minigrid_worlds.py:make_image_room",
        "mujoco_worlds.py:make_reacher",
    ],
)
def test_the_examples_with_extras_train_and_extend(name, tmp_path, request):
    world = f"{request.config.rootpath}/experiments/worlds/{name}"
    settings = {"tasks": ["F corner" if "room" in name else "F red"], "horizon": 20, "width": 8}
    for steps in (100, 200):
        config = dfarl.preset(
            world=world, steps=steps, eval_episodes=2, buffer_size=400, **settings
        )
        run = dfarl.train(config, tmp_path, progress=False)
    assert [row["step"] for row in run.metrics] == [0, 100, 200]
    assert np.isfinite(run.metrics[-1]["loss"])


@pytest.mark.integration
def test_the_mjx_arm_turns_with_its_torque():
    from experiments.worlds.mjx_arm import Arm

    world = Arm()
    start = world.reset(KEY)
    after, _ = jax.jit(world.step)(KEY, start, jnp.float32([1, -1]))
    np.testing.assert_array_equal(np.sign(after[0] - start[0]), [1, -1])
