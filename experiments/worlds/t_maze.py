"""A T-maze. Only the first observation shows which arm is the goal, so it needs `--history`."""

import dataclasses

import jax
import jax.numpy as jnp


@dataclasses.dataclass(frozen=True)
class TMaze:
    """The junction is `length` steps from the start. Entering an arm ends the episode.

    The actions are forward, left and right. The last two do nothing before the junction.
    """

    length: int = 6

    alphabet, num_actions, horizon = ("goal", "trap"), 3, 20

    def reset(self, key):
        return {"cue": jax.random.randint(key, (), 1, 3), "cell": jnp.int32(0), "arm": jnp.int32(0)}

    def step(self, key, state, action):
        arm = jnp.where(state["cell"] == self.length, action, 0)
        cell = jnp.minimum(state["cell"] + (action == 0), self.length)
        return state | {"cell": cell, "arm": arm}, arm > 0

    def observe(self, state):
        cue = jax.nn.one_hot(state["cue"] - 1, 2) * (state["cell"] == 0)
        return jnp.append(cue, state["cell"] == self.length)

    def label(self, state):
        return jnp.where(state["arm"] == 0, 2, state["arm"] != state["cue"])
