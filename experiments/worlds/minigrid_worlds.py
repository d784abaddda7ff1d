"""MiniGrid environments as worlds. They need `pip install 'dfarl[minigrid]'`."""

import gymnasium
from minigrid.wrappers import ImgObsWrapper, RGBImgObsWrapper

from dfarl.gym import GymWorld


class Labels(gymnasium.Wrapper):
    """Adds the propositions that hold to `info`, where `GymWorld` reads them by default."""

    def step(self, action):
        *results, info = self.env.step(action)
        env = self.unwrapped
        cell = env.grid.get(*env.agent_pos)
        holds = {
            "key": env.carrying is not None and env.carrying.type == "key",
            "door": any(item and item.type == "door" and item.is_open for item in env.grid.grid),
            "goal": cell is not None and cell.type == "goal",
        }
        return *results, info | {"propositions": holds}


def make_door_key(name="MiniGrid-DoorKey-6x6-v0"):
    """The agent has a partial view of 7x7 cells. `door` holds while the door is open."""
    return GymWorld(
        lambda: Labels(ImgObsWrapper(gymnasium.make(name))),
        propositions=["key", "door", "goal"],
        horizon=gymnasium.make(name).unwrapped.max_steps,
    )


def make_image_room(process_count=0):
    """An empty room, seen from above as a 64x64 RGB image. `corner` is its top right cell."""

    class Corner(gymnasium.Wrapper):
        def step(self, action):
            *results, info = self.env.step(action)
            position = tuple(self.unwrapped.agent_pos)
            return *results, info | {
                "propositions": {"corner": position == (6, 1), "goal": position == (6, 6)}
            }

    def make_env():
        env = gymnasium.make("MiniGrid-Empty-8x8-v0", agent_start_pos=None)
        return Corner(ImgObsWrapper(RGBImgObsWrapper(env, tile_size=8)))

    return GymWorld(
        make_env, propositions=["corner", "goal"], horizon=256, process_count=process_count
    )


def make_lava_crossing():
    """A river of lava with one gap lies before the goal. Stepping into it ends the episode."""
    return make_door_key("MiniGrid-LavaCrossingS9N1-v0")
