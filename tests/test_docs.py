"""The docs' code blocks and the examples."""

import ast
import csv
import re
import runpy
import shlex
import subprocess
from pathlib import Path

import pytest

import dfarl

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "experiments" / "examples"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.integration
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_run(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "experiments").symlink_to(ROOT / "experiments")
    text, names = page.read_text(), {}
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, names)
            continue
        for program, *arguments in (
            shlex.split(line, comments=True) for line in block.splitlines()
        ):
            if program == "dfarl":
                # Training is cut short, and shares its compiled programs with the Python blocks.
                short = ["--steps", "512"] if arguments[0] in ("train", "sweep") else []
                short += ["--episodes", "64"] * (arguments[:2] == ["eval", "runs/mine"])
                code, _, error = cli(*arguments, *short)
                assert code == 0, error
            elif program != "pip":
                subprocess.run([program, "--dry-run", *arguments], cwd=ROOT, check=True)


@pytest.mark.integration
def test_the_walk_through_runs_as_typed(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "experiments").symlink_to(ROOT / "experiments")
    section = (ROOT / "docs" / "worlds.md").read_text().partition("## From a world to a table")[2]
    block = re.search(r"```text\n(.*?)```", section, re.DOTALL)[1]
    for line in block.replace("\\\n", "").splitlines():
        code, _, error = cli(*shlex.split(line)[1:])
        assert code == 0, error
    rows = list(csv.DictReader((tmp_path / "table.csv").read_text().splitlines()))
    assert len(rows) == 2 and all(float(row["success"]) > 0.95 for row in rows)
    assert all((tmp_path / name).stat().st_size for name in ("episode.pdf", "curves.pdf"))


@pytest.mark.integration
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("custom_world", r"success (0\.9|1)"),
        ("custom_loop", r"success (0\.9|1)"),
        ("vmap_sweep", r"1e-05: success 0\.[0-3].*3e-03: success (0\.[6-9]|1)"),
        ("own_ppo", r"success (0\.9|1)"),
        ("rank_tasks", r"F \(a & F b\)\n$"),
    ],
)
def test_examples_are_listed_and_learn(name, expected, capsys):
    script = EXAMPLES / f"{name}.py"
    assert script.name in (ROOT / "docs" / "examples.md").read_text()
    runpy.run_path(str(script))
    assert re.search(expected, capsys.readouterr().out, re.DOTALL)


def test_the_api_page_covers_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text()
    for module in (dfarl, dfarl.automata, dfarl.networks, dfarl.learning):
        for name in module.__all__:
            assert getattr(module, name) is not None and re.search(rf"`{name}[`(]", page), name


def test_the_source_parses_as_python_3_12():
    for path in [*ROOT.glob("dfarl/**/*.py"), *ROOT.glob("experiments/**/*.py")]:
        ast.parse(path.read_text(), path, feature_version=(3, 12))
