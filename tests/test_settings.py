import dataclasses

import pytest

import dfarl
from dfarl.config.presets import CONSTRAINT_RULES, DEFAULT_RULES
from dfarl.config.resolution import resolve_config
from dfarl.config.schema import find_differences

RULES = [*DEFAULT_RULES, *CONSTRAINT_RULES]


@pytest.mark.parametrize(
    ("settings", "horizon"),
    [
        ({}, 20),
        ({"length": 10}, 40),
        ({"size": 9}, 40),
        ({"name": "paper", "length": 12}, 20),
        ({"length": 12, "horizon": 7}, 7),
    ],
)
def test_the_horizon_fits_the_tasks(settings, horizon):
    assert dfarl.preset(**settings).horizon == horizon


def test_a_sweep_varies_only_what_it_names_or_must():
    def differing(name, preset="default", **values):
        return set(
            find_differences([resolve_config(preset, {}, {name: v}) for v in values["of"]])[0]
        )

    assert differing("relabel", of=["none", "counterfactual"]) == {
        "relabel",
        "focus",
        "relabeler.arrivals",
        "relabeler.dwelling",
        "relabeler.balance",
        "relabeler.feasible",
        "relabeler.terminations",
    }
    assert differing("length", of=[3, 12]) == {"length", "horizon"}
    assert "head" in differing("encoder", "general", of=["rgcn", "symmetric"])
    assert dfarl.preset(relabel="none").steps != dfarl.preset().steps


def test_any_option_can_be_set_and_read():
    config = dfarl.preset(**{"encoder.rounds": 3}, rgcn_start="quiet")
    assert (config["encoder.rounds"], config["encoder.loud"], config.rgcn_start) == (
        3,
        False,
        "quiet",
    )
    assert dfarl.Config(steps=5) == dfarl.preset(steps=5)
    changed = dataclasses.replace(config, discount=0.5)
    assert find_differences([config, changed]) == [{"discount": 0.9}, {"discount": 0.5}]


def test_defaults_follow_from_a_worlds_members_and_not_from_its_name():
    class Renamed(dfarl.FlatWorld):
        pass

    assert not any({"world", "world.kind"} & rule.when.keys() for rule in RULES)
    shipped, renamed = (dfarl.preset("general", world=w).options for w in ("flatworld", Renamed))
    assert renamed == {**shipped, "world.kind": renamed["world.kind"]}
    assert renamed["world.kind"] != "flatworld" and renamed["head.kind"] == "outcome"


def test_outcomes_are_favoured_only_where_nothing_is_random():
    assert dfarl.preset().focus > 1 and dfarl.preset(slip=0.1).focus == 1
