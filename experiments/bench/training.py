"""The speed of the compiled training loop, and its distance from the hardware's limit."""

import time

import jax
import jax.numpy as jnp

import dfarl
from dfarl import learning
from dfarl.compilation import get_compiler_options
from dfarl.config.build import build_learner
from dfarl.trees import index_tree
from experiments.bench.kernels import count_loop_kernels
from experiments.bench.timing import (
    Timing,
    duration,
    header,
    keys,
    measure,
    median_seconds,
    megabytes,
    peak_bytes,
    row,
)


def time_rounds(agent, seeds=1, rounds=10):
    """The time of one round, acting and relabeling included."""
    init, train, key = agent.init, agent.train, keys(1)[0]
    if seeds > 1:
        init, train, key = jax.vmap(init), jax.vmap(train, (0, None)), keys(seeds)
    state, steps = jax.jit(init)(key), rounds * agent.steps_per_round
    began = time.perf_counter()
    compiled = jax.jit(train, donate_argnums=0).lower(state, steps).compile(get_compiler_options())
    seconds = time.perf_counter() - began

    def chunk():
        nonlocal state
        state, metrics = compiled(state, steps)
        return metrics

    return Timing(seconds, median_seconds(chunk, 3.0) / rounds, peak_bytes(compiled))


def update_flops(agent):
    """XLA's count for one update's targets, loss and gradient."""

    def inputs(key):
        state, shape = agent.init(key), (1, agent.batch_tasks, agent.batch_steps)
        policy = agent.policy(state).replace(max_exits=getattr(agent.tasks, "max_exits", None))
        batches = agent.relabeler.batches(key, policy, agent.tasks, state.buffers, shape)
        return policy, policy, index_tree(batches, 0)

    def update(policy, target, batch):
        return jax.grad(learning.td_loss)(policy, batch, learning.soft_targets(target, batch, 0.9))

    lowered = jax.jit(update).lower(*jax.eval_shape(inputs, jax.random.key(0)))
    return (lowered.cost_analysis() or lowered.compile().cost_analysis())["flops"]


def print_kernel_counts():
    header(
        "Preset", "Kernels in an update", "Its data-dependent loops",
        "Kernels in the rest of a round", "Its data-dependent loops",
    )  # fmt: skip
    runs = [{"name": name} for name in ("default", "paper", "general", "planner")]
    runs += [{"name": "general", "world": world} for world in ("flatworld", "zone-env")]
    for settings in runs:
        agent = build_learner(dfarl.preset(**settings))
        lowered = jax.jit(agent.train).lower(jax.eval_shape(agent.init, jax.random.key(0)), 0)
        text = lowered.compile(get_compiler_options()).as_text()
        rest = count_loop_kernels(text, "round", ("collect", "update"))
        row(", ".join(settings.values()), *count_loop_kernels(text, "update"), *rest)


def main():
    print_kernel_counts()
    on_cpu = jax.default_backend() == "cpu"
    size = 2048 if on_cpu else 8192
    rate = 2 * size**3 / measure(jnp.matmul, *[jnp.ones((size, size))] * 2).median
    print(f"\nA {size} x {size} float32 matrix product runs at {rate / 1e9:,.0f} GFLOP/s.")
    header(
        "Preset", "Seeds", "Steps a second", "Replayed a second", "An update", "Its operations",
        "Over the floor", "Compiling", "Peak memory",
    )  # fmt: skip
    runs = [
        ("default", 1),
        ("general", 1),
        ("paper", 1),
        ("paper", 5),
        *[("paper", 64)] * (not on_cpu),
    ]
    for name, seeds in runs:
        agent = build_learner(dfarl.preset(name))
        timing, flops = time_rounds(agent, seeds), seeds * update_flops(agent)
        update = timing.median / agent.updates
        row(
            name,
            seeds,
            f"{seeds * agent.steps_per_round / timing.median:,.0f}",
            f"{seeds * agent.replayed_per_round / timing.median:,.0f}",
            duration(update),
            f"{flops / 1e6:,.0f} MFLOP",
            f"{update * rate / flops:.1f}x",
            f"{timing.compile:.1f} s",
            megabytes(timing.memory),
        )
