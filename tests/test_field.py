"""The policies that ship for the field's worlds, replayed in simulators that use none of dfarl."""

import json
import math

import pytest
from PIL import Image
from references import accepted_at

import dfarl

DISCS = {
    "red": [(-1.4, 0.55, 0.4), (0.5, -1.3, 0.35)],
    "magenta": [(-1.1, 1.1, 0.5)],
    "yellow": [(-1, -1.2, 0.3)],
    "orange": [(-1.53, -0.5, 0.32)],
    "blue": [(0.1, 0, 0.8)],
    "green": [(0.7, 0.7, 0.5), (1.5, -0.75, 0.4)],
    "aqua": [(0.8, 0.2, 0.3)],
}


def get_colours(place, discs):
    return {name for name in discs for x, y, r in discs[name] if abs(place - complex(x, y)) < r}


def walk_flatworld(record):
    place = complex(*record["start"]["position"])
    for action in record["actions"]:
        assert round(math.hypot(*action), 9) in (0, 1)
        place += 0.08 * complex(*action)
        yield get_colours(place, DISCS)


def drive_robot(record, purple_removes_green):
    start = record["start"]
    discs = {name: [(x, y, 0.4) for x, y in pair] for name, pair in start["zones"].items()}
    place, velocity, angle = complex(*start["position"]), 0, start["angle"]
    for thrust, turn in record["actions"]:
        velocity = 0.92 * (velocity + 0.1 * thrust * complex(math.cos(angle), math.sin(angle)))
        place, angle = place + 0.05 * velocity, angle + 0.15 * turn
        yield (held := get_colours(place, discs))
        if purple_removes_green and "purple" in held:
            discs["green"] = []


@pytest.mark.parametrize(
    ("world", "task", "simulate"),
    [
        ("flatworld", "!blue U (yellow & F (green & aqua))", walk_flatworld),
        ("zone-env", "!red U (purple & F green)", lambda record: drive_robot(record, False)),
        ("zone-env-nm", "F purple & F (red & F green)", lambda record: drive_robot(record, True)),
    ],
)
def test_shipped_policies_succeed_and_their_records_replay(world, task, simulate, tmp_path):
    report = dfarl.evaluate(world=world, task=task, episodes=64, record=tmp_path / "record")
    assert report["success"] > 0.9
    for record in map(json.loads, (tmp_path / "record").read_text().splitlines()):
        labels = list(simulate(record))
        assert labels == [set(label.split("+")) - {"."} for label in record["labels"]]
        assert accepted_at(record["task"], labels) == (len(labels) if record["success"] else None)


def test_the_warehouse_policy_serves_conjunctions_and_never_ending_tasks():
    options = {"world": "warehouse", "episodes": 16, "horizon": 500}
    conjunction = {"all": ["F (vase & region_a)", "!region_b U crate"]}
    assert dfarl.evaluate(task=conjunction, **options)["success"] > 0.85
    assert dfarl.evaluate(task="FG (vase & door)", forever=True, **options)["laps"] > 250


def test_the_robot_stays_in_a_zone(cli, tmp_path):
    arguments = "FG yellow", "--forever", "--world", "zone-env-nm", "--horizon", 250, "--json"
    record = json.loads(cli("solve", *arguments, "--out", tmp_path / "robot.gif")[1])
    stays = [held == {"yellow"} for held in drive_robot(record, True)]
    assert record["laps"] == stays[::-1].index(False) > 100
    assert Image.open(tmp_path / "robot.gif").n_frames > 10


def test_the_network_stays_in_a_zone_without_stall_recovery():
    policy = dfarl.load_policy("zone-env-nm").replace(patience=0)
    report = dfarl.evaluate(policy, task="FG green", forever=True, episodes=64)
    assert report["laps"] > 600  # about 400 without the relabeler's `dwelling`
