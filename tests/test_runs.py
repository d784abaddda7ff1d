"""Run directories: resuming, refusing, sweeping and sharding."""

import dataclasses
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import filelock
import jax
import numpy as np
import pytest
from references import replay_record

import dfarl
from dfarl import DfarlError
from dfarl.config.build import build_learner
from dfarl.config.flags import RawValue
from dfarl.plotting.curves import compute_mean_curve
from dfarl.storage import archive
from dfarl.storage.checkpoints import read_state
from dfarl.storage.resuming import reconcile_config
from dfarl.training import devices
from dfarl.training.programs import get_state_shapes

# A run that an earlier release stored. Never regenerate it: every later release must open it.
STORED = Path(__file__).parent / "data" / "format-1"
TINY = {
    **{"size": 4, "letters": 3, "copies": 1, "horizon": 6, "length": 2, "maps": "fixed"},
    **{"encoder": "symmetric", "encoder_width": 4, "channels": 2, "width": 8, "depth": 1},
    **{"relabel": "hindsight", "envs": 4, "buffer_size": 60, "batch_tasks": 4, "batch_steps": 2},
    **{"updates": 2, "eval_episodes": 16, "eval_every": 40, "steps": 80, "schedule": "constant"},
    "seeds": 3,
}


def make_tiny_config(**changes):
    return dfarl.preset(**TINY | changes)


def make_command(out, *extra, **changes):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in (TINY | changes).items()]
    return ["train", "--out", str(out), *flags, *extra]


def launch(arguments, prelude="", **environment):
    code = f"import gc, sys\ngc.disable()\n{prelude}\nfrom dfarl.cli import main\nsys.exit(main())"
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.Popen([sys.executable, "-c", code, *arguments], env=environment, **streams)


def read_contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.name != ".lock"}


def read_results(directory):
    rows = [row | {"seconds": 0} for row in dfarl.load_run(directory).metrics]
    return rows, archive.read(directory / "weights.npz")


def assert_close(directory, other):
    (rows, weights), (other_rows, other_weights) = read_results(directory), read_results(other)
    assert rows == [pytest.approx(row, abs=1e-5) for row in other_rows]
    for name, array in weights.items():
        np.testing.assert_allclose(array, other_weights[name], atol=1e-4)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return dfarl.train(make_tiny_config(), tmp_path_factory.mktemp("run"), progress=False).folder


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(STORED, tmp_path / "run"))


def test_a_run_directory_has_the_documented_files(unbroken, tmp_path):
    assert {"config.json", "weights.npz", "metrics.csv", "curves.png"} < read_contents(
        unbroken
    ).keys()
    run = dfarl.load_run(unbroken)
    assert run.config == make_tiny_config()
    steps = [(row["step"], row["seed"]) for row in run.metrics]
    assert steps == [(step, seed) for step in (0, 40, 80) for seed in range(3)]
    report = dfarl.evaluate(unbroken, episodes=20, record=tmp_path / "record")
    lines = [json.loads(line) for line in (tmp_path / "record").read_text().splitlines()]
    assert report["maps"] == "training" and len({tuple(line["map"]) for line in lines}) == 3
    assert [line["success"] for line in lines] == [bool(replay_record(line)) for line in lines]
    assert dfarl.evaluate(unbroken, episodes=20, maps="random")["maps"] == "new"


def test_a_stored_run_opens_whole_and_extends(stored):
    before, weights = read_results(stored)
    policy = dfarl.load_policy(stored, member=2)
    view = np.eye(4, dtype=np.float32)[np.arange(16).reshape(4, 4) % 3]
    q_values = jax.jit(policy.q_values)(view, dfarl.as_dfa("!c U (a & F b)", "abc"))
    np.testing.assert_allclose(q_values, [0.257079, 0.244466, 0.254282, 0.255196], atol=1e-5)
    longer = dataclasses.replace(dfarl.load_run(stored).config, steps=120)
    dfarl.train(longer, stored, progress=False)
    rows, new_weights = read_results(stored)
    assert rows[:-3] == before and [row["step"] for row in rows[-3:]] == [120] * 3
    np.testing.assert_array_equal(new_weights["home/cells"], weights["home/cells"])


@pytest.mark.parametrize(
    ("name", "flags", "task", "scores"),
    [
        (
            "general",
            "--preset general --size 4 --letters 3 --copies 1 --horizon 6 --task-states 10",
            "F a",
            (0.712, 7.45),
        ),
        ("zones", "--world zones --horizon 10", "F red", (0.2175, 7.57)),
    ],
)
def test_format_1_scores_as_it_did_and_resumes_by_its_command(name, flags, task, scores, tmp_path):
    directory = shutil.copytree(f"{STORED}-{name}", tmp_path / "run")
    report = dfarl.evaluate(directory, task=task, episodes=2000, horizon=20)
    assert (report["success"], report["mean_steps"]) == pytest.approx(scores, rel=0.07, abs=0.03)
    flags += (
        " --encoder-width 4 --width 8 --envs 4 --buffer-size 60 --batch-tasks 2 --batch-steps 4"
    )
    flags += " --updates 2 --replay-ratio 2 --eval-episodes 8 --eval-every 40 --steps 120"
    words = iter(flags.replace("--", "").replace("-", "_").split())
    settings = {name: RawValue(value) for name, value in zip(words, words, strict=True)}
    config = reconcile_config(
        directory, dfarl.preset(settings.pop("preset", "default"), **settings)
    )
    assert (config.steps, config["head.scale"], config.gap) == (120, "linear", 0)
    assert read_state(directory, 0, get_state_shapes(build_learner(config))).steps == [80]


