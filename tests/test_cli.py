import csv
import json
import os
import subprocess
import sys
import xml.etree.ElementTree
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from references import replay_record, shortest_path

import dfarl
from dfarl.automata import equivalent, to_json

STORED = Path(__file__).parent / "data" / "format-1"
MAP = ["@.a..bc", "d..e...", "..f..g.", "h...i..", ".j...k.", "...l...", "b....a."]


def optimum(rows, task):
    return shortest_path(*dfarl.GridWorld().read_start({"map": rows})[1], dfarl.as_dfa(task))


def test_importing_changes_no_jax_setting_and_help_needs_no_jax():
    code = """
import sys, dfarl.cli
dfarl.cli.build_parser().format_help()
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
for name in dfarl.__all__:
    getattr(dfarl, name)
assert all(jax.config.values[name] == value for name, value in before.items())
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_recorded_cases_keep_their_order_and_replay(cli, tmp_path):
    large = " & ".join(f"F {letter}" for letter in "abcde")
    tasks = [large, "F a", to_json(dfarl.as_dfa("!d U l")), "re:.*ef", "a & b", "G !a", "a", large]
    lines = [json.dumps({"map": MAP, "task": task}) for task in tasks]
    (tmp_path / "cases").write_bytes(("\ufeff" + " \r\n\r\n".join(lines)).encode())
    arguments = "eval", "--cases", tmp_path / "cases", "--record", tmp_path / "record", "--json"
    code, output, _ = cli(*arguments)
    report = json.loads(output)
    records = [json.loads(line) for line in (tmp_path / "record").read_text().splitlines()]
    assert code == 0 and (report["already_satisfied"], report["never_satisfiable"]) == (1, 1)
    for task, record in zip(tasks, records, strict=True):
        assert record["map"] == MAP and equivalent(dfarl.as_dfa(record["task"]), dfarl.as_dfa(task))
        if record["actions"]:
            assert replay_record(record) == (len(record["actions"]) if record["success"] else None)
    won = [len(record["actions"]) for record in records if record["success"]]
    best = [steps for task in tasks if (steps := optimum(MAP, task)) is not None]
    assert (report["success"], report["optimal_success"]) == (len(won) / 8, len(best) / 8)
    assert report["mean_steps"] == pytest.approx(np.mean(won))
    assert report["optimal_mean_steps"] == pytest.approx(np.mean(best))
    assert "already exists" in cli(*arguments)[2]


def test_the_shipped_policies_are_small_and_the_model_free_one_is_good():
    shipped = Path(dfarl.__file__).parent / "pretrained"
    assert max(path.stat().st_size for path in shipped.glob("*/*")) < 1e6
    report = dfarl.evaluate("model-free", task="!c U (g & F h) & F j", horizon=40, episodes=256)
    assert report["success"] > 0.98 and 1 <= report["steps_ratio"] < 1.1


def test_solve_reports_a_path_that_replays(cli, tmp_path):
    (tmp_path / "map").write_text("\n".join(MAP))
    for picture in (tmp_path / "episode.gif", tmp_path / "episode.png"):
        _, output, _ = cli(
            "solve", "!a U f & F k", "--map", tmp_path / "map", "--out", picture, "--json"
        )
        report = json.loads(output)
        assert replay_record(report) == report["steps"]
        assert report["optimal_steps"] == optimum(MAP, "!a U f & F k")
        assert Image.open(picture).n_frames == (report["steps"] + 1 if "gif" in picture.name else 1)


def test_show_writes_every_format(cli, tmp_path):
    task = "F (a & F b) & G !c"
    for name in ("task.json", "task.dot", "task.hoa", "task.svg", "task.png"):
        code, output, _ = cli("show", task, "--json", "--out", tmp_path / name)
        assert code == 0
    for form in (output, tmp_path / "task.json", tmp_path / "task.dot", tmp_path / "task.hoa"):
        assert equivalent(dfarl.as_dfa(form), dfarl.as_dfa(task))
    assert xml.etree.ElementTree.parse(tmp_path / "task.svg").getroot().tag.endswith("svg")
    assert "can never be satisfied" in cli("show", "a & b")[1]


def test_plot_takes_names_as_text(cli, tmp_path):
    (tmp_path / r"_$\frac{$").symlink_to(STORED)
    assert cli("plot", tmp_path / r"_$\frac{$", STORED, "--out", tmp_path / "curves.png")[0] == 0
    assert Image.open(tmp_path / "curves.png").width > 500


def test_each_task_gets_a_row_and_a_horizon_that_fits(cli, tmp_path):
    long = "re: " + ".*a.*b" * 8
    (tmp_path / "list").write_text(f"# one more\n{long}\n")
    arguments = "--task", "F a", "--task", "!a U b", "--tasks", tmp_path / "list", "--episodes", 64
    code, output, _ = cli("eval", *arguments, "--out", tmp_path / "table.csv")
    rows = list(csv.DictReader((tmp_path / "table.csv").read_text().splitlines()))
    assert code == 0 and [row["task"] for row in rows] == ["F a", "!a U b", long]
    assert [row["optimal_success"] for row in rows] == ["1.0"] * 3 and len(output.splitlines()) == 4
    assert rows[0]["horizon"] == "20" and int(rows[2]["horizon"]) > 40
    assert "nonsense" in cli("eval", "--task", "F nonsense", "--task", "F b")[2]


def test_out_replaces_only_a_picture_unless_forced(cli, tmp_path):
    for name in ("config.json", "notes.png"):
        (tmp_path / name).write_text("my work")
        code, _, error = cli("show", "F a", "--out", tmp_path / name)
        assert code == 1 and "--force" in error and (tmp_path / name).read_text() == "my work"
        assert cli("show", "F a", "--out", tmp_path / name, "--force")[0] == 0
    assert cli("show", "F a", "--out", tmp_path / "config.json")[0] == 0
    assert cli("show", "F b", "--out", tmp_path / "notes.png")[0] == 0


def test_show_takes_a_formulas_own_names_only_without_a_world(cli):
    code, output, error = cli("show", "(~d1 U k1) & F goal")
    assert code == 0 and "d1, goal, k1 are taken as free" in error and "goal & k1 -> " in output
    assert "unknown letter 'goal'" in cli("show", "F goal", "--world", "grid")[2]
    task = json.loads(cli("show", "F (b & a)", "--propositions", "b,a", "--json")[1])
    assert task["transitions"]["0"] == {"b+a": "1"}
    assert (
        "`red & blue`, which cannot hold"
        in cli("show", "F (red & blue) | F aqua", "--world", "flatworld")[2]
    )


@pytest.mark.integration
def test_64_bit_mode_trains_and_solves():
    code = """
