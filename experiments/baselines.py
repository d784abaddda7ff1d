"""Wall-clock time to success 0.95, for dfarl and for Stable-Baselines3 on `TaskWrapper`.

Each run is alone in a new process, with an empty compilation cache. The clock starts before its
library is imported, and stops during evaluations. A baseline stops at a multiple of dfarl's time.
"""

import argparse
import concurrent.futures
import multiprocessing
import time
from collections.abc import Callable, Iterator

import numpy as np

TARGET_SUCCESS, EPISODE_COUNT = 0.95, 40
CHUNK_STEPS, EVALUATION_INTERVAL = 8192, 5.0  # the second is in seconds of training
CASES = {"door-key": ("DQN", "PPO"), "reacher": ("SAC", "PPO"), "half-cheetah": ("SAC", "PPO")}
type Checkpoints = Iterator[tuple[int, Callable[[], float]]]  # steps so far, and an evaluation


def load_case(name):
    from dfarl.config.worlds import resolve_source
    from experiments import own_worlds

    case = own_worlds.CASES[name]
    steps = int(case.training[case.training.index("--steps") + 1])
    return resolve_source(str(own_worlds.WORLDS / case.world))[1](), case.tasks[0], steps


def train_dfarl(name: str, seed: int) -> Checkpoints:
    import jax

    import dfarl
    from dfarl.config.build import build_hyper, build_learner

    world, task, step_limit = load_case(name)
    config = dfarl.preset(world=world, tasks=[task], steps=step_limit)
    learner = build_learner(config)
    train = jax.jit(learner.train, donate_argnums=0)
    state = jax.jit(learner.init)(jax.random.key(seed), build_hyper(config))

    def evaluate():
        return dfarl.evaluate(learner.policy(state), task=task, episodes=EPISODE_COUNT)["success"]

    while state.steps < step_limit:
        state, _ = train(state, CHUNK_STEPS)
        yield int(state.steps), evaluate


def train_baseline(algorithm: str, name: str, seed: int) -> Checkpoints:
    """Train with the algorithm's defaults, on the normalised view and the one-hot DFA state."""
    import gymnasium
    import stable_baselines3
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

    from dfarl.gym import TaskWrapper

    world, task, _ = load_case(name)

    def make_env():
        env = TaskWrapper(
            world.make_env(), task, world.propositions, world.labeller, world.assignments
        )
        env = gymnasium.wrappers.FilterObservation(env, ["view", "state"])
        return gymnasium.wrappers.FlattenObservation(env)

    def make_envs(count, **options):
        return VecNormalize(
            VecMonitor(DummyVecEnv([make_env] * count)), norm_reward=False, **options
        )

    envs, test_envs = make_envs(4 if algorithm == "PPO" else 1), make_envs(20, training=False)
    model = getattr(stable_baselines3, algorithm)("MlpPolicy", envs, seed=seed, device="cpu")

    def evaluate():
        """Return the better success of the deterministic and the stochastic policy."""
        test_envs.obs_rms = envs.obs_rms
        return max(
            np.mean(
                np.array(
                    evaluate_policy(
                        model, test_envs, EPISODE_COUNT, mode, return_episode_rewards=True
                    )[0]
                )
                > 0
            )
            for mode in (True, False)
        )

    if algorithm == "DQN":  # its schedule is a share of one call of `learn`, so fix it in steps
        model.exploration_schedule = lambda _: max(0.05, 1 - model.num_timesteps / 50_000)
    while True:
        model.learn(256, reset_num_timesteps=False)
        yield model.num_timesteps, evaluate


def measure_run(algorithm: str, name: str, seed: int, timeout: float) -> tuple[float, int, float]:
    """Return the seconds and steps at the target or the `timeout`, and the best success."""
    start_time, last_evaluation, best = time.monotonic(), 0.0, 0.0
    run = train_dfarl(name, seed) if algorithm == "dfarl" else train_baseline(algorithm, name, seed)
    for steps, evaluate in run:
        seconds = time.monotonic() - start_time
        if (
            seconds - last_evaluation >= max(EVALUATION_INTERVAL, 0.15 * seconds)
            or seconds > timeout
        ):
            best, last_evaluation = max(best, evaluate()), seconds
            start_time = time.monotonic() - seconds
            if best >= TARGET_SUCCESS or seconds > timeout:
                return seconds, steps, best
    return seconds, steps, best


def measure_in_new_process(*arguments):
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        return pool.submit(measure_run, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--timeout-factor", type=float, default=2.1)
    args = parser.parse_args()
    print("| World | Seed | Learner | Seconds | Steps | Best success |\n" + "|---" * 6 + "|")
    for name in args.only:
        for seed in range(args.seeds):
            timeout = float("inf")
            for algorithm in ("dfarl", *CASES[name]):
                seconds, steps, success = measure_in_new_process(algorithm, name, seed, timeout)
                timeout = args.timeout_factor * seconds if algorithm == "dfarl" else timeout
                cells = name, seed, algorithm, f"{seconds:.0f}", f"{steps:,}", f"{success:.2f}"
                print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