def test_format_2_opens_whole():
    directory = STORED.with_name("format-2-flatworld")
    policy = dfarl.load_policy(directory)
    task = dfarl.as_dfa("!red U (blue & F green)", policy.world)
    q_values = policy.q_values(np.float32([-1, 0.5]), task)
    np.testing.assert_allclose(q_values[:4], [0.019215, 0.013597, 0.015084, 0.016618], atol=1e-5)
    state = read_state(
        directory, 0, get_state_shapes(build_learner(dfarl.load_run(directory).config))
    )
    assert state.steps == [80] and state.buffers[0].episodes.repeats.extra.any()


def test_a_run_opens_without_an_option_that_was_added_later(unbroken, tmp_path):
    directory = shutil.copytree(unbroken, tmp_path / "run")
    config = json.loads((directory / "config.json").read_text())
    del config["learner"]["hold"], config["encoder"]["rounds"], config["world"]["slip"]
    (directory / "config.json").write_text(json.dumps(config))
    assert dfarl.evaluate(directory, episodes=20) == dfarl.evaluate(unbroken, episodes=20)
    assert (
        dfarl.train(make_tiny_config(), directory, progress=False).metrics
        == dfarl.load_run(unbroken).metrics
    )


def test_deleted_weights_come_back_from_the_checkpoint(stored, cli):
    before = archive.read(stored / "weights.npz")
    (stored / "weights.npz").unlink()
    assert jax.tree.leaves(dfarl.load_policy(stored).params)[0].shape
    assert cli(*make_command(stored))[0] == 0
    np.testing.assert_equal(archive.read(stored / "weights.npz"), before)


def test_a_fixed_map_keeps_its_letters(cli):
    code, _, error = cli("solve", "F d", "--run", STORED, "--letters", 4)
    assert code == 1 and "letters cannot change" in error


def test_running_a_finished_run_again_changes_nothing(stored, cli):
    before = read_contents(stored)
    assert cli(*make_command(stored))[0] == 0
    assert read_contents(stored) == before


KILL_AT_WRITE = """
import os, dfarl.training.loop
dfarl.training.loop.SAVE_SECONDS, replace, writes = 0, os.replace, []
def die_instead(source, target):
    writes.append(os.path.basename(target))
    if writes.count("checkpoint-0.npz") == 3:
        os.kill(os.getpid(), 9)
    replace(source, target)
os.replace = die_instead
"""


def test_a_run_killed_while_saving_resumes_exactly(unbroken, tmp_path):
    assert launch(make_command(tmp_path), KILL_AT_WRITE).wait(240) == -signal.SIGKILL
    assert archive.read(tmp_path / "checkpoint-0.npz")["step"] == 40
    dfarl.train(make_tiny_config(), tmp_path, progress=False)
    np.testing.assert_equal(read_results(tmp_path), read_results(unbroken))


def test_sigterm_saves_and_exits(unbroken, tmp_path):
    process = launch(make_command(tmp_path, steps=10**8))
    while not (tmp_path / "checkpoint-0.npz").exists() and process.poll() is None:
        time.sleep(0.02)
    process.terminate()
    assert process.wait(120) == 128 + signal.SIGTERM
    rows = read_results(tmp_path)[0]
    assert rows[-1]["step"] == archive.read(tmp_path / "checkpoint-0.npz")["step"] > 0
    assert rows[:6] == read_results(unbroken)[0][:6]


def flip_a_byte(directory):
    data = bytearray((directory / "checkpoint-0.npz").read_bytes())
    data[data.index(b'"optimal_success"')] ^= 1
    (directory / "checkpoint-0.npz").write_bytes(data)


def edit_config(directory, **changes):
    config = json.loads((directory / "config.json").read_text())
    (directory / "config.json").write_text(json.dumps(config | changes))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda run: edit_config(run, discount=0.5), "discount is 0.5, not 0.9"),
        (lambda run: edit_config(run, steps=999), "steps is 999, not 120"),
        (lambda run: edit_config(run, format=3), "format version 3 is newer"),
        (lambda run: (run / "config.json").unlink(), "is not a dfarl run"),
        (lambda run: (run / "checkpoint-0.npz").unlink(), "would overwrite"),
        (lambda run: os.truncate(run / "checkpoint-0.npz", 999), "corrupt"),
        (flip_a_byte, "corrupt"),
        (lambda run: filelock.FileLock(run / ".lock").acquire(), "another process .* delete"),
    ],
)
def test_a_refused_run_leaves_its_files_unchanged(stored, cli, damage, cause):
    held = damage(stored)  # noqa: F841 (a lock lasts as long as this name)
    before = read_contents(stored)
    code, _, error = cli(*make_command(stored, steps=120))
    assert code == 1 and re.search(cause, error)
    assert read_contents(stored) == before


