"""dfarl's task encoder inside a small PPO of your own, trained along with it."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import dfarl
from dfarl import automata, learning, networks

world, tasks = dfarl.GridWorld(size=4, letters=3, copies=1, horizon=6), dfarl.ReachAvoid(length=1)
EPISODES, optimizer = 128, optax.adam(3e-3)


class Agent(nn.Module):
    @nn.compact
    def __call__(self, views, dfas):
        # The encoder embeds every state. Its `symbols` say what each letter is to the task.
        embedding = networks.SymmetricEncoder(rounds=1)(dfas)
        colours = embedding.symbols[jnp.arange(len(views)), dfas.state]
        painted = views.reshape(len(views), -1, world.letters + 1) @ colours
        outputs = nn.Dense(5)(nn.relu(nn.Dense(64)(painted.reshape(len(views), -1))))
        return nn.log_softmax(outputs[:, :4] / 4), outputs[:, 4]


def begin(key):
    states = jax.vmap(world.reset)(jax.random.split(key, EPISODES))
    return states, learning.draw_tasks(jax.random.fold_in(key, 1), tasks, world.letters, EPISODES)


def iterate(carry, key):
    def step(carry, key):
        states, dfas = carry
        views, alive = jax.vmap(world.observe)(states), ~automata.is_accepting(dfas)
        logits, values = Agent().apply(params, views, dfas)
        actions = jax.random.categorical(key, logits)
        states, _ = jax.vmap(world.step, (None, 0, 0))(key, states, actions)
        after = automata.advance(dfas, jax.vmap(world.label)(states))
        return (states, after), (views, dfas, actions, logits, values, alive)

    params, state = carry
    keys = jax.random.split(key, world.horizon + 1)
    (_, final), steps = jax.lax.scan(step, begin(keys[0]), keys[1:])
    won, steps_left = automata.is_accepting(final), steps[-1][::-1].cumsum(0)[::-1]
    flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (*steps, won * 0.9**steps_left))
    views, dfas, actions, old_logits, old_values, alive, returns = flat

    def loss(params):
        logits, values = Agent().apply(params, views, dfas)
        ratio = jnp.exp(logits - old_logits)[jnp.arange(len(actions)), actions]
        advantage = returns - old_values
        gain = jnp.minimum(ratio * advantage, ratio.clip(0.8, 1.2) * advantage)
        return ((0.5 * (values - returns) ** 2 - gain) * alive).mean()

    def update(carry, _):
        change, state = optimizer.update(jax.grad(loss)(carry[0]), carry[1])
        return (optax.apply_updates(carry[0], change), state), None

    return jax.lax.scan(update, (params, state), length=3)[0], won.mean()


@jax.jit
def train(key):
    states, dfas = begin(key)
    params = Agent().init(key, jax.vmap(world.observe)(states), dfas)
    return jax.lax.scan(iterate, (params, optimizer.init(params)), jax.random.split(key, 100))[1]


print("success", train(jax.random.key(0))[-10:].mean())
