"""Two learning rates x two seeds, as one compiled program."""

import jax
import jax.numpy as jnp

import dfarl
from dfarl import learning, networks

world, tasks = dfarl.GridWorld(size=5, letters=4, horizon=8), dfarl.ReachAvoid(length=2)
agent = dfarl.SoftDQN(world, tasks, networks.RGCN(rounds=2), networks.PaintedHead(width=64))


def success(seed, learning_rate):
    train_key, test_key = jax.random.split(jax.random.key(seed))
    hyper = dfarl.Hyper(learning_rate, target_rate=0.8)
    state, _ = agent.train(agent.init(train_key, hyper), 8_000)
    return jax.vmap(learning.succeeded)(agent.play(test_key, state, 256)).mean()


rates, seeds = jnp.array([1e-5, 3e-3]), jnp.arange(2)
table = jax.jit(jax.vmap(success))(jnp.tile(seeds, 2), jnp.repeat(rates, 2)).reshape(2, 2)
for rate, row in zip(rates, table, strict=True):
    print(f"learning rate {rate:.0e}: success {row.mean():.2f}")