import jax, dfarl, dfarl.config.build
assert dfarl.solve("F a & F b").report["success"]
for preset in ("default", "general"):
    agent = dfarl.config.build.build_learner(dfarl.preset(preset))
    jax.eval_shape(lambda key: agent.train(agent.init(key)), jax.random.key(0))
"""
    subprocess.run(
        [sys.executable, "-c", code], check=True, env=os.environ | {"JAX_ENABLE_X64": "1"}
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train --out OUT --steps 0", "steps must be a whole number"),
        ("train --out OUT --discount nan", "discount must be a number"),
        ("train --out OUT --length 5-2", "longest length"),
        ("train --out OUT --avoid 12", "cannot avoid 12"),
        ("train --out OUT --size 4", "do not fit"),
        ("train --out OUT --task true", "already satisfied"),
        ("train --out OUT --task Fa --length 3", "does not apply"),
        ("train --out OUT --task Fa --relabel hindsight", "needs a sampler"),
        ("train --out OUT --head lookahead", "symmetric encoder"),
        ("train --out OUT --preset paper --focus 9", "focus does not apply to the hindsight"),
        ("train --out OUT --world zones --size 5", "size does not apply"),
        ("train --out OUT --set head.colour=3", "whose options are: width, depth"),
        ("train --out OUT --world missing.py:World", "there is no file"),
        ("train --out OUT --forever", "needs tasks"),
        ("solve Fa --slip 0.2", "--preset planner --slip 0.2"),
        ("solve Fa --run model-free --size 9", "do not fit"),
        ("show GF(a&Gb) --forever", "outside the fragment"),
        (f"plot {STORED} --metric speed --out OUT.png", "no column 'speed'"),
        ("sweep --out OUT --vary speed=1,2", "no setting 'speed'"),
        ("sweep --out OUT --vary avoid=1,12", "cannot avoid 12"),
        ("eval OUT", "not a run directory"),
        ("eval --task false", "can never be satisfied"),
        ("eval --episodes 0", "episodes must be"),
        ("solve Fa --map OUT", "cannot read"),
        (f"solve Fa --run {STORED} --member 3", "member must be"),
        ("show Fa --out OUT", "must end in"),
    ],
)
def test_errors_print_one_line_and_write_nothing(cli, tmp_path, arguments, cause):
    code, output, error = cli(*arguments.replace("OUT", str(tmp_path / "out")).split())
    assert (code, output, error.count("\n")) == (1, "", 1) and cause in error
    assert not any(tmp_path.iterdir())
