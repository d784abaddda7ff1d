"""Policies on LTL2Action's partially ordered tasks in LetterWorld, beside a beam search."""

import argparse
import functools
import time

import jax
import numpy as np

import dfarl
from dfarl import automata
from dfarl.startup import prepare_jax
from experiments.letterworld import print_table

HORIZON, BEAM_WIDTH, LETTER_COUNT = 75, 3000, 12
# The ranges of the number of chains, and of the stages in each.
ROWS = {
    "1 to 4 chains of 1 to 5 stages": ((1, 4), (1, 5)),
    "2 to 4 chains of 15 stages": ((2, 4), (15, 15)),
    "12 chains of 3 to 5 stages": ((12, 12), (3, 5)),
}


def sample_chain(random, depth):
    """Return a chain whose state counts the remaining stages.

    A stage is one letter or, one time in four, either of two. It repeats no letter of the last.
    """
    table, letters = np.arange(depth + 1)[:, None].repeat(LETTER_COUNT + 1, 1), []
    for state in range(depth, 0, -1):
        unused = [letter for letter in range(LETTER_COUNT) if letter not in letters]
        letters = random.choice(unused, 1 + (random.random() < 0.25), replace=False)
        table[state, letters] = state - 1
    return dfarl.DFA(table, np.arange(depth + 1) == 0, depth)


def sample_conjunction(random, chain_counts, depths):
    chain_count = random.integers(*chain_counts, endpoint=True)
    lengths = random.integers(*depths, chain_count, endpoint=True)
    return automata.conjoin([sample_chain(random, depth) for depth in lengths])


def search_beam(cells, position, task):
    """Return the steps of the best path found, which bound the fewest from above.

    It knows the map and the moves, and keeps the nodes with the least sum of squared stages.
    """
    squares, size = automata.distances(task).astype(np.int64) ** 2, len(cells)
    salts = np.random.default_rng(0).integers(2**50, size=task.num_states)
    positions, states = position[None], task.state[None]
    for step_count in range(1, 10 * HORIZON):
        positions = (positions[:, None] + [(0, 1), (1, 0), (0, -1), (-1, 0)]).reshape(-1, 2) % size
        states = task.table[states.repeat(4, 0), cells[*positions.T, None]]
        _, kept = np.unique(salts[states].sum(1) + positions @ (size, 1), return_index=True)
        costs = squares[states[kept]].sum(1)
        if not costs.min():
            return step_count
        kept = kept[costs.argsort(stable=True)[:BEAM_WIDTH]]
        positions, states = positions[kept], states[kept]
    raise RuntimeError("the beam search found no path")


def score_row(policies, ranges, count, seed):
    """Return the beam search's cell and each policy's: success / steps (over the beam's)."""
    random, world = np.random.default_rng(seed), dfarl.GridWorld()
    tasks = [sample_conjunction(random, *ranges) for _ in range(count)]
    starts = jax.vmap(world.reset)(jax.random.split(jax.random.key(seed), count))
    best = np.array(list(map(search_beam, *jax.device_get(starts), tasks)))
    cells = [f"{(best <= HORIZON).mean():.3f} / {best[best <= HORIZON].mean():.1f}"]
    for policy in policies:
        policy = policy.in_world(horizon=HORIZON)
        episodes = dfarl.play(
            jax.random.key(seed), policy, starts, automata.stack_conjunctions(tasks)
        )
        is_won, steps = map(np.asarray, (dfarl.learning.succeeded(episodes), episodes.length))
        ratio = steps[is_won].sum() / best[is_won].sum()
        cells.append(f"{is_won.mean():.3f} / {steps[is_won].mean():.1f} ({ratio:.3f}x)")
    return cells


def score_any_order(policies, count, seed):
    cells, formula = [], " & ".join(f"F {letter}" for letter in "abcdefgh")
    for policy in policies:
        report = dfarl.evaluate(policy, task=formula, episodes=count, horizon=HORIZON, seed=seed)
        cells.append("{success:.3f} / {mean_steps:.1f} ({steps_ratio:.3f}x)".format(**report))
    return [f"1.000 / {report['optimal_mean_steps']:.1f}, the optimum", *cells]


def measure_step(policy, chain_count, count=64):
    """Return the microseconds of a step, and the bytes of an episode, with chains of 5 stages."""
    random, policy = np.random.default_rng(0), policy.in_world(horizon=HORIZON)
    tasks = automata.stack_conjunctions(
        [sample_conjunction(random, (chain_count,) * 2, (5, 5)) for _ in range(count)]
    )
    starts = jax.vmap(policy.world.reset)(jax.random.split(jax.random.key(0), count))
    arguments = jax.random.key(0), policy, starts, tasks
    play = jax.jit(dfarl.play).lower(*arguments).compile()
    memory, seconds = play.memory_analysis(), []
    for _ in range(3):
        start_time = time.perf_counter()
        step_count = int(play(*arguments).length.sum())
        seconds.append(time.perf_counter() - start_time)
    byte_count = memory.temp_size_in_bytes + memory.output_size_in_bytes
    return 1e6 * min(seconds) / step_count, byte_count / count


def print_growth(names, policies):
    rows = []
    for name, policy in zip(names, policies, strict=True):
        few, many = map(functools.partial(measure_step, policy), (3, 30))
        times = f"{few[0]:.0f} to {many[0]:.0f} us ({many[0] / few[0]:.1f}x)"
        rows.append(
            [name, times, f"{few[1] / 1e3:.0f} to {many[1] / 1e3:.0f} kB ({many[1] / few[1]:.1f}x)"]
        )
    print_table(["From 3 to 30 chains", "A step", "An episode's memory"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="tune with any other seed")
    parser.add_argument("--no-timing", action="store_true")
    parser.add_argument("--word-length", type=int, help="replaces that of each policy's combiner")
    args = parser.parse_args()
    prepare_jax()
    policies = list(map(dfarl.load_policy, args.runs))
    if args.word_length:
        combiner = dfarl.networks.PoolingCombiner(args.word_length)
        policies = [policy.replace(combiner=policy.combiner and combiner) for policy in policies]
    rows = [[name, *score_row(policies, ROWS[name], args.episodes, args.seed)] for name in ROWS]
    rows.append(["8 letters in any order", *score_any_order(policies, args.episodes, args.seed)])
    print_table(["Tasks", "Beam search", *args.runs], rows)
    if not args.no_timing:
        print_growth(args.runs, policies)


if __name__ == "__main__":
    main()
