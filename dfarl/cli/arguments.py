"""The `dfarl` command's arguments."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from dfarl.config.flags import FLAGS, PARTS
from dfarl.config.presets import PRESETS

TASK = "an LTL formula, re:EXPRESSION, JSON, or a file of those, DOT, HOA or a reward machine"
WORLD_SETTINGS = ("horizon", "size", "letters", "copies", "walls", "slip")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


class _StoreOnce(argparse.Action):
    """For an input that a second one would silently replace."""

    def __call__(self, parser: Any, namespace: Any, value: Any, option: Any = None) -> None:
        if getattr(namespace, self.dest) not in (None, value):
            parser.error(f"{option} can be given only once")
        setattr(namespace, self.dest, value)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="dfarl", description="Reinforcement learning on tasks given as DFAs.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    train = add_command("train", "Train a policy, or resume or extend a run.")
    train.add_argument("--dry-run", action="store_true", help="print every option, and stop")
    sweep = add_command("sweep", "Train seeds x settings into one table.")
    sweep.add_argument(
        "--vary", action="append", required=True, metavar="NAME=A,B", help="a setting's values"
    )
    for trainer in (train, sweep):
        _add_training_arguments(trainer)

    evaluate = add_command("eval", "Score policies beside the optimum.")
    evaluate.add_argument(
        "runs", nargs="*", metavar="RUN", help="run or sweep directories, or shipped policies"
    )
    evaluate.add_argument("--task", action="append", help=f"a row for each of these: {TASK}")
    evaluate.add_argument(
        "--tasks", action=_StoreOnce, metavar="FILE", help="a row for each task in this list"
    )
    evaluate.add_argument(
        "--cases", action=_StoreOnce, metavar="FILE", help="JSON Lines of starts and tasks"
    )
    evaluate.add_argument(
        "--length", action=_StoreOnce, help="draw reach-avoid tasks of this length, N or N-M"
    )
    evaluate.add_argument("--avoid", type=int, help="with this many hazards at each stage")
    evaluate.add_argument("--episodes", type=int, help="how many to draw (default: 1000)")
    evaluate.add_argument("--maps", choices=["random", "fixed"], help="default: as in training")
    evaluate.add_argument("--record", metavar="FILE", help="write each episode to a new file")
    evaluate.add_argument("--out", "--csv", type=Path, help="write the table as a .csv")

    solve = add_command("solve", "Play one task and show the path.")
    solve.add_argument("task", help=TASK)
    solve.add_argument(
        "--run", action=_StoreOnce, help="a run directory, or a shipped policy (default: planner)"
    )
    solve.add_argument("--member", type=int, default=0, help="which of the run's seeds, from 0")
    solve.add_argument("--out", type=Path, help="write a .gif, .png, .svg or .pdf")
    solve.add_argument(
        "--values", type=Path, metavar="FILE", help="draw the planner's value of each cell"
    )
    for player in (evaluate, solve):
        player.add_argument(
            "--world", help="the run's own world as FILE.py:NAME, or one with a shipped policy"
        )
        player.add_argument("--map", action=_StoreOnce, metavar="FILE", help="start from this map")
        for name in WORLD_SETTINGS:
            kind = float if name in ("walls", "slip") else int
            player.add_argument(f"--{name}", type=kind, help=FLAGS[name].meaning)
        player.add_argument("--seed", type=int, default=0, help="for maps, tasks and actions")

    show = add_command("show", "Print or draw a task's minimal automaton, or each conjunct's.")
    show.add_argument("task", help=TASK)
    names = show.add_mutually_exclusive_group()
    names.add_argument(
        "--propositions", metavar="A,B", help="names that can hold in any combination"
    )
    names.add_argument("--world", help="take this world's names")
    names.add_argument("--map", metavar="FILE", help="take this map's names")
    show.add_argument("--letters", type=int, help="the grid's alphabet size (default: 12)")
    show.add_argument("--out", type=Path, help="write a .png, .svg, .pdf, .dot, .hoa or .json")

    plot = add_command("plot", "Draw learning curves, as means with standard errors.")
    plot.add_argument("runs", nargs="+", metavar="RUN", help="run or sweep directories")
    plot.add_argument("--metric", default="success", help="a column of metrics.csv")
    plot.add_argument("--out", type=Path, default=Path("curves.png"), help="a .png, .svg or .pdf")

    for reporter in (evaluate, solve, show):
        reporter.add_argument("--json", action="store_true", help="print JSON alone")
    for reader in (train, sweep, evaluate, solve, show):
        reader.add_argument(
            "--forever", action="store_true", help="read tasks over infinite traces"
        )
        reader.add_argument(
            "--missing", choices=["stay", "reject"], help="what a missing edge in DOT means"
        )
    for writer in (evaluate, solve, show, plot):
        writer.add_argument("--force", action="store_true", help="let --out replace any file")
    return parser


def _add_training_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, help="a new directory, or one to resume")
    parser.add_argument(
        "--preset", choices=PRESETS, default="default", help="the flags below override it"
    )
    parser.add_argument(
        "--set", action="append", default=[], metavar="PART.NAME=VALUE", help="any option of a part"
    )
    parser.add_argument("--parallel", type=int, help="the most members to train at a time")
    parser.add_argument("--tensorboard", action="store_true", help="also write TensorBoard events")
    parser.add_argument(
        "--distributed", action="store_true", help="join other processes through jax.distributed"
    )
    groups = {part: parser.add_argument_group(part) for part in PARTS}
    groups["tasks"].add_argument(
        "--task", action="extend", nargs="+", help=f"train on these: {TASK}"
    )
    for name, flag in FLAGS.items():
        is_file = name in ("map", "tasks")
        groups[flag.option.partition(".")[0]].add_argument(
            f"--{name.replace('_', '-')}",
            action=_StoreOnce if is_file else "store",
            choices=flag.words and list(flag.words),
            metavar=None if flag.words or name == "world" else "FILE" if is_file else "N",
            help=flag.meaning,
        )


def get_given_arguments(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}
