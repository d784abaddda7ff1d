"""A point with momentum in a box, pushed along each axis at once."""

import jax
import jax.numpy as jnp
import numpy as np


class PointMass:
    """Each region is a corner of the box, and takes every axis to reach."""

    alphabet, horizon = ("a", "b", "c"), 150

    def __init__(self, dimensions=6):
        self.action_low, self.action_high = -np.ones(dimensions), np.ones(dimensions)
        axes = np.arange(dimensions)
        self.corners = np.where([axes >= 0, axes % 2 == 0, axes < dimensions // 2], 1.0, -1.0)

    def reset(self, key):
        position = jax.random.uniform(key, self.action_low.shape, minval=-0.5, maxval=0.5)
        return position, jnp.zeros_like(position)

    def step(self, key, state, action):
        position = jnp.clip(state[0] + 0.7 * state[1] + 0.04 * action, -1, 1)
        return (position, position - state[0]), jnp.bool_(False)

    def observe(self, state):
        return jnp.concatenate([state[0], 5 * state[1]])

    def label(self, state):
        return jnp.append((state[0] * self.corners > 0.2).all(1), True).argmax()
