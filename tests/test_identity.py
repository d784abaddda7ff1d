"""A run is never silently given another world or task."""

import subprocess
import sys

import jax
import numpy as np
import pytest

import dfarl
from dfarl import DfarlError, DfarlWarning, networks
from dfarl.config import world_sources, worlds
from dfarl.config.build import build_learner
from dfarl.learning import init_params
from dfarl.storage.resuming import reconcile_config
from dfarl.storage.run_directory import encode_config
from dfarl.worlds.behaviour import describe_behaviour
from dfarl.worlds.identity import take_snapshot

SOURCE = """
from pathlib import Path
import jax.numpy as jnp
import numpy as np

OFFSET = int(Path(__file__).with_name("offset.txt").read_text())

class Line:
    alphabet, num_actions, horizon = ("goal",), 2, 9

    def __init__(self, goal=3, costs=None):
        self._goal = goal + int(Path(__file__).with_name("shift.txt").read_text())
        self._costs = np.zeros(5000, "f4") if costs is None else costs

    def reset(self, key):
        return jnp.int32(0)

    def step(self, key, state, action):
        return state + 2 * action - 1, jnp.bool_(False)

    def observe(self, state):
        return jnp.asarray(self._costs)[state][None]

    def label(self, state):
        return jnp.where(state == self._goal + OFFSET, 0, 1)
"""


@pytest.fixture
def world_name(tmp_path):
    for name, text in {"line.py": SOURCE, "offset.txt": "0", "shift.txt": "0"}.items():
        (tmp_path / name).write_text(text)
    return f"{tmp_path}/line.py:Line"


def store_config(config, directory):
    directory.mkdir()
    (directory / "config.json").write_bytes(encode_config(config))
    return directory


def save_untrained(world, directory):
    parts = world, networks.RGCN(2, 1), networks.PaintedHead(width=2)
    shapes = jax.eval_shape(lambda: init_params(jax.random.key(0), *parts))
    dfarl.save_policy(
        dfarl.Policy(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes), 1.0, *parts),
        directory,
    )
    worlds._WORLDS.clear()  # as in a new process


@pytest.mark.parametrize(
    ("file_name", "old", "new"),
    [
        ("line.py", "state ==", "state >="),
        ("line.py", "2 * action - 1", "1 - 2 * action"),
        ("offset.txt", "0", "1"),
        ("shift.txt", "0", "1"),
    ],
)
def test_an_edit_that_changes_behaviour_is_another_world(world_name, tmp_path, file_name, old, new):
    before = dfarl.preset(world=world_name)
    run, path = store_config(before, tmp_path / "run"), tmp_path / file_name
    path.write_text(path.read_text().replace(old, new))
    after = dfarl.preset(world=world_name)
    assert describe_behaviour(build_learner(after).world).items() <= after.interface.items()
    with pytest.raises(DfarlError, match="code, arguments or data differ"):
        reconcile_config(run, after)
    worlds._WORLDS.clear()
    with pytest.raises(DfarlError, match="code, arguments or data differ"):
        worlds.build_world(before)
    with pytest.warns(DfarlWarning, match="not the one that this policy trained in"):
        worlds.build_world(before, world_name)


def test_a_comment_or_another_process_is_the_same_world(world_name, tmp_path):
    config = dfarl.preset(world=world_name)
    (tmp_path / "line.py").write_text("# a comment\n" + SOURCE)
    code = f"import dfarl; print(dfarl.preset(world={world_name!r}).interface)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert printed.strip() == str(config.interface)


def test_a_private_argument_is_restored_or_asked_for(world_name, tmp_path):
    make_world = world_sources.load_world_source(world_name)
    save_untrained(make_world(goal=5), tmp_path / "goal")
    assert dfarl.load_policy(tmp_path / "goal").world._goal == 5
    costs = np.zeros(5000, "f4")
    costs[2500] = 1
    save_untrained(make_world(costs=costs), tmp_path / "costs")
    with pytest.raises(DfarlError, match="pass the world to use"):
        dfarl.load_policy(tmp_path / "costs")


def test_a_changed_global_gives_a_world_new_programs(world_name):
    world = world_sources.load_world_source(world_name)()
    dfarl.preset(world=world)
    before = take_snapshot(world)
    world.label.__globals__["OFFSET"] = 2
    dfarl.preset(world=world)
    assert take_snapshot(world) != before


def test_an_unwritable_state_directory_does_not_stop_a_run(world_name, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "line.py"))
    assert build_learner(dfarl.preset(world=world_name)).world.num_actions == 2


@pytest.mark.parametrize("settings", [{"tasks": ["F a"]}, {"map": "experiments/maps/maze.txt"}])
def test_leaving_out_a_task_or_a_map_is_another_run(settings, tmp_path, monkeypatch, request):
    monkeypatch.chdir(request.config.rootpath)
    run = store_config(dfarl.preset(**settings), tmp_path / "run")
    with pytest.raises(DfarlError, match="was given, and now is not"):
        reconcile_config(run, dfarl.preset())


@pytest.mark.parametrize("command", ["eval --task Fa --map", "eval --cases", "solve Fa --map"])
@pytest.mark.parametrize("flag", ["--size 9", "--copies 1"])
def test_a_setting_that_a_map_fixes_is_refused(cli, tmp_path, command, flag):
    case = '{"map": ["@.", "ab"], "task": "F a"}'
    (tmp_path / "file").write_text(case if "cases" in command else "@.\nab")
    code, _, error = cli(*command.split(), tmp_path / "file", *flag.split())
    assert code == 1 and "the map fixes it" in error


def test_a_run_on_one_map_has_no_random_maps(request):
    run = request.config.rootpath / "tests/data/format-2/map-planner"
    with pytest.raises(DfarlError, match="no random ones"):
        dfarl.evaluate(run, maps="random")
