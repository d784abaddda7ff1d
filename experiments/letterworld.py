"""Policies against the optimum on new maps: the five LetterWorld formulas, then harder tasks."""

import argparse
import functools
import json
import tempfile
from pathlib import Path

import jax
import numpy as np

import dfarl
from dfarl.startup import prepare_jax

# Success / mean steps of LTL2Action, GCRL-LTL and DeepLTL, as five-seed means, from
# results/LetterEnv-v0.csv in github.com/mathiasj33/deep-ltl.
PUBLISHED = {
    "F (a & (!b U c)) & F d": (".754 / 29.48", ".937 / 15.29", ".999 / 9.66"),
    "F d & (!f U (d & F b))": (".794 / 19.04", ".935 / 9.77", ".982 / 7.26"),
    "F ((a | c | j) & F b) & F (c & F d) & F k": (".406 / 40.31", ".998 / 20.72", "1.000 / 12.23"),
    "!a U (b & (!c U (d & (!e U f))))": (".715 / 28.83", ".816 / 14.60", ".969 / 12.13"),
    "((a | b | c | d) -> F (e & F (f & F g))) U (h & F i)": (
        ".441 / 31.84",
        ".998 / 25.63",
        ".997 / 9.48",
    ),
}
# GenZ-LTL's, from github.com/BU-DEPEND-Lab/GenZ-LTL, which does not report the third formula.
GENZ = (".98 / 7.38", "1.00 / 5.48", "", ".96 / 8.61", ".98 / 7.41")
ASSUMPTIONS = """\
The planner plans with a model that it learned, and no peer does. The model-free policy, like
GenZ-LTL, is told which channel shows which letter, and also that the view is a torus. The other
peers are told neither, and nor is the shuffled world of `make worlds`."""


def in_order(letters: str) -> str:
    return functools.reduce(lambda rest, x: f"F ({x} & {rest})", reversed(letters), "true")


def avoiding(pairs: str) -> str:
    """Reach the second letter of each pair while avoiding the first."""
    stages = reversed(pairs.split())
    return functools.reduce(lambda rest, xy: f"(!{xy[0]} U ({xy[1]} & {rest}))", stages, "true")


def unlike_the_sampler() -> dict[str, object]:
    """Tasks larger or otherwise shaped than any of `BroadTasks`."""
    rng, letters = np.random.default_rng(1), list("abcdefghijkl")
    table = np.repeat(np.arange(200)[:, None], 13, 1)
    for row in table:
        row[rng.choice(12, 3, replace=False)] = rng.integers(200, size=3)
    walk = "".join(np.array(letters)[rng.integers(1, 12, 100).cumsum() % 12])
    return {
        "100 letters in order": in_order(walk),
        "40 reach-avoid stages": dfarl.ReachAvoid(40, 2)(jax.random.key(1)),
        "8 letters in any order": " & ".join(f"F {x}" for x in "efghijkl"),
        "4 chains of 3, interleaved": " & ".join(map(in_order, ["abc", "def", "ghi", "jkl"])),
        "One of 3 chains of untils": " | ".join(
            map(avoiding, ["ab cd ef", "gh ij kl", "bk da hc"])
        ),
        "Keys before doors": "(!a U b) & (!c U d) & (!e U f) & F a & F c & F e",
        "Requests answered": "G (a -> F b) & G (c -> F d) & G (e -> F f) & F a & F c & F g",
        "A random automaton": dfarl.automata.make_dfa(table, np.arange(200) == 199),
        "Count to 12 with resets": "re: .*([^abl]*[ab]){12}",
        "3 letters with none between": "re: .*ghi",
        "2 letters on consecutive steps": "F ((a | b | c) & X (d | e | f))",
    }


def new_maps(count: int, rng: np.random.Generator) -> list[list[str]]:
    """Maps by rejection sampling, as the peers draw them, and not from dfarl's own generator."""
    cells, maps = np.array(list("abcdefghijkl" * 2 + "." * 24 + "@")), []
    while len(maps) < count:
        boards = rng.permuted(np.tile(cells, (20_000, 1)), axis=1).reshape(-1, 7, 7)
        seen, blank = boards == "@", np.isin(boards, [".", "@"])
        for _ in range(25):
            seen |= np.any(
                [np.roll(seen & blank, by, axis) for by in (1, -1) for axis in (1, 2)], 0
            )
        maps += [["".join(row) for row in board] for board in boards[seen.all((1, 2))]]
    return maps[:count]


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", help="run folders to put beside the shipped policies")
    parser.add_argument("--maps", type=int, default=2000)
    args = parser.parse_args()
    prepare_jax()
    runs = ["planner", "model-free", *args.runs]
    names = [Path(run).name for run in runs]
    maps = new_maps(args.maps, np.random.default_rng(0))

    def steps(report: dict) -> str:
        pace = (
            f"{report['mean_steps']:.2f} ({report['steps_ratio']:.3f}x)"
            if report["success"]
            else "-"
        )
        return f"{report['success']:.3f} / {pace}"

    def scores(reports: list[dict]) -> list[str]:
        best = f"{reports[0]['optimal_success']:.3f} / {reports[0]['optimal_mean_steps']:.2f}"
        return [*map(steps, reports), best]

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        cases = Path(folder) / "cases.jsonl"
        for (formula, peers), genz in zip(PUBLISHED.items(), GENZ, strict=True):
            cases.write_text("".join(json.dumps({"map": m, "task": formula}) + "\n" for m in maps))
            reports = [dfarl.evaluate(run, cases=cases, horizon=75) for run in runs]
            rows.append([f"`{formula}`", *peers, genz, *scores(reports)])
    print("Horizon 75: success / mean steps (over the optimum's on the same episodes)\n")
    print_table(
        ["Formula", "LTL2Action", "GCRL-LTL", "DeepLTL", "GenZ-LTL", *names, "Optimum"], rows
    )
    print(ASSUMPTIONS + "\n")

    rows = []
    for name, avoid in {"Reach-7": 0, "Reach-avoid-7, k = 2": 2}.items():
        chains = {"tasks": dfarl.ReachAvoid(7, avoid), "episodes": args.maps, "horizon": 20}
        rows.append([name, *(f"{dfarl.evaluate(run, **chains)['share']:.3f}" for run in runs)])
    print_table(["Share at horizon 20", *names], rows)

    rows = []
    for name, task in unlike_the_sampler().items():
        dfa = dfarl.as_dfa(task)
        reports = [dfarl.evaluate(run, task=dfa, episodes=256, horizon=400) for run in runs]
        rows.append([name, str(dfa.num_states), *scores(reports)])
    print_table(["Unlike the sampler, horizon 400", "States", *names, "Optimum"], rows)


if __name__ == "__main__":
    main()
