"""Shipped worlds as a user might write them: one flat observation, and no optional declaration."""

from jax.flatten_util import ravel_pytree

import dfarl

REQUIRED_MEMBERS = (
    *("reset", "step", "label", "alphabet", "propositions"),
    *("num_actions", "action_low", "action_high"),
)


class Flattened:
    def __init__(self, inner):
        self.inner, self.horizon = inner, inner.horizon
        for name in REQUIRED_MEMBERS:
            if hasattr(inner, name):
                setattr(self, name, getattr(inner, name))

    def observe(self, state):
        return ravel_pytree(self.inner.observe(state))[0]


def make_warehouse():
    return Flattened(dfarl.Warehouse())


def make_point_zones():
    return Flattened(dfarl.PointZones())


def make_spheres(color_count=8):
    return Flattened(dfarl.Spheres(color_count))


def make_conveyor(length=8):
    return Flattened(dfarl.Conveyor(length))
