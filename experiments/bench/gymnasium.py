"""Collecting episodes through `GymWorld`, beside a plain loop over the same environments."""

import time

import jax
import numpy as np

import dfarl
from dfarl import learning, networks
from dfarl.automata.alphabet import as_alphabet
from dfarl.worlds.actions import get_action_space
from experiments.bench.timing import header, keys, row
from experiments.worlds.gymnasium_worlds import frozen_lake, mountain_car

ENVS, SECONDS = 16, 2.0


def rate(collect):
    """Steps a second, after a first call that compiles."""
    collect()
    steps, began = 0, time.perf_counter()
    while time.perf_counter() - began < SECONDS:
        steps += collect()
    return steps / (time.perf_counter() - began)


def compare(name, world, formula):
    parts, task = (world, networks.RGCN(), networks.PaintedHead()), dfarl.as_dfa(formula, world)
    policy = dfarl.Policy(jax.jit(lambda: learning.init_params(keys(1)[0], *parts))(), 1.0, *parts)
    starts, key, table = jax.vmap(world.reset)(keys(ENVS)), keys(1)[0], np.asarray(task.table)
    envs, embedding = [world.make_env() for _ in range(ENVS)], policy.embed(task)
    columns = as_alphabet(world).columns

    @jax.jit
    def act(step, observations, states):
        seen = jax.vmap(world.encode)(observations)
        inputs = (
            seen,
            jax.tree.map(lambda x: x[states], embedding),
            get_action_space(world).shape[0],
        )
        outputs = policy.head.apply({"params": policy.params["head"]}, *inputs)
        choices = jax.random.categorical(jax.random.fold_in(key, step), outputs)
        return get_action_space(world).decode(choices)

    def plain():
        seen = np.array([env.reset(seed=seed)[0] for seed, env in enumerate(envs)])
        states, running, steps = np.zeros(ENVS, np.int32), list(range(ENVS)), 0
        while running:
            actions = np.asarray(act(steps, seen, states))
            for index in running.copy():
                seen[index], _, *over, info = envs[index].step(world.decode(actions[index]))
                symbol = columns[frozenset(world.labeller(seen[index], info))]
                states[index], steps = table[states[index], symbol], steps + 1
                if any(over):
                    running.remove(index)
        return steps

    ours = rate(lambda: int(dfarl.play(key, policy, starts, task).length.sum()))
    theirs = rate(plain)
    row(name, f"{ours:,.0f}", f"{theirs:,.0f}", f"{theirs / ours:.2f}x")


def main():
    header(
        f"Steps a second, {ENVS} environments",
        "`GymWorld`",
        "A plain loop",
        "Time, over the loop's",
    )
    compare("FrozenLake 8x8", frozen_lake(), "F (shed & F goal)")
    compare("MountainCarContinuous", mountain_car(), "F (left & F flag)")