def test_a_full_disk_leaves_the_files_unchanged(stored, monkeypatch):
    written = []

    def full(descriptor):
        written.append(descriptor)
        if len(written) > 3:  # there is room for the settings, and none for the checkpoint
            raise OSError(28, "No space left on device")

    before = read_contents(stored)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(DfarlError, match="No space left"):
        dfarl.train(make_tiny_config(steps=120), stored, progress=False)
    assert read_contents(stored) == before


def test_divergence_stops_a_run(tmp_path):
    with pytest.raises(DfarlError, match="not finite at step 40"):
        dfarl.train(make_tiny_config(learning_rate=3e38), tmp_path, progress=False)
    for use in (dfarl.evaluate, dfarl.load_policy, lambda run: dfarl.solve("F a", run)):
        with pytest.raises(DfarlError, match="diverged"):
            use(tmp_path)


def test_a_sweep_runs_in_slices_and_continues_after_a_member_diverges(unbroken, tmp_path):
    vary, rest = (
        {"learning_rate": [3e38, make_tiny_config().learning_rate], "depth": [1]},
        TINY.copy(),
    )
    del rest["depth"]
    table = dfarl.sweep(vary, tmp_path, parallel=3, tensorboard=True, progress=False, **rest)
    assert len(list(tmp_path.glob("depth=1/checkpoint-*"))) == 2
    assert len(list(tmp_path.glob("depth=1/tensorboard/*/events*"))) == 6
    assert len((tmp_path / "results.csv").read_text().splitlines()) == 1 + len(table)
    assert [row["diverged"] for row in table if row["learning_rate"] > 1] == [0] * 3 + [1] * 3
    losses = [row["loss"] for row in table if row["learning_rate"] < 1]
    assert losses == [row["loss"] for row in read_results(unbroken)[0]]
    with pytest.warns(dfarl.DfarlWarning, match="diverged"):
        report = dfarl.evaluate([tmp_path, unbroken], episodes=20)
    assert len(report["diverged"]) == 3 and [row["seeds"] for row in report["rows"]] == [3, 3]
    own = [member["success"] for member in report["members"][:3]]
    assert report["success"] is None and report["rows"][0]["success"] == pytest.approx(
        np.mean(own), abs=1e-6
    )
    assert report["rows"][0]["success_error"] == pytest.approx(np.std(own) / 2**0.5, abs=1e-6)
    with pytest.raises(DfarlError, match="a different sweep"):
        dfarl.sweep({"depth": [2]}, tmp_path, **rest)


def test_memory_respects_a_control_group(tmp_path):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("0::/job/step\n")
    (tmp_path / "sys/fs/cgroup/job/step").mkdir(parents=True)
    (tmp_path / "sys/fs/cgroup/job/step/memory.max").write_text("max\n")
    (tmp_path / "sys/fs/cgroup/job/memory.max").write_text("12345\n")
    assert devices.get_usable_memory(tmp_path) == 12345


@pytest.mark.integration
def test_slices_shrink_to_fit_memory(unbroken, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "get_memory_per_device", lambda: 10**6)
    monkeypatch.setattr(devices, "get_required_memory", lambda program: 10**7)
    with pytest.raises(DfarlError, match="one seed needs"):
        dfarl.train(make_tiny_config(), tmp_path, progress=False)

    def needed(program):
        return 600_000 * program.args_info[0][0].steps.shape[0]

    monkeypatch.setattr(devices, "get_required_memory", needed)
    dfarl.train(make_tiny_config(), tmp_path, progress=False)
    assert len(list(tmp_path.glob("checkpoint-*"))) == 3
    for name, array in read_results(tmp_path)[1].items():
        np.testing.assert_allclose(array, read_results(unbroken)[1][name], atol=1e-4)


@pytest.mark.integration
def test_several_devices_match_one(unbroken, tmp_path):
    assert launch(make_command(tmp_path), JAX_NUM_CPU_DEVICES=2).wait(240) == 0
    assert_close(tmp_path, unbroken)


@pytest.mark.integration
def test_two_processes_match_one(unbroken, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    settings = {"DFARL_COORDINATOR": address, "DFARL_PROCESSES": 2}
    arguments = make_command(tmp_path, "--distributed")
    processes = [launch(arguments, DFARL_PROCESS_ID=rank, **settings) for rank in range(2)]
    try:
        assert [process.wait(240) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    assert_close(tmp_path, unbroken)


def test_curves_are_means_with_standard_errors():
    rows = [{"step": step, "x": x} for step, x in [(5, 1), (0, 7), (5, 3), (5, None)]]
    np.testing.assert_allclose(compute_mean_curve(rows, "x"), [[0, 5], [7, 2], [0, 1]])
