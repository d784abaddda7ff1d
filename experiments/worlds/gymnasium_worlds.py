"""Two of Gymnasium's environments, each with a function that says what holds."""

import gymnasium

from dfarl.gym import GymWorld

TILES = {7: "shed", 63: "goal"}  # the top right and bottom right corners


def frozen_lake():
    """Slippery, 8 x 8. Falling into a hole terminates the environment, and so loses the task."""
    return GymWorld(
        lambda: gymnasium.make("FrozenLake8x8-v1"),
        propositions=["shed", "goal"],
        label=lambda tile, info: [TILES[tile]] if tile in TILES else [],
        assignments=[[], ["shed"], ["goal"]],
    )


def mountain_car():
    def label(observation, info):
        position = observation[0]
        return ["left"] if position < -0.9 else ["flag"] if position >= 0.45 else []

    return GymWorld(
        lambda: gymnasium.make("MountainCarContinuous-v0"),
        propositions=["left", "flag"],
        label=label,
        assignments=[[], ["left"], ["flag"]],
    )


def make_discrete_mountain_car():
    return GymWorld(
        lambda: gymnasium.make("MountainCar-v0", max_episode_steps=500),
        propositions=["left", "flag"],
        label=lambda observation, info: [observation[0] < -0.9, observation[0] >= 0.5],
    )


def make_taxi():
    """`aboard` holds while the passenger is in the taxi, and `delivered` at the destination."""
    decode = gymnasium.make("Taxi-v4").unwrapped.decode

    def label(observation, info):
        *_, passenger, destination = decode(observation)
        return {"aboard": passenger == 4, "delivered": passenger == destination}

    return GymWorld(lambda: gymnasium.make("Taxi-v4"), ["aboard", "delivered"], label)


def make_acrobot():
    """`left` and `right` hold while the tip is above the pivot, on that side."""

    def label(observation, info):
        cos_1, sin_1, cos_2, sin_2 = observation[:4]
        x = sin_1 + sin_1 * cos_2 + cos_1 * sin_2
        is_high = cos_1 + cos_1 * cos_2 - sin_1 * sin_2 < 0
        return [is_high and x < 0, is_high and x > 0]

    return GymWorld(lambda: gymnasium.make("Acrobot-v1"), ["left", "right"], label)
