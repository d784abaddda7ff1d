"""Score the shipped policies in loops that use only the public API, beside `dfarl.evaluate`."""

import argparse
import functools

import jax
import jax.numpy as jnp
import numpy as np

import dfarl
from dfarl import automata
from dfarl.startup import prepare_jax
from experiments.letterworld import print_table
from experiments.precision import SHIPPED


def init_stateless(policy, task):
    return task


def step_stateless(policy, key, task, observation, step_world):
    """Return the next world state, the next task, and whether that is accepted and decided."""
    world_state, symbol, terminated = step_world(policy.act(key, observation, task))
    task = automata.advance(task, symbol)
    is_accepted = automata.is_accepting(task)
    return world_state, task, is_accepted, is_accepted | automata.is_dead(task) | terminated


def step_stateful(policy, key, state, observation, step_world):
    action, state = policy.select_action(key, state, observation)
    world_state, symbol, terminated = step_world(action)
    state = policy.advance_state(state, symbol)
    return world_state, state, state.is_accepted, state.is_accepted | state.is_rejected | terminated


@functools.partial(jax.jit, static_argnums=(0, 1))
def run_episodes(init, step, policy, task, keys):
    """Return each episode's laps, success and length, running one episode at a time."""
    world = policy.world

    def run_episode(key):
        def take_step(carry):
            step_count, world_state, state, *_ = carry
            world_key, action_key = jax.random.split(jax.random.fold_in(key, step_count))

            def step_world(action):
                after, terminated = world.step(world_key, world_state, action)
                return after, dfarl.symbol_of(world, after), terminated

            observation = world.observe(world_state)
            return step_count + 1, *step(policy, action_key, state, observation, step_world)

        start = world.reset(jax.random.fold_in(key, policy.horizon))
        step_count, _, state, is_accepted, _ = jax.lax.while_loop(
            lambda carry: (carry[0] < policy.horizon) & ~carry[-1],
            take_step,
            (0, start, init(policy, task), jnp.bool_(False), jnp.bool_(False)),
        )
        return getattr(state, "lap_count", None), is_accepted, step_count

    return jax.lax.map(run_episode, keys)


def score_loop(init, step, policy, formulas, keys):
    tasks = [dfarl.as_dfa(formula, policy.world) for formula in formulas]
    size, scores = max(task.num_states for task in tasks), []
    for task in tasks:
        _, is_accepted, steps = run_episodes(init, step, policy, automata.pad(task, size), keys)
        scores.append((is_accepted.mean(), steps[is_accepted].mean()))
    return np.mean(scores, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SHIPPED, default=list(SHIPPED))
    parser.add_argument("--episodes", type=int, default=500)
    args, rows = parser.parse_args(), []
    prepare_jax()
    keys, stateful = (
        jax.random.split(jax.random.key(0), args.episodes),
        (dfarl.Policy.init_state, step_stateful),
    )
    for name in args.only:
        settings = SHIPPED[name]
        policy = dfarl.load_policy(name).in_world(horizon=settings["horizon"])
        report = dfarl.evaluate(name, episodes=args.episodes, **settings)
        scores = [np.mean([(row["success"], row["mean_steps"]) for row in report["rows"]], 0)]
        for loop in (stateful, (init_stateless, step_stateless)):
            scores.append(score_loop(*loop, policy, settings["task"], keys))
        rows.append([name, *("{:.3f} / {:.1f}".format(*pair) for pair in scores)])
        if name == "zone-env-nm":
            laps = run_episodes(*stateful, policy, dfarl.as_forever("FG red", policy.world), keys)[
                0
            ]
            report = dfarl.evaluate(name, task="FG red", forever=True, episodes=args.episodes)
            rows.append(
                [f"{name}, laps of `FG red`", f"{report['laps']:.0f}", f"{laps.mean():.0f}", ""]
            )
    print_table(["Success / steps", "`eval`", "Stateful loop", "`Policy.act` loop"], rows)


if __name__ == "__main__":
    main()
