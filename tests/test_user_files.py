"""Files that users own or have saved again."""

import shutil
from pathlib import Path

import pytest
from matplotlib.figure import Figure

import dfarl
from dfarl.files import encode_csv

STORED = Path(__file__).parent / "data" / "format-1"


@pytest.mark.parametrize("suffix", ["pdf", "png", "svg"])
def test_only_dfarls_own_picture_is_replaced(cli, tmp_path, suffix):
    own, other = tmp_path / f"own.{suffix}", tmp_path / f"other.{suffix}"
    Figure().savefig(other)
    content = other.read_bytes()
    assert "--force" in cli("show", "F a", "--out", other)[2] and other.read_bytes() == content
    assert [cli("show", task, "--out", own)[0] for task in ("F a", "F b")] == [0, 0]


def test_dfarls_own_gif_is_replaced(cli, tmp_path):
    assert [cli("solve", task, "--out", tmp_path / "a.gif")[0] for task in ("Fa", "Fb")] == [0, 0]


def test_metrics_saved_by_a_spreadsheet_read_the_same_and_never_block_a_policy(tmp_path):
    run = shutil.copytree(STORED, tmp_path / "run")
    text = (run / "metrics.csv").read_text()
    (run / "metrics.csv").write_text(text.replace(",", ";").replace(".", ","))
    assert dfarl.load_run(run).metrics == dfarl.load_run(STORED).metrics
    (run / "metrics.csv").write_text("my notes\nnot numbers")
    assert dfarl.load_policy(run).horizon == dfarl.load_policy(STORED).horizon


def test_no_csv_cell_is_a_formula():
    assert encode_csv([{"=name": "\t=1+1", "number": -1}]) == b"'=name,number\n'\t=1+1,-1\n"
