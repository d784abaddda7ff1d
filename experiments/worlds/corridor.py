"""A corridor with a mailbox, a desk and a coffee machine along it."""

import jax
import jax.numpy as jnp


class Corridor:
    propositions = ("mail", "desk", "coffee")
    assignments = ([], ["mail"], ["desk"], ["coffee"])
    num_actions, action_names, horizon = 2, ("left", "right"), 40

    def __init__(self, length=9):
        self.length = length

    def reset(self, key):
        return jax.random.randint(key, (), 1, self.length - 1)

    def step(self, key, cell, action):
        return jnp.clip(cell + 2 * action - 1, 0, self.length - 1), jnp.bool_(False)

    def observe(self, cell):
        return jax.nn.one_hot(cell, self.length)

    def label(self, cell):
        return cell == jnp.array([0, self.length // 2, self.length - 1])
