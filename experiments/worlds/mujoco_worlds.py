"""Two of Gymnasium's MuJoCo environments. They need `pip install 'dfarl[mujoco]'`."""

import gymnasium
import numpy as np

from dfarl.gym import GymWorld

DISCS = {"red": (0.0, 0.15), "green": (-0.12, -0.08), "blue": (0.1, -0.1)}
DISC_RADIUS = 0.03


def make_reacher():
    """A two-joint arm, and three discs on the table that its fingertip can touch."""

    def label(observation, info):
        fingertip = observation[4:6] + observation[8:10]  # the target, and the offset from it
        return [name for name in DISCS if np.hypot(*(fingertip - DISCS[name])) < DISC_RADIUS]

    return GymWorld(
        lambda: gymnasium.make("Reacher-v5", max_episode_steps=150),
        propositions=list(DISCS),
        label=label,
        assignments=[[], *([name] for name in DISCS)],
    )


def make_half_cheetah():
    """`east` holds 2 m ahead of the start, and `west` 2 m behind it."""
    return GymWorld(
        lambda: gymnasium.make("HalfCheetah-v5", exclude_current_positions_from_observation=False),
        propositions=["east", "west"],
        label=lambda observation, info: [observation[0] > 2, observation[0] < -2],
        assignments=[[], ["east"], ["west"]],
    )


def make_swimmer():
    """`east` holds 1 m ahead of the start, and `west` behind the start."""
    return GymWorld(
        lambda: gymnasium.make("Swimmer-v5", exclude_current_positions_from_observation=False),
        propositions=["east", "west"],
        label=lambda observation, info: [observation[0] > 1, observation[0] < 0],
        assignments=[[], ["east"], ["west"]],
    )
