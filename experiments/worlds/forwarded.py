"""Shipped worlds behind a class of the user's own, which should train exactly as they do."""

import dfarl

DOCUMENTED_MEMBERS = (
    *("reset", "step", "observe", "label", "alphabet", "propositions", "assignments"),
    *("num_actions", "action_low", "action_high", "action_names", "horizon", "horizon_for"),
    *("channels", "torus", "momentary", "views", "optimum", "draw"),
)


class Forwarded:
    """Has only those documented members that the world `inner` has."""

    def __init__(self, inner):
        for name in DOCUMENTED_MEMBERS:
            if hasattr(inner, name):
                setattr(self, name, getattr(inner, name))


def make_flatworld():
    return Forwarded(dfarl.FlatWorld())


def make_zone_env_nm():
    return Forwarded(dfarl.ZoneEnvNM())
