"""A user's own world, from a file and as an object."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from references import accepted_at

import dfarl
from dfarl import DfarlError, networks
from dfarl.config import worlds
from dfarl.learning import init_params

CORRIDOR = Path(__file__).parent.parent / "experiments" / "worlds" / "corridor.py"
SMALL = "--preset general --set world.length=5 --set encoder.rounds=1 --width 32 --task-states 10"
SMALL += " --steps 4000 --eval-every 4000 --eval-episodes 16"


class Dial:
    """Its state holds a key, its observation is a dict, and both marks can hold at once."""

    propositions, num_actions, horizon = ("high", "even"), 2, 8

    def __init__(self, top=4, assignments=None):
        self.top, self.assignments = top, assignments

    def reset(self, key):
        return {"value": jnp.int32(1), "key": key}

    def step(self, key, state, action):
        return state | {"value": jnp.clip(state["value"] + 2 * action - 1, 0, self.top)}, False

    def observe(self, state):
        return {"value": state["value"], "marks": self.label(state)}

    def label(self, state):
        return jnp.array([state["value"] > 2, state["value"] % 2 == 0])


@pytest.fixture(scope="module")
def corridor(cli, tmp_path_factory):
    directory = tmp_path_factory.mktemp("corridor")
    source = directory / "corridor.py"
    source.write_text(f"open({str(directory / 'ran')!r}, 'w').close()\n" + CORRIDOR.read_text())
    code, _, error = cli(
        "train", "--world", f"{source}:Corridor", "--out", directory / "run", *SMALL.split()
    )
    assert code == 0, error
    return directory


def test_a_world_in_a_file_is_scored_recorded_solved_and_drawn(cli, corridor, tmp_path):
    run, task = corridor / "run", "!coffee U (mail & F coffee)"
    first = cli(
        "eval", run, "--task", task, "--episodes", 64, "--record", tmp_path / "record", "--json"
    )
    assert json.loads(first[1])["success"] > 0.95
    for record in map(json.loads, (tmp_path / "record").read_text().splitlines()):
        cell, labels = record["start"], []
        for action in record["actions"]:
            cell = min(max(cell + (1 if action == "right" else -1), 0), 4)
            labels.append({0: {"mail"}, 2: {"desk"}, 4: {"coffee"}}.get(cell, set()))
        assert accepted_at(record["task"], labels) == (len(labels) if record["success"] else None)
    assert (
        json.loads(cli("eval", run, "--cases", tmp_path / "record", "--json")[1])["success"] > 0.95
    )
    assert "success after" in cli("solve", task, "--run", run, "--out", tmp_path / "path.gif")[1]
    assert Image.open(tmp_path / "path.gif").n_frames > 4


def test_a_run_directory_runs_no_code_that_the_user_has_not_named(
    cli, corridor, tmp_path, monkeypatch
):
    copied_run = shutil.copytree(corridor / "run", tmp_path / "run")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    (corridor / "ran").unlink()
    code = "from dfarl.cli import main; main(['plot', 'run']); main(['eval', 'run'])"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert "pass --world" in done.stderr and (tmp_path / "curves.png").exists()
    assert not (corridor / "ran").exists()
    assert dfarl.load_policy(copied_run, world=f"{corridor}/corridor.py:Corridor").world.length == 5
    assert dfarl.load_policy(copied_run).world.length == 5
    with pytest.raises(DfarlError, match="its symbols were"):
        dfarl.load_policy(copied_run, world=Dial())


def test_a_world_object_trains_extends_and_is_distinguished_from_another(tmp_path):
    def config(world, steps):
        small = {"encoder.rounds": 1, "encoder_width": 4, "width": 8, "envs": 4, "eval_episodes": 4}
        return dfarl.preset(world=world, tasks=["F (high & even)"], steps=steps, **small)

    dfarl.train(config(Dial(), 300), tmp_path / "run", progress=False)
    assert (
        dfarl.train(config(Dial(), 600), tmp_path / "run", progress=False).metrics[-1]["step"]
        == 600
    )
    with pytest.raises(DfarlError, match="top is 4, not 6"):
        dfarl.train(config(Dial(6), 900), tmp_path / "run")
    dfarl.evaluate(tmp_path / "run", episodes=2, record=tmp_path / "record")
    assert dfarl.evaluate(tmp_path / "run", cases=tmp_path / "record")["episodes"] == 2
    with pytest.raises(DfarlError, match=r"high\+even, which is not among the world's assignments"):
        config(Dial(assignments=[[], ["high"], ["even"]]), 300)


def test_a_policy_is_saved_and_loaded_without_pickle(tmp_path, monkeypatch):
    class Own(networks.PaintedHead):
        pass

    world, key = Dial(5), jax.random.key(0)
    view, task = world.observe(world.reset(key)), dfarl.as_dfa("F high", world)
    for name, head in {"plain": networks.PaintedHead(width=8), "own": Own(width=8)}.items():
        parts = world, networks.RGCN(4, 1), head
        policy = dfarl.Policy(jax.jit(lambda parts=parts: init_params(key, *parts))(), 0.5, *parts)
        dfarl.save_policy(policy, tmp_path / name)
        monkeypatch.setattr(worlds, "_WORLDS", {})  # as in a new process
        loaded = dfarl.load_policy(tmp_path / name, head=head if name == "own" else None)
        np.testing.assert_array_equal(loaded.q_values(view, task), policy.q_values(view, task))
    with pytest.raises(DfarlError, match="pass it to load_policy as head="):
        dfarl.load_policy(tmp_path / "own")
    with pytest.raises(DfarlError, match="already exists"):
        dfarl.save_policy(policy, tmp_path / "own")
