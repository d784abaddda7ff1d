"""The package's layers import downward, and use each other through their interfaces."""

import ast
import dataclasses
import graphlib
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp

import dfarl
from dfarl.config.flags import KINDS
from dfarl.policies.episodes import InvalidLabel

ROOT = Path(__file__).parent.parent
LAYERS = (
    *("automata", "worlds", "tasks", "networks", "policies", "learning", "config"),
    *("plotting", "storage", "evaluation", "training", "cli"),
)


def read_imports():
    """Return the dfarl modules that each module imports, in functions too."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in ROOT.glob("dfarl/**/*.py")
    }
    return {
        module: {
            name if (name := f"{node.module}.{alias.name}") in paths else node.module
            for node in ast.walk(ast.parse(path.read_text()))
            if isinstance(node, ast.ImportFrom) and node.module.startswith("dfarl")
            for alias in node.names
        }
        for module, path in paths.items()
    }


def test_imports_have_no_cycle_and_point_down():
    imports = read_imports()
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 100
    ranks = {f"dfarl.{layer}": rank for rank, layer in enumerate(LAYERS)}
    for module, imported in imports.items():
        own, *others = (ranks.get(".".join(name.split(".")[:2])) for name in (module, *imported))
        assert own is None or all(rank is None or rank <= own for rank in others), module


class CountingHyper(NamedTuple):
    temperature: float = 0.5
    decay_steps: float = float("inf")

    def check(self):
        pass

    def get_policy_temperature(self):
        return self.temperature


class CountingState(NamedTuple):
    params: dict
    hyper: CountingHyper
    key: jax.Array
    steps: jax.Array
    invalid_label: InvalidLabel
    fixed_start_state: None = None


@dataclasses.dataclass(frozen=True)
class CountingLearner:
    """A `Learner` with no replay and no optimiser, which adds its step count to each parameter."""

    world: object
    tasks: object
    encoder: object
    combiner: object
    head: object
    relabeler: object
    explorer: object
    horizon: int | None
    patience: int = 0

    hyper_type = CountingHyper

    def init(self, key, hyper=None):
        params = dfarl.learning.init_params(key, self.world, self.encoder, self.head)
        hyper = jax.tree.map(jnp.float32, hyper or CountingHyper())
        no_label = InvalidLabel(jnp.bool_(False), jnp.int32(0))
        zeros = jax.tree.map(jnp.zeros_like, params)
        return CountingState(zeros, hyper, jax.random.key_data(key), jnp.int32(0), no_label)

    def train(self, state, steps):
        params = jax.tree.map(lambda leaf: leaf + steps, state.params)
        metrics = {"loss": jnp.float32(1), "rounds": jnp.int32(1)}
        return state._replace(params=params, steps=state.steps + steps), metrics

    def policy(self, state):
        parts = self.world, self.encoder, self.head
        return dfarl.Policy(state.params, state.hyper.temperature, *parts)


def test_the_host_loop_and_storage_serve_a_second_learner(monkeypatch, tmp_path):
    monkeypatch.setitem(KINDS["learner"], "counting", f"{__name__}:CountingLearner")
    settings = {"learner.kind": "counting", "encoder.rounds": 1, "width": 4, "eval_episodes": 4}
    for steps in (3, 5):
        run = dfarl.train(dfarl.preset(steps=steps, **settings), tmp_path, progress=False)
    assert [row["step"] for row in run.metrics] == [0, 3, 5]
    assert "learner.discount" not in run.config.options
    assert all((leaf == 5).all() for leaf in jax.tree.leaves(dfarl.load_policy(tmp_path).params))
