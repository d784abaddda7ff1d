"""An xminigrid environment as a world, in a few lines. Needs `pip install xminigrid`."""

import jax
import jax.numpy as jnp
import xminigrid
from xminigrid.core.constants import NUM_COLORS, NUM_TILES, Tiles


class DoorKey:
    """Its `step` never resets, so an episode keeps its last observation."""

    propositions = ("carrying", "open", "goal")

    def __init__(self, name="MiniGrid-DoorKey-5x5"):
        self.env, self.params = xminigrid.make(name)
        self.num_actions, self.horizon = self.env.num_actions(self.params), 60

    def reset(self, key):
        return self.env.reset(self.params, key)

    def step(self, key, timestep, action):
        timestep = self.env.step(self.params, timestep, action)
        return timestep, timestep.discount == 0  # running out of time leaves the discount at 1

    def observe(self, timestep):
        tiles, colours = jnp.unstack(timestep.observation, axis=-1)
        view = [jax.nn.one_hot(tiles, NUM_TILES), jax.nn.one_hot(colours, NUM_COLORS)]
        return jnp.concatenate(view, -1), self.label(timestep)

    def label(self, timestep):
        tiles, agent = timestep.state.grid[..., 0], timestep.state.agent
        is_open, at_goal = (tiles == Tiles.DOOR_OPEN).any(), tiles[*agent.position] == Tiles.GOAL
        return jnp.array([agent.pocket[0] == Tiles.KEY, is_open, at_goal])
