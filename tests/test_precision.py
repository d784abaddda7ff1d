"""Everything here runs with a GPU's default matrix precision, emulated on the CPU."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dfarl
from dfarl import learning
from dfarl.networks import PlanningHead
from dfarl.training.programs import clear_program_cache
from dfarl.trees import index_tree
from experiments.rounding import emulate_tf32

KEY = jax.random.key(0)


@pytest.fixture(scope="module", autouse=True)
def rounded_operands():
    with emulate_tf32():
        yield
    clear_program_cache()


def test_the_emulation_rounds_products_and_gradients_unless_precision_is_highest():
    x = jnp.full((1, 1), 1 + 2**-12)
    assert (x @ x).item() == 1 == jax.grad(lambda y: (y @ x).sum())(x).item()
    assert jnp.matmul(x, x, precision="highest").item() > 1


def test_the_planners_loss_is_finite_where_a_value_exceeds_1():
    loss, gradient = jax.value_and_grad(PlanningHead().value_scale.compute_loss)(
        jnp.log(1.001), 0.5
    )
    assert np.isfinite([loss, gradient]).all()


def test_the_planners_training_values_are_exact():
    policy = dfarl.load_policy()
    starts = jax.vmap(policy.world.reset)(jax.random.split(KEY, 8))
    tasks, dfa_states = (
        index_tree(dfarl.as_dfa("F (a | b | c | d)"), None),
        np.zeros((1, 8), np.int32),
    )

    def compute_values():
        inputs = policy.make_head_inputs(policy.embed(tasks), dfa_states, index_tree(starts, None))
        return jnp.exp(
            jax.jit(lambda: policy.head.compute_outputs(policy.params["head"], inputs))()
        )

    with jax.default_matmul_precision("highest"):
        expected = compute_values()
    assert expected.max() > 0.99
    np.testing.assert_allclose(compute_values(), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("planner", "!a U (b & F c)"),
        ("model-free", "!a U (b & F c)"),
        ("flatworld", "!green U (red & F yellow)"),
        ("zone-env", "!green U (red & F yellow)"),
        ("zone-env-nm", "!green U (red & F yellow)"),
        ("warehouse", "!door U (crate & region_a)"),
    ],
)
def test_each_shipped_policy_does_its_tasks(name, task):
    policy = dfarl.load_policy(name)
    starts = jax.jit(jax.vmap(policy.world.reset))(jax.random.split(KEY, 32))
    episodes = dfarl.play(KEY, policy, starts, dfarl.as_dfa(task, policy.world))
    assert learning.succeeded(episodes).mean() > 0.9


def test_a_world_that_steps_by_a_matrix_product_keeps_small_steps():
    @dataclasses.dataclass(frozen=True)
    class LinearSystem:
        alphabet, num_actions = ("far",), 1

        def step(self, key, state, action):
            return jnp.array([[1.0, 1.0], [0.0, 1.0]]) @ state, jnp.bool_(False)

        def label(self, state):
            return jnp.where(state @ jnp.array([1.0, 0.0]) > 1000.35, 0, 1)

    world, start = LinearSystem(), jnp.array([1000.0, 0.1])
    episode = dfarl.replay_actions(
        KEY, world, start, dfarl.as_dfa("F far", world), np.zeros(5, int)
    )
    assert episode.symbols.tolist() == [1, 1, 1, 0, 0]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("default", {"encoder.rounds": 2, "steps": 6000}),
        ("paper", {"encoder.rounds": 2, "steps": 24_000, "exploration_steps": 10_000}),
        ("general", {"encoder.rounds": 1, "steps": 3000, "task_states": 10}),
        ("planner", {"steps": 3000}),
    ],
)
def test_each_preset_learns_a_small_task(preset, settings, tmp_path):
    small = {"size": 4, "letters": 3, "copies": 1, "eval_every": 10**6, "eval_episodes": 128}
    chains = {} if preset in ("general", "planner") else {"length": 1, "horizon": 4}
    run = dfarl.train(dfarl.preset(preset, **small, **chains, **settings), tmp_path, progress=False)
    first, last = run.metrics
    assert first["share"] < 0.5 and last["share"] > 0.9
