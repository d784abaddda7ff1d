"""How often the true task ranks first among candidates, given optimal demonstrations."""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np

import dfarl
from dfarl.automata import advance
from dfarl.learning import satisfies, with_task
from dfarl.startup import prepare_jax
from dfarl.trees import index_tree
from dfarl.worlds.optimum import compute_steps_to_go

WORLD, TASKS = dfarl.GridWorld(), dfarl.ReachAvoid(3, 1)


def demonstrate(key: jax.Array, task: dfarl.DFA) -> dfarl.Episode:
    """A shortest path on a new map, with ties broken at random."""
    map_key, tie_key = jax.random.split(key)
    start = WORLD.reset(map_key)
    to_go = compute_steps_to_go(start, task)

    def step(carry, noise):
        def after(action):
            state = WORLD.step(key, carry[0], action)[0]
            return state, advance(carry[1], WORLD.label(state))

        states, dfas = jax.vmap(after)(jnp.arange(4))
        action = (to_go[dfas.state, *states.position.T] + noise).argmin()
        return after(action), action

    ties = jax.random.uniform(tie_key, (WORLD.horizon, 4), maxval=0.5)
    actions = jax.lax.scan(step, (start, task), ties)[1]
    return with_task(dfarl.replay_actions(key, WORLD, start, task, actions), task)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--candidates", type=int, default=1000)
    args = parser.parse_args()
    prepare_jax()
    policy = dfarl.load_policy("model-free")
    fits = jax.jit(jax.vmap(jax.vmap(satisfies, (0, None)), (None, 0)))

    @jax.jit
    def problem(trial):
        task_key, demo_key = jax.random.split(jax.random.key(trial))
        candidates = jax.vmap(TASKS)(jax.random.split(task_key, args.candidates))
        truth = index_tree(candidates, 0)
        return candidates, jax.vmap(demonstrate, (0, None))(jax.random.split(demo_key, 10), truth)

    print("| Demonstrations | First by likelihood | Among those satisfied | Candidates a second |")
    print("|---|---|---|---|")
    for count in (1, 3, 10):
        alone, filtered, seconds = [], [], []
        for trial in range(args.trials):
            candidates, shown = problem(trial)
            shown = jax.block_until_ready(jax.tree.map(lambda x, n=count: x[:n], shown))
            began = time.perf_counter()
            scores = np.asarray(dfarl.log_likelihood(policy, shown, candidates))
            seconds.append(time.perf_counter() - began)
            # A tie counts as a miss, unless it is with a copy of the true task.
            rivals = np.asarray((candidates.table != candidates.table[0]).any((1, 2)))
            ahead = rivals & (scores >= scores[0])
            alone.append(not ahead.any())
            filtered.append(not (ahead & np.asarray(fits(shown, candidates)).all(1)).any())
        rate = args.candidates / np.median(seconds)
        print(f"| {count} | {np.mean(alone):.2f} | {np.mean(filtered):.2f} | {rate:,.0f} |")


if __name__ == "__main__":
    main()
