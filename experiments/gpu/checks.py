"""Checks of a GPU against the CPU. Each returns a line of text, and whether it passed."""

import shutil

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

import dfarl
from dfarl import learning
from dfarl.config.build import build_learner
from dfarl.storage import checkpoints
from dfarl.tasks.sampling import get_max_exits
from dfarl.training.programs import get_state_shapes
from dfarl.trees import index_tree
from experiments.gpu.runs import run_training
from experiments.precision import MAX_SUCCESS_CHANGE, MIN_SHARE, SHIPPED, score_formulas

# A GPU rounds the operands of a matrix product to 10 bits, and may then break a tie otherwise.
TOLERANCE = 0.02
SHORT_RUN = "--length 3 --eval-every 4000 --schedule constant --steps"


def measure_disagreement(agent, state):
    """Return the share of a relabeled batch that differs between the two devices, and the
    relative errors of its targets and its gradient."""

    @jax.jit
    def update(state, batch):
        policy = agent.policy(state).replace(max_exits=get_max_exits(agent.tasks))
        target = policy.replace(params=state.target_params, head=policy.head.as_target())
        targets = learning.soft_targets(target, batch, 0.9)
        # Near a trained policy's own targets the gradient would be little but rounding.
        gradient = jax.grad(learning.td_loss)(policy, batch, targets / 2).params
        return targets, ravel_pytree(gradient)[0]

    @jax.jit
    def draw(state):
        shape, key = (1, agent.batch_tasks, agent.batch_steps), jax.random.key(0)
        policy = agent.policy(state)
        return index_tree(
            agent.relabeler.batches(key, policy, agent.tasks, state.buffers, shape), 0
        )

    def run_on_both(function, *inputs):
        devices = jax.devices()[0], jax.devices("cpu")[0]
        return [jax.device_get(function(*jax.device_put(inputs, device))) for device in devices]

    batches = run_on_both(draw, state)
    differing = max(jax.tree.leaves(jax.tree.map(lambda a, b: np.mean(a != b), *batches)))
    results = zip(*run_on_both(update, state, batches[0]), strict=True)
    return [differing, *(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in results)]


def check_update(directory):
    agent = build_learner(dfarl.load_run(directory).config)
    state = index_tree(checkpoints.read_state(directory, 0, get_state_shapes(agent)), 0)
    errors = measure_disagreement(agent, state)
    text = "against the CPU, a batch differs by {:.0e}, targets by {:.0e}, the gradient by {:.0e}"
    return f"{directory.name}: {text.format(*errors)}", np.max(errors) < TOLERANCE


def check_share(directory):
    share = dfarl.evaluate(directory, episodes=4000)["share"]
    return f"{directory.name}: share {share:.3f} on 4,000 new episodes", share >= MIN_SHARE


def check_formulas(directory, shipped_name):
    """A trained run must come near the shipped policy of its world."""
    success, steps = score_formulas(directory, SHIPPED[shipped_name])
    return f"{directory.name}: {success:.3f} / {steps:.1f} on the formulas", success >= 0.99


def check_shipped_policy(name):
    success, steps = score_formulas(name, SHIPPED[name])
    with jax.default_device("cpu"):
        cpu_success, cpu_steps = score_formulas(name, SHIPPED[name])
    text = f"{success:.3f} / {steps:.1f}, and {cpu_success:.3f} / {cpu_steps:.1f} on the CPU"
    return f"shipped {name}: {text}", abs(success - cpu_success) <= MAX_SUCCESS_CHANGE


def check_repetition(directory):
    """Train in one process, and again in two. The weights may drift apart, but not the scores."""
    unbroken, resumed = directory / "unbroken", directory / "resumed"
    for run, steps in [(unbroken, 16_000), (resumed, 8000), (resumed, 16_000)]:
        run_training(run, f"{SHORT_RUN} {steps}")
    first, second = (ravel_pytree(dfarl.load_policy(run).params)[0] for run in (unbroken, resumed))
    difference = float(abs(first - second).max())
    shares = [dfarl.load_run(run).metrics[-1]["share"] for run in (unbroken, resumed)]
    text = f"weights differ by {difference:g}; shares {shares[0]:.3f} and {shares[1]:.3f}"
    return f"an unbroken and a resumed run: {text}", abs(shares[0] - shares[1]) < 0.1


def check_resuming_on_cpu(source, directory):
    shutil.copytree(source, directory)
    before = dfarl.load_run(directory)
    steps = before.config.steps + 2000
    run_training(directory, f"--steps {steps}", JAX_PLATFORMS="cpu")
    after = dfarl.load_run(directory)
    share = after.metrics[-1]["share"]
    is_same_run = after.config.options == {**before.config.options, "run.steps": steps}
    return f"{source.name}, extended on the CPU: share {share:.3f}", is_same_run and share > 0.9
