"""What differs between a GPU and a CPU, with the GPU's choices made on the CPU."""

import json

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest

import dfarl
from dfarl import compilation
from dfarl.config.build import build_learner
from dfarl.learning import init_params
from dfarl.networks import RGCN, PaintedHead
from experiments.bench.kernels import count_loop_kernels

KEY = jax.random.key(0)


def select_gpu(monkeypatch, is_gpu=True):
    monkeypatch.setattr(compilation, "is_gpu_backend", lambda: is_gpu)


def test_xla_knows_the_gpu_options_and_xla_flags_override_them(monkeypatch):
    assert "xla_gpu_autotune_level" not in compilation.get_compiler_options()
    select_gpu(monkeypatch)
    assert compilation.jit_for_device(jnp.negative)(1) == -1
    assert "xla_gpu_autotune_level" in compilation.get_compiler_options()
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_autotune_level=4")
    assert "xla_gpu_autotune_level" not in compilation.get_compiler_options()


def test_a_run_keeps_its_batch_sizes_on_the_other_device(monkeypatch, tmp_path):
    settings = {"length": 1, "encoder.rounds": 1, "width": 8, "eval_episodes": 8}
    select_gpu(monkeypatch)
    on_gpu = dfarl.train(dfarl.preset(steps=200, **settings), tmp_path, progress=False).config
    select_gpu(monkeypatch, False)
    on_cpu = dfarl.preset(steps=400, **settings)
    extended = dfarl.train(on_cpu, tmp_path, progress=False)
    assert on_cpu.envs < on_gpu.envs == extended.config.envs
    assert on_cpu.batch_tasks < on_gpu.batch_tasks == extended.config.batch_tasks
    assert [row["step"] for row in extended.metrics] == [0, 200, 400]


def test_larger_evaluation_batches_keep_the_cases_in_order(monkeypatch, tmp_path):
    def record_steps(name):
        dfarl.evaluate(task="F (a & F b)", episodes=600, record=tmp_path / name)
        return [len(json.loads(line)["actions"]) for line in (tmp_path / name).open()]

    expected = record_steps("cpu")
    monkeypatch.setattr(compilation, "get_batch_factor", lambda: 16)
    assert record_steps("gpu") == expected and len(set(expected)) > 3


def test_the_kernel_count_follows_loops():
    def run_loops(x):
        def step(x, _):
            x = jax.lax.while_loop(lambda x: x.max() < 9, lambda x: x @ x, x)
            with jax.named_scope("inner"):
                return jax.lax.scan(lambda x, _: (x @ x, None), x, length=5)

        with jax.named_scope("outer"):
            return jax.lax.scan(step, x, length=3)[0]

    text = jax.jit(run_loops).lower(jnp.ones((64, 64))).compile().as_text()
    outer, inner = (count_loop_kernels(text, scope) for scope in ("outer", "inner"))
    rest = count_loop_kernels(text, "outer", ("inner",))
    assert (outer.dynamic_loops, inner.dynamic_loops) == (1, 0) and inner.kernels > 0
    assert outer.kernels == rest.kernels + 5 * inner.kernels


def find_equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from find_equations(inner)


@pytest.mark.parametrize(
    "settings",
    [{}, {"name": "paper"}, {"name": "general"}, {"name": "general", "world": "flatworld"}],
)
def test_no_update_has_a_data_dependent_loop(settings):
    agent = build_learner(dfarl.preset(**settings))
    equations = find_equations(jax.make_jaxpr(agent.train)(jax.eval_shape(agent.init, KEY)).jaxpr)
    (update,) = (
        equation
        for equation in equations
        if equation.primitive.name == "scan" and str(equation.source_info.name_stack) == "update"
    )
    primitives = {inner.primitive.name for inner in find_equations(update.params["jaxpr"])}
    assert "dot_general" in primitives and "while" not in primitives


def test_a_subclass_of_an_encoder_is_called_whole():
    class NegatedRGCN(RGCN):
        def __call__(self, dfa, max_exits=None):
            embedding = super().__call__(dfa, max_exits)
            return embedding._replace(task=-embedding.task)

    world, task = dfarl.GridWorld(), dfarl.as_dfa("F a")
    params = jax.jit(lambda: init_params(KEY, world, RGCN(rounds=1), PaintedHead()))()
    plain, negated = (
        jax.jit(dfarl.Policy(params, 1.0, world, kind(rounds=1), PaintedHead()).embed)(task).task
        for kind in (RGCN, NegatedRGCN)
    )
    assert plain.any() and np.array_equal(negated, -plain)
