"""Runs that release 0.2 (commit 9f40920) stored, for each encoder, head and kind of world.

Never regenerate them: every later release must open, score and extend them. `expected.json` has
each run's flags, and what that release computed from it, with scores over 2,000 episodes.
"""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import dfarl
from dfarl.config.flags import KINDS
from dfarl.config.worlds import describe_interface
from dfarl.storage import archive
from dfarl.worlds.protocol import get_observation_shapes

STORED = Path(__file__).parent / "data" / "format-2"
EXPECTED = json.loads((STORED / "expected.json").read_text())
KINDS_SINCE_0_3 = {
    "tasks": {"conjunctions"},
    "combiner": {"pooling"},
    "world": {"point-zones", "warehouse", "spheres", "conveyor"},
    "encoder": {"skills"},
    "head": {"attention", "landmark", "normalized", "actor-critic", "skills"},
    "learner": {"actor-critic", "skills"},
}


@pytest.fixture(autouse=True)
def enter_project(monkeypatch, request):
    monkeypatch.chdir(request.config.rootpath)  # the flags name its example worlds and maps


def make_observation(world):
    """Return numbers that depend on no random generator."""
    return jax.tree.map(
        lambda leaf: np.float32(np.arange(leaf.size).reshape(leaf.shape) % 7 == 0),
        get_observation_shapes(world),
    )


def test_the_stored_runs_cover_every_kind_of_part():
    configs = [dfarl.load_run(STORED / name).config for name in EXPECTED]
    for part, kinds in KINDS.items():
        missing = kinds.keys() - {config[f"{part}.kind"] for config in configs}
        assert missing == KINDS_SINCE_0_3.get(part, set()), part


@pytest.mark.parametrize(
    ("name", "digest"),
    [
        ("GridWorld", "42697a2f994a22bf"),
        ("ZonesWorld", "ac0ba24aa1539e8a"),
        ("FlatWorld", "19f09d2cdf41b4a1"),
        ("ZoneEnv", "1f72ff3a10fe5ddc"),
        ("ZoneEnvNM", "1f72ff3a10fe5ddc"),
    ],
)
def test_a_shipped_world_object_keeps_its_digest(name, digest):
    """`save_policy` stored this hash of the class's public data, so that data must not change."""
    assert describe_interface(getattr(dfarl, name)(), "grid", given=True)["contents"] == digest


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_policy_has_its_q_values(name):
    expected = EXPECTED[name]
    policy = dfarl.load_policy(STORED / name, world=expected["world"])
    task = dfarl.as_dfa(expected["task"], policy.world)
    q_values = policy.q_values(make_observation(policy.world), task)
    np.testing.assert_allclose(q_values, expected["q_values"], rtol=1e-4, atol=1e-6)


@pytest.mark.integration
@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_run_scores_no_worse_and_trains_further(name, cli, tmp_path):
    expected, run = EXPECTED[name], shutil.copytree(STORED / name, tmp_path / "run")
    report = dfarl.evaluate(
        run,
        task=expected["task"],
        world=expected["world"],
        episodes=2000,
        horizon=expected["horizon"],
    )
    # The policy's random stream is not part of the format, so this allows for sampling error.
    success, mean_steps = expected["scores"]
    assert report["success"] > success - 0.035
    if dfarl.load_run(run).config.hold == 1:  # release 0.2 repeated no action when it scored
        assert report["mean_steps"] == pytest.approx(mean_steps, rel=0.1)

    rows, before = dfarl.load_run(run).metrics, archive.read(run / "checkpoint-0.npz")
    code, _, error = cli("train", "--out", run, *expected["flags"].split(), "--steps", 120)
    assert code == 0, error
    *old_rows, new_row = dfarl.load_run(run).metrics
    assert old_rows == rows and new_row["step"] == 120 and np.isfinite(new_row["loss"])
    after = archive.read(run / "checkpoint-0.npz")
    assert after.keys() == {*before, "state/hyper/action_temperature"}
    assert after["state/rounds"] > before["state/rounds"] > 0
    changes = [
        abs(after[key] - before[key]).max() for key in after if key.startswith("state/params")
    ]
    assert 0 < max(changes) < 0.5  # the weights have moved on from the stored ones
