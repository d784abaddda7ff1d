"""gymnax's pendulum, whose torque is too weak to lift it without swinging."""

import gymnax

import dfarl


def label(observation, state):
    height = observation[0]
    return {"upright": height > 0.95, "hanging": height < -0.95}


pendulum = dfarl.GymnaxWorld(
    gymnax.make("Pendulum-v1")[0],
    propositions=["upright", "hanging"],
    label=label,
    assignments=[[], ["upright"], ["hanging"]],
)
