"""A slippery ring road with a ditch: a stochastic world that can end episodes itself."""

import jax
import jax.numpy as jnp

import dfarl


class Ring:
    alphabet, num_actions, horizon = ("home", "shop", "park"), 2, 30
    places = jnp.array([0, 3, 6])  # of the letters, on a ring of 10 cells whose cell 8 is the ditch

    def reset(self, key):
        return jax.random.randint(key, (), 0, 8)

    def step(self, key, cell, action):
        moves = jax.random.uniform(key) > 0.2
        cell = (cell + moves * (2 * action - 1)) % 10
        return cell, cell == 8

    def observe(self, cell):
        return jax.nn.one_hot(cell, 10)

    def label(self, cell):
        return jnp.append(self.places == cell, True).argmax()


dfarl.check_world(Ring())
agent = dfarl.SoftDQN(Ring(), dfarl.ReachAvoid(length=2))
state, _ = jax.jit(lambda key: agent.train(agent.init(key), 40_000))(jax.random.key(0))
report = dfarl.evaluate(agent.policy(state), task="F (park & F home)")
print("success", report["success"])
