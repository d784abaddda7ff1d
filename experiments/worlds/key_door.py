"""Two rooms, a key and a door. `carrying` holds along with the places."""

import jax
import jax.numpy as jnp

KEY, DOOR, GOAL, LAVA, BIN = (0, 0), (3, 4), (6, 7), (3, 2), (6, 0)
MOVES = jnp.array([(-1, 0), (1, 0), (0, -1), (0, 1)])


class KeyDoor:
    """A wall down column 4 has one door. The bin takes the key away."""

    propositions = ("carrying", "door", "goal", "lava", "bin")
    assignments = (
        *[set(), {"lava"}, {"bin"}, {"door"}, {"goal"}],
        *[{"carrying", *place} for place in ([], ["lava"], ["door"], ["goal"])],
    )
    num_actions, horizon = 4, 60

    def reset(self, key):
        return {"cell": jax.random.randint(key, (2,), 1, jnp.array([6, 4])), "carrying": False}

    def step(self, key, state, action):
        cell = jnp.clip(state["cell"] + MOVES[action], 0, jnp.array([6, 7]))
        cell = jnp.where((cell[1] == 4) & ~at(cell, DOOR), state["cell"], cell)
        carrying = (state["carrying"] | at(cell, KEY)) & ~at(cell, BIN)
        return {"cell": cell, "carrying": carrying}, jnp.bool_(False)

    def observe(self, state):
        return {"cell": jax.nn.one_hot(state["cell"], 8).ravel(), "carrying": state["carrying"]}

    def label(self, state):
        places = [at(state["cell"], place) for place in (DOOR, GOAL, LAVA, BIN)]
        return jnp.array([state["carrying"], *places])


def at(cell, place):
    return (cell == jnp.array(place)).all()
