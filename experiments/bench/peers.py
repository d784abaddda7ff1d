"""dfarl beside dfax and dfa-gym, on batches of the same size and the same automata."""

import importlib.metadata

import dfa_gym
import dfax
import jax
import jax.numpy as jnp
from dfax.samplers import ReachAvoidSampler

import dfarl
from dfarl import automata
from dfarl.networks import to_graph
from experiments.bench.timing import duration, header, keys, measure, megabytes, row

BATCH = 1024


def compare(work, ours, our_args, theirs, their_args):
    mine, peer = measure(jax.vmap(ours), *our_args), measure(jax.vmap(theirs), *their_args)
    row(
        work,
        duration(mine.median),
        duration(peer.median),
        f"{peer.median / mine.median:.1f}x",
        f"{mine.compile:.1f} s / {peer.compile:.1f} s",
        f"{megabytes(mine.memory)} / {megabytes(peer.memory)}",
    )


def environments():
    """One agent, 7x7 cells, 12 letters twice, 9-state tasks. Both observe a view and a graph."""
    world, tasks = dfarl.GridWorld(), dfarl.ReachAvoid(7, 1)
    sampler = ReachAvoidSampler(n_tokens=12, min_size=9, max_size=9, prob_stutter=1.0)
    peer = dfa_gym.DFAWrapper(dfa_gym.TokenEnv(n_agents=1, n_tokens=12), sampler=sampler)

    def observe(state, dfa):
        return state, dfa, world.observe(state), to_graph(dfa, tasks.max_exits)

    def reset(key):
        world_key, task_key = jax.random.split(key)
        return observe(world.reset(world_key), tasks(task_key))

    def step(key, state, dfa, action):
        state, _ = world.step(key, state, action)
        dfa = automata.advance(dfa, world.label(state))
        return observe(state, dfa), automata.is_accepting(dfa), automata.is_dead(dfa)

    batch, actions = keys(BATCH), jnp.arange(BATCH) % 4
    ours = batch, *jax.jit(jax.vmap(reset))(batch)[:2], actions
    theirs = batch, jax.jit(jax.vmap(peer.reset))(batch)[1], {"agent_0": actions}
    compare("Step, against `step`", step, ours, peer.step, theirs)
    compare("Step, against `step_env` (no auto-reset)", step, ours, peer.step_env, theirs)
    compare("Reset with a map and a task", reset, [batch], peer.reset, [batch])
    compare("Sample reach-avoid tasks", tasks, [batch], sampler.sample, [batch])


def operations(states, count):
    ours = jax.jit(jax.vmap(dfarl.ReachAvoid(states - 2, 1)))(keys(count))
    theirs = jax.vmap(dfax.DFAx.create)(ours.state, ours.table[..., :-1], ours.accepting)
    symbols, size = jnp.arange(count) % 12, f"{states} states, batch {count:,}"
    compare(
        f"`advance`, {size}",
        automata.advance,
        [ours, symbols],
        dfax.DFAx.advance,
        [theirs, symbols],
    )
    compare(f"`minimize`, {size}", automata.minimize, [ours], dfax.DFAx.minimize, [theirs])
    compare(f"Graph, {size}", lambda dfa: to_graph(dfa, 2), [ours], dfax.DFAx.to_graph, [theirs])


def main():
    peers = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("dfax", "dfa-gym"))
    header(f"Batch {BATCH:,}", "dfarl", peers, "Ratio", "Compiling", "Peak memory")
    environments()
    operations(9, BATCH)
    operations(100, 128)
