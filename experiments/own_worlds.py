"""Train and score the worlds in `experiments/worlds` by the command line, with no tuning flags."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np

from experiments.letterworld import PUBLISHED

WORLDS = Path(__file__).parent / "worlds"


class Case(NamedTuple):
    """`trained` says whether training sees the tasks, or only samples its own."""

    world: str
    tasks: list[str]
    trained: bool
    scoring: tuple[str, ...] = ()
    training: tuple[str, ...] = ()


def in_order(*names: str, avoiding: str = "false") -> str:
    first, *rest = names
    goal = f"({first} & {in_order(*rest, avoiding=avoiding)})" if rest else first
    return f"F {goal}" if avoiding == "false" else f"(!{avoiding} U {goal})"


OFFICE = [
    in_order("coffee", "office", avoiding="plant"),
    in_order("mail", "office", avoiding="plant"),
    "G !plant & F (coffee & F office) & F (mail & F office)",
    in_order(*"abcd", avoiding="plant"),
]
KEY_DOOR = [
    "!door U (carrying & F (carrying & door))",
    "G !lava & F (carrying & F (goal & carrying))",
    "F (door & !carrying) & F (lava & carrying)",
    "!carrying U (goal & F (carrying & F bin))",
]
CASES = {
    "shuffled": Case("shuffled.py:Shuffled", list(PUBLISHED), False, ("--horizon", "75")),
    "office": Case("office.py:Office", OFFICE, True),
    "office-unseen": Case("office.py:Office", OFFICE, False),
    "key-door": Case("key_door.py:KeyDoor", KEY_DOOR, False),
    "frozen-lake": Case("gymnasium_worlds.py:frozen_lake", [in_order("shed", "goal")], True),
    "mountain-car": Case("gymnasium_worlds.py:mountain_car", [in_order("left", "flag")], True),
    "pendulum": Case("pendulum.py:pendulum", [in_order("upright", "hanging", "upright")], True),
    "point-mass": Case("point_mass.py:PointMass", [in_order(*"abc")], True),
    "discrete-mountain-car": Case(
        "gymnasium_worlds.py:make_discrete_mountain_car", [in_order("left", "flag")], True
    ),
    "taxi": Case(
        "gymnasium_worlds.py:make_taxi",
        [in_order("aboard", "delivered")],
        True,
        training=("--steps", "150000"),
    ),
    "door-key": Case(
        "minigrid_worlds.py:make_door_key",
        [in_order("key", "door", "goal")],
        True,
        training=("--steps", "150000"),
    ),
    "image-room": Case(
        "minigrid_worlds.py:make_image_room",
        [in_order("corner", "goal")],
        True,
        ("--episodes", "200"),
        ("--steps", "150000"),
    ),
    "reacher": Case(
        "mujoco_worlds.py:make_reacher",
        ["!blue U (red & F green)"],
        True,
        training=("--steps", "64000"),
    ),
    "half-cheetah": Case(
        "mujoco_worlds.py:make_half_cheetah",
        [in_order("east", "west")],
        True,
        ("--episodes", "200"),
        ("--steps", "300000"),
    ),
    "pixel-room": Case(
        "pixel_room.py:PixelRoom", [in_order("red", "green")], True, training=("--steps", "150000")
    ),
    "mjx-arm": Case("mjx_arm.py:Arm", ["!blue U (red & F green)"], True),
    # No default was tuned on the next three.
    "acrobot": Case("gymnasium_worlds.py:make_acrobot", [in_order("left", "right")], True),
    "lava-crossing": Case("minigrid_worlds.py:make_lava_crossing", ["F goal"], True),
    "swimmer": Case(
        "mujoco_worlds.py:make_swimmer", [in_order("east", "west")], True, ("--episodes", "200")
    ),
    "t-maze": Case(
        "t_maze.py:TMaze", ["F goal"], True, training=("--history", "8", "--steps", "40000")
    ),
}


def best_on_the_lake() -> float:
    """The best chance of tile 7 and then tile 63, from the environment's own transition table."""
    env = gymnasium.make("FrozenLake8x8-v1")
    table, values = env.unwrapped.P, np.zeros((2, 64))

    def worth(stage: int, tile: int, ended: bool) -> float:
        return 1 if (stage, tile) == (1, 63) else 0 if ended else values[stage | (tile == 7), tile]

    for _ in range(env.spec.max_episode_steps):
        values = np.array(
            [
                max(
                    sum(p * worth(stage, to, end) for p, to, _, end in way)
                    for way in table[tile].values()
                )
                for stage, tile in np.ndindex(2, 64)
            ]
        ).reshape(2, 64)
    return values[0, 0]


def dfarl(*arguments: object, **environment: str) -> str:
    command = [sys.executable, "-m", "dfarl", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--preset", help="default: `default` for tasks seen, else `general`")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("runs/worlds"))
    args, more = parser.parse_known_args()
    print(
        "| World | Preset | Training | Task | Success | Steps | Over the optimum's | Worst seed |"
    )
    print("|---" * 8 + "|")
    for name in args.only:
        world, tasks, trained, scoring, flags = CASES[name]
        preset = args.preset or ("default" if trained else "general")
        run, listed = args.out / f"{name}-{preset}", [x for task in tasks for x in ("--task", task)]
        training = [
            "--world",
            WORLDS / world,
            "--preset",
            preset,
            "--seeds",
            args.seeds,
            *flags,
            *more,
        ]
        with tempfile.TemporaryDirectory() as cache:  # so that the time includes compiling
            began = time.monotonic()
            dfarl(
                "train", "--out", run, *training, *listed * trained, JAX_COMPILATION_CACHE_DIR=cache
            )
            seconds = time.monotonic() - began
        report = json.loads(dfarl("eval", run, *listed, *scoring, "--json"))
        for task, row in zip(tasks, report["rows"], strict=True):
            seeds = [seed for seed in report["members"] if seed.get("task", task) == task]
            worst = f"{min(seed['success'] for seed in seeds):.3f}"
            ratio = row["steps_ratio"] and f"{row['steps_ratio']:.3f}x"
            worst += f" / {max(seed['steps_ratio'] or 0 for seed in seeds):.3f}x" if ratio else ""
            cells = [name, preset, f"{seconds:.0f} s", f"`{task}`".replace("|", r"\|")]
            cells += [f"{row['success']:.3f}", f"{row['mean_steps'] or 0:.1f}", ratio or "", worst]
            print("| " + " | ".join(cells) + " |", flush=True)
    if "frozen-lake" in args.only:
        print(f"\nThe best success on the lake is {best_on_the_lake():.3f}.")


if __name__ == "__main__":
    main()
