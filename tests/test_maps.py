"""Maps of the user's own, their optimum, and the planner that ships."""

import functools
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image
from references import destinations, replay_record, shortest_path

import dfarl
from dfarl import DfarlError
from dfarl.worlds.grid import make_map_world

MAPS = Path(__file__).parent.parent / "experiments" / "maps"
OFFICE = [
    "wrap: no",
    "c: coffee",
    "k: coffee kitchen",
    "o: office",
    "@..#..o",
    ".c.#.k.",
    ".......",
]
CORRIDOR = ["lllllll", "l@....l", "lllll.l", "la....l", "lllllll", "lllllll", "lllllll"]
KEY = jax.random.key(0)


def test_irregular_whitespace_does_not_change_a_map(tmp_path):
    text = "\ufeff\r\nWrap : No \r\nc: coffee\r\n\r\nk:coffee, kitchen\r\n"
    text += "o: office\r\n@ . . # . . o \r\n .c.#.k.\r\n......."
    (tmp_path / "map").write_bytes(text.encode())
    world = dfarl.read_map(tmp_path / "map")
    assert world == make_map_world(OFFICE) and world.alphabet.names == (
        "coffee",
        "coffee+kitchen",
        "office",
        ".",
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("@..\n\n..\n...", "line 3: 2 cells"),
        ("@..\n...\n..@", "line 3: a second start"),
        ("...\n...", "no start"),
        ("@.\n\n.?", r"line 3: unknown cell '\?'"),
        ("wrap: maybe\n@.", "line 1: wrap must be yes or no"),
        ("slip: 20\n@.", "line 1: slip must be a number at least 0 and at most 1"),
        ("@.\nwarp: no", "line 2: 'warp' is not wrap"),
        ("a: x\na: y\n@a", "line 2: a is given twice"),
        ("#: door\n@#", "cannot give # another meaning"),
        ("@" + "." * 64, "limit of 64x64"),
    ],
)
def test_an_error_names_its_line_and_cause(text, cause):
    with pytest.raises(DfarlError, match=cause):
        make_map_world(text.split("\n"))


def test_a_wall_or_an_edge_is_a_step_that_stays():
    world = make_map_world(["wrap: no", "@a#"])
    shown = dfarl.replay_actions(KEY, world, world.reset(KEY), dfarl.as_dfa("F b"), [2, 3, 3, 0, 2])
    assert shown.symbols.tolist() == [12, 0, 0, 0, 12]


def test_tasks_sampled_for_a_map_ask_only_for_its_letters():
    agent = dfarl.SoftDQN(make_map_world(["@c.", "k.."]), dfarl.ReachAvoid(2))
    tables = jax.jit(lambda: dfarl.learning.draw_tasks(KEY, agent.tasks, 12, 50).table)()
    assert set(np.argwhere(tables[:, 0])[:, 1].tolist()) == {2, 10}


def test_slip_and_its_optimum_against_a_recursion():
    world, task = make_map_world(["slip: 0.4", "@.b", ".#a", "b.."]), dfarl.as_dfa("!b U a")
    (cells, start), table = jax.device_get(world.reset(KEY)), np.asarray(task.table)

    @functools.cache
    def best(cell, state, left):
        if task.accepting[state] or not left:
            return float(task.accepting[state])
        values = [best(to, table[state, cells[to]], left - 1) for to in destinations(cells, cell)]
        return 0.6 * max(values) + 0.4 * np.mean(values)

    assert world.optimum(world.reset(KEY), task, 9).success == pytest.approx(
        best(tuple(start), 0, 9)
    )
    moved = jax.vmap(lambda key: world.step(key, world.reset(key), 3)[0].position)(
        jax.random.split(KEY, 4000)
    )
    assert (moved == np.array([0, 1])).all(1).mean() == pytest.approx(0.7, abs=0.03)


def test_the_planner_is_optimal_on_cases_of_mixed_sizes(tmp_path):
    maze = (MAPS / "maze.txt").read_text().split("\n")
    cases = [
        (CORRIDOR, "!l U a"),
        (["@.g.h.i", *CORRIDOR[-2:], "..g.hi.", "h......", "......g", "..i...."], "re: .*ghi"),
        (OFFICE, "!kitchen U (coffee & F (office & X office))"),
        (maze, "F (exit & F (key & F (exit & F treasure)))"),
    ]
    (tmp_path / "cases").write_text("\n".join(json.dumps({"map": m, "task": t}) for m, t in cases))
    report = dfarl.evaluate(cases=tmp_path / "cases", record=tmp_path / "record")
    records = [json.loads(line) for line in (tmp_path / "record").read_text().splitlines()]
    for (lines, task), record in zip(cases, records, strict=True):
        world = make_map_world(lines)
        best = shortest_path(
            *jax.device_get(world.reset(KEY)), jax.device_get(dfarl.as_dfa(task, world))
        )
        assert replay_record(record) == len(record["actions"]) == best
    assert best > 250 and (report["share"], report["steps_ratio"]) == (1, 1)


def test_solve_prints_its_map_and_draws_its_values(cli, tmp_path):
    (tmp_path / "map").write_text("\n".join(OFFICE))
    pictures = "--values", tmp_path / "values.png", "--out", tmp_path / "path.pdf"
    code, output, _ = cli("solve", "F (kitchen & F office)", "--map", tmp_path / "map", *pictures)
    assert code == 0 and "success after 10 steps; the optimum takes 10" in output
    assert make_map_world(output.split("\n\n")[0].split("\n")) == make_map_world(OFFICE)
    assert Image.open(tmp_path / "values.png").width > 500
    assert (
        "never met" in cli("solve", "F office", "--map", tmp_path / "map", "--run", "model-free")[2]
    )
    (tmp_path / "map").write_text("slip: 0.3\n@.a")
    assert "train one for it" in cli("solve", "F a", "--map", tmp_path / "map")[2]
