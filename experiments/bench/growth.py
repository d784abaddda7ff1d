"""How time and memory grow when one size is ten times the usual."""

import functools

import jax

import dfarl
from dfarl.config.build import build_learner
from experiments.bench.timing import duration, header, keys, measure, megabytes, row
from experiments.bench.training import time_rounds


def training(seeds=1, **settings):
    return time_rounds(build_learner(dfarl.preset(**settings)), seeds, rounds=4)


def playing(episodes=100, length=7):
    policy, tasks = dfarl.load_policy("model-free"), dfarl.ReachAvoid(length, 1)
    draw = jax.jit(jax.vmap(lambda key: (policy.world.reset(key), tasks(key))))
    return measure(dfarl.play, keys(1)[0], policy, *draw(keys(episodes)))


def planning(size=20, length=7):
    policy = dfarl.load_policy().in_world(size=size, horizon=2000)
    start, task = policy.world.reset(keys(1)[0]), dfarl.ReachAvoid(length, 1)(keys(1)[0])
    return measure(dfarl.play, keys(1)[0], policy, jax.tree.map(lambda x: x[None], start), task)


def patrolling(horizon=100):
    policy = dfarl.load_policy("model-free").in_world(horizon=horizon)
    starts, task = jax.vmap(policy.world.reset)(keys(100)), dfarl.as_forever("GF a & GF b")
    return measure(
        lambda key, starts: dfarl.play_forever(key, policy, starts, task)[1:], keys(1)[0], starts
    )


def main():
    header("Ten times the", "Work", "Time", "Time ratio", "Peak memory", "Memory ratio")

    def compare(name, work, usual, large):
        times = f"{duration(usual.median)} to {duration(large.median)}"
        memory = f"{megabytes(usual.memory)} to {megabytes(large.memory)}"
        ratios = large.median / usual.median, large.memory / usual.memory
        row(name, work, times, f"{ratios[0]:.1f}x", memory, f"{ratios[1]:.1f}x")

    usual, wide = training(), training(size=22)
    trains = functools.partial(compare, work="a round of `default`")
    trains("states (8 to 80)", usual=usual, large=training(length=79))
    trains("grid cells (49 to 484)", usual=usual, large=wide)
    trains("letters (12 to 120, on 484 cells)", usual=wide, large=training(size=22, letters=120))
    trains("buffer (50,000 to 500,000)", usual=usual, large=training(buffer_size=500_000))
    trains("seeds (1 to 10)", usual=usual, large=training(seeds=10))
    plays = functools.partial(compare, work="`play`, model-free policy", usual=playing())
    plays("episodes (100 to 1,000)", large=playing(episodes=1000))
    plays("states (9 to 90)", large=playing(length=88))
    plans = functools.partial(compare, work="`play`, the planner", usual=planning())
    plans("cells (400 to 4,096), with longer paths", large=planning(size=64))
    plans("states (9 to 90), with longer paths", large=planning(length=88))
    compare("laps (horizon 100 to 1,000)", "`play_forever`", patrolling(), patrolling(1000))
