"""The planner against the optimum: on new mazes, and on slippery maps after training with slip."""

import argparse
import json
import random
import tempfile
from pathlib import Path

import dfarl
from dfarl.startup import prepare_jax
from experiments.letterworld import print_table

TASKS = ("F (a & F (b & F c))", "F a & F b & F c & F d", "!d U (a & (!b U c))", "re: .*abc")
CORRIDOR = ["lllllll", "l@....l", "lllll.l", "la....l", "lllllll", "lllllll", "lllllll"]


def maze(size: int, rng: random.Random) -> list[str]:
    """Dug depth first, so that paths are long, with two cells of each of four letters."""
    cells, trail = [["#"] * size for _ in range(size)], [(0, 0)]
    cells[0][0] = "."
    while trail:
        row, column = trail[-1]
        around = [(row + 2, column), (row - 2, column), (row, column + 2), (row, column - 2)]
        if new := [
            (r, c) for r, c in around if 0 <= r < size and 0 <= c < size and cells[r][c] == "#"
        ]:
            trail.append(rng.choice(new))
            r, c = trail[-1]
            cells[r][c] = cells[(r + row) // 2][(c + column) // 2] = "."
        else:
            trail.pop()
    free = [(r, c) for r in range(size) for c in range(size) if cells[r][c] == "."]
    for cell, (r, c) in zip("@aabbccdd", rng.sample(free, 9), strict=True):
        cells[r][c] = cell
    return ["wrap: no", *map("".join, cells)]


def slippery(size: int, rng: random.Random) -> list[str]:
    """A tenth of the cells are walls and a tenth are the hazard `d`."""
    cells = list(("@aabbcc" + "#d" * (size * size // 10)).ljust(size * size, "."))
    rng.shuffle(cells)
    return [
        "wrap: no",
        "slip: 0.2",
        *("".join(cells[r : r + size]) for r in range(0, size * size, size)),
    ]


def scored(
    name: str, run: Path | None, cases: list[tuple[list[str], str]], **settings: int
) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "cases.jsonl"
        path.write_text("".join(json.dumps({"map": m, "task": task}) + "\n" for m, task in cases))
        report = dfarl.evaluate(run, cases=path, **settings)
    ratio = report["steps_ratio"] and f"{report['steps_ratio']:.3f}x"
    scores = (f"{report[score]:.3f}" for score in ("success", "optimal_success"))
    return [
        name,
        f"{len(cases):,}",
        str(report["horizon"]),
        *scores,
        f"{report['mean_steps']:.1f}",
        ratio or "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/mazes"))
    args, rng = parser.parse_args(), random.Random(0)
    prepare_jax()
    rows = [scored("The corridor of `l`", None, [(CORRIDOR, "!l U a")] * 100)]
    for size, count in [(15, 64), (41, 16), (64, 4)]:
        cases = [(maze(size, rng), task) for _ in range(count) for task in TASKS]
        rows.append(scored(f"Mazes, {size}x{size}", None, cases))
    run = dfarl.train(dfarl.preset("planner", slip=0.2), args.out / "slip", progress=False).folder
    for size, settings in [(7, {}), (7, {"horizon": 20}), (15, {})]:
        cases = [(slippery(size, rng), "G !d & F (a & F (b & F c))") for _ in range(4000)]
        rows.append(scored(f"Slip 0.2, {size}x{size}", run, cases, **settings))
    print_table(
        ["Maps", "Cases", "Horizon", "Success", "The optimum's", "Steps", "Over the optimum's"],
        rows,
    )


if __name__ == "__main__":
    main()
