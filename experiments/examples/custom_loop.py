"""A training loop from the bare parts: random walks, counterfactual batches, your own optimiser."""

import jax
import optax

import dfarl
from dfarl import learning, networks

world, tasks = dfarl.GridWorld(size=5, letters=4), dfarl.ReachAvoid(length=2)
parts = world, networks.SymmetricEncoder(rounds=1), networks.PaintedHead(width=64)
optimizer = optax.adamw(3e-3)


@jax.jit
def train(key):
    keys = jax.random.split(key, 5)
    policy = dfarl.Policy(learning.init_params(keys[0], *parts), 0.002, *parts)
    starts = jax.vmap(world.reset)(jax.random.split(keys[1], 1000))
    goals = learning.draw_tasks(keys[2], tasks, world.letters, 1000)
    walks = dfarl.play(keys[3], policy, starts, goals, exploration=1.0)
    buffer = learning.Replay(walks, cursor=0)
    batches = dfarl.Counterfactual().batches(keys[4], policy, tasks, (buffer,), (600, 4, 32))

    def update(carry, batch):
        policy, state = carry
        targets = learning.soft_targets(policy, batch, discount=0.9)
        gradient = jax.grad(learning.td_loss)(policy, batch, targets).params
        change, state = optimizer.update(gradient, state, policy.params)
        return (policy.replace(params=optax.apply_updates(policy.params, change)), state), None

    return jax.lax.scan(update, (policy, optimizer.init(policy.params)), batches)[0][0]


print("success", dfarl.evaluate(train(jax.random.key(0)), tasks=tasks)["success"])
