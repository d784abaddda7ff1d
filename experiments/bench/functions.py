"""The functions that users call from Python without `jit`, on small and large inputs."""

import functools
import itertools
import json

import jax
import numpy as np

import dfarl
from dfarl import automata
from dfarl.gym import GridTaskEnv
from experiments.bench.timing import duration, header, median_seconds, row
from experiments.letterworld import PUBLISHED

SEVEN_STAGES = functools.reduce(
    lambda rest, stage: "(!({} | {}) U ({} & {}))".format(*stage, rest),
    ["abc", "def", "ghi", "jkl", "bca", "efd", "hig"],
    "true",
)
PATROLS = " | ".join(
    "GF ({} & F ({} & F {})) & G !({} | {})".format(*letters)
    for letters in ("abcde", "fghij", "klabf", "cgkah", "dilbe")
)


def any_order(letters):
    return " & ".join(f"F {letter}" for letter in letters)


def report(name, function, *inputs):
    row(name, *(duration(median_seconds(functools.partial(function, x), 0.2)) for x in inputs))


def main():
    header("Compiling a formula", "Time")
    times = [median_seconds(functools.partial(dfarl.as_dfa, f), 0.1) for f in PUBLISHED]
    row("The slowest of the five LetterWorld formulas", duration(max(times)))
    report("7 reach-avoid stages, k = 2", dfarl.as_dfa, SEVEN_STAGES)

    free = functools.partial(dfarl.as_dfa, alphabet=dfarl.Alphabet.of_sets("abcdefgh"))
    report("8 free propositions, 129 states", free, any_order("abcdef") + " & (!g U h)")
    report("Five patrols of three stages, two hazards each", dfarl.as_forever, PATROLS)

    formulas = any_order("abc"), any_order("abcdefghij")
    dfas, other = [dfarl.as_dfa(formula) for formula in formulas], dfarl.as_dfa("!k U l")
    header("Function", "8 states", "1,024 states")
    report("`as_dfa`, formula", dfarl.as_dfa, *formulas)
    report("`as_dfa`, expression", dfarl.as_dfa, "re:.*a.{2}", "re:.*a.{9}")
    report("`as_dfa`, JSON", dfarl.as_dfa, *(json.dumps(automata.to_json(dfa)) for dfa in dfas))
    report("`as_dfa`, DOT", dfarl.as_dfa, *map(automata.to_dot, dfas))
    report("`as_dfa`, HOA", dfarl.as_dfa, *map(automata.to_hoa, dfas))
    report("`as_dfa`, `dfa` object", dfarl.as_dfa, *map(automata.to_dfa_package, dfas))
    for name in ("to_json", "to_dot", "minimize", "distances", "reachable"):
        report(f"`{name}`", getattr(automata, name), *dfas)
    for name in ("intersection", "union", "then", "equivalent"):
        report(f"`{name}`", functools.partial(getattr(automata, name), second=other), *dfas)
    report("`run`, 20 symbols", lambda dfa: automata.run(dfa, np.arange(20) % 13), *dfas)
    report("`stack` of 100", lambda dfa: automata.stack([dfa] * 100), *dfas)
    report("`to_graph`", dfarl.networks.to_graph, *dfas)
    policy, key = dfarl.load_policy(), jax.random.key(0)
    view = policy.world.observe(policy.world.reset(key))
    report("`Policy.act`", functools.partial(policy.act, key, view), *dfas)
    report(
        "`evaluate`, 256 episodes", lambda x: dfarl.evaluate(policy, task=x, episodes=256), *dfas
    )

    actions = itertools.cycle([0, 0, 2, 1, 3])

    def gym_step(env):
        if any(env.step(next(actions))[2:4]):
            env.reset()

    envs = [GridTaskEnv(dfa) for dfa in dfas]
    for env in envs:
        env.reset(seed=0)
    report("`GridTaskEnv.step`", gym_step, *envs)
