"""The planning head's planner: value iteration over (cell x DFA state) in a learned model."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from dfarl.control_flow import map_sequentially_on_cpu, recompute_if
from dfarl.errors import DfarlError
from dfarl.networks.layers import hash_rows
from dfarl.networks.protocol import Embedding, Params
from dfarl.worlds.actions import get_action_space
from dfarl.worlds.protocol import World, get_observation_shapes

OFFSETS = np.array([(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1)], np.int32)
MIN_MOVE_PROBABILITY = 0.004  # a plan treats a rarer move as impossible
HORIZON_DISCOUNT_LOSS = 0.2  # the share of a value that a plan discounts over a whole horizon
REPORTED_DISCOUNT = 0.9  # a plan's values are rescaled to this discount
ANY_CELL = np.uint32(2**32 - 1)  # a hash that matches every cell
# A GPU rounds the operands of a product to 10 bits by default. Probabilities would then sum past 1,
# and a plan's values change by as little as one part in 10,000 a step.
contract_exactly = functools.partial(jnp.tensordot, precision="highest")


class GridModel(NamedTuple):
    """The learned model of one view, or of a batch of views.

    Attributes:
        symbol_probabilities: [..., rows, columns, symbols], of each cell's label.
        free_probabilities: [..., rows, columns], that each cell can be entered.
        move_probabilities: [actions, offsets], of each action's displacement.
    """

    symbol_probabilities: jax.Array
    free_probabilities: jax.Array
    move_probabilities: jax.Array
    discount: jax.Array | float


class GridPlan(NamedTuple):
    """A solution for the view in which it was computed, and the agent's position in that view.

    Attributes:
        outputs: float32[rows, columns, states, actions], log Q-values.
        position: int32[2].
        cell_hashes: uint32[rows, columns], that view, centred on the agent's current position.
    """

    outputs: jax.Array
    position: jax.Array
    cell_hashes: jax.Array


class ProductGraph(NamedTuple):
    """The most likely reading of a model, multiplied by a DFA.

    Attributes:
        next_states: int32[cells, states], the DFA state after entering each cell.
        next_cells: int32[offsets, cells], the cell that each displacement ends in.
        move_probabilities: float32[actions, offsets].
        accepting: bool[states].
    """

    next_states: jax.Array
    next_cells: jax.Array
    move_probabilities: jax.Array
    accepting: jax.Array


class _SweepState(NamedTuple):
    values: jax.Array
    sweep_count: jax.Array
    max_change: jax.Array


@dataclasses.dataclass(frozen=True)
class ValueIterationPlanner:
    """A `Planner` for views that are a torus centred on the agent.

    It solves the first view, and then tracks the agent by matching each view against the shifts of
    the previous one. It solves again only if no shift matches, or if several do.

    Attributes:
        predict_model: `(params, view, embeddings, action_count) -> GridModel`.
    """

    predict_model: Callable[[Params, jax.Array, Embedding, int], GridModel]

    def init_plan(self, world: World, embeddings: Embedding, action_count: int) -> GridPlan:
        shape = get_view_shape(world)
        outputs = jnp.zeros((*shape, len(embeddings.task), action_count), jnp.float32)
        return GridPlan(outputs, jnp.zeros(2, jnp.int32), jnp.full(shape, ANY_CELL))

    def update_plan(
        self,
        params: Params,
        plan: GridPlan,
        observation: jax.Array,
        embeddings: Embedding,
        horizon: int,
    ) -> GridPlan:
        chex.assert_shape(observation, (*plan.cell_hashes.shape, None))
        shape = np.array(plan.cell_hashes.shape, np.int32)
        hashes = hash_rows(observation.reshape(shape.prod(), -1)).reshape(plan.cell_hashes.shape)
        hashes = hashes.at[*shape // 2].set(ANY_CELL)  # the centre also shows the agent
        offsets = np.unique(OFFSETS % shape, axis=0)
        shifted = jnp.stack([jnp.roll(plan.cell_hashes, tuple(-x), (0, 1)) for x in offsets])
        matches = ((shifted == hashes) | (shifted == ANY_CELL) | (hashes == ANY_CELL)).all((1, 2))
        is_stale = (matches.sum() != 1) | (plan.cell_hashes == ANY_CELL).all()

        def solve() -> jax.Array:
            model = self.predict_model(params, observation, embeddings, plan.outputs.shape[-1])
            return _solve_model(model, embeddings, horizon)

        position = (plan.position + jnp.asarray(offsets)[matches.argmax()]) % shape
        return GridPlan(
            recompute_if(is_stale, solve, plan.outputs),
            jnp.where(is_stale, shape // 2, position),
            jnp.where(is_stale, hashes, shifted[matches.argmax()]),
        )

    def get_outputs(self, plan: GridPlan, dfa_states: jax.Array) -> jax.Array:
        return plan.outputs[*plan.position, dfa_states]

    def compute_steps_to_go(
        self,
        params: Params,
        observation: jax.Array,
        embeddings: Embedding,
        world: World,
        horizon: int,
    ) -> jax.Array:
        """A cell that is blocked, or from which the task cannot be satisfied, is NaN."""
        action_count = math.prod(get_action_space(world).shape)
        model = self.predict_model(params, observation, embeddings, action_count)
        steps = 1 + _solve_model(model, embeddings, horizon).max(-1) / np.log(REPORTED_DISCOUNT)
        is_free = model.free_probabilities[..., None] > 0.5
        return jnp.where(is_free & (steps < 20 * max(horizon, 20)), steps, jnp.nan)


def get_view_shape(world: World) -> tuple[int, int]:
    """Return the rows and columns of the world's observations."""
    view = get_observation_shapes(world)
    if getattr(view, "ndim", None) != 3:
        raise DfarlError(
            "the planning head needs observations [rows, columns, channels] that show the whole "
            "map, centred on the agent"
        )
    return view.shape[:2]


def get_neighbours(rows: int, columns: int) -> np.ndarray:
    """Return the cell at each offset from each cell of a torus: int32[offsets, cells]."""
    cells = np.arange(rows * columns, dtype=np.int32).reshape(rows, columns)
    return np.array([np.roll(cells, tuple(-offset), (0, 1)).ravel() for offset in OFFSETS])


def split_table(embeddings: Embedding) -> tuple[jax.Array, jax.Array]:
    """Return the table and the accepting states from the output of a `TableEncoder`."""
    return embeddings.task[:, :-1], embeddings.task[:, -1] > 0


def _solve_model(model: GridModel, embeddings: Embedding, horizon: int) -> jax.Array:
    """Return log Q-values for one view and task: [rows, columns, states, actions]."""
    solve = map_sequentially_on_cpu(functools.partial(iterate_values, horizon=horizon))
    outputs = solve(build_product_graph(model, embeddings))
    return outputs.reshape(*model.free_probabilities.shape, *outputs.shape[1:])


def build_product_graph(model: GridModel, embeddings: Embedding) -> ProductGraph:
    """Multiply the model of one view by a task.

    Over hundreds of steps, a tiny probability of passing through a wall would outweigh the path
    around it. So the plan takes the most likely reading of each cell, and a discount near 1.
    """
    (table, accepting), shape = split_table(embeddings), model.free_probabilities.shape
    moves = jnp.where(model.move_probabilities < MIN_MOVE_PROBABILITY, 0, model.move_probabilities)
    neighbours, cells = get_neighbours(*shape), np.arange(math.prod(shape), dtype=np.int32)
    return ProductGraph(
        next_states=table.T[model.symbol_probabilities.argmax(-1).ravel()],
        next_cells=jnp.where(model.free_probabilities.ravel()[neighbours] > 0.5, neighbours, cells),
        move_probabilities=moves / moves.sum(1, keepdims=True),
        accepting=accepting,
    )


def get_step_cost(horizon: int) -> float:
    """Return the share of a value that a plan discounts at each step."""
    return max(HORIZON_DISCOUNT_LOSS / max(horizon, 20), 1e-4)


def iterate_values(graph: ProductGraph, horizon: int) -> jax.Array:
    """Return the log Q-values [cells, states, actions], rescaled to `REPORTED_DISCOUNT`."""
    discount = 1 - get_step_cost(horizon)

    def compute_entry_values(values: jax.Array) -> jax.Array:
        discounted = jnp.where(graph.accepting, 1, discount * values)
        return jnp.take_along_axis(discounted, graph.next_states, 1, mode="promise_in_bounds")

    def sweep(last: _SweepState) -> _SweepState:
        # Term by term, the sum and the maximum fuse into one pass, which halves the time.
        entry_values = compute_entry_values(last.values)
        arrivals = (entry_values.at[x].get(mode="promise_in_bounds") for x in graph.next_cells)
        terms = map(jnp.multiply, graph.move_probabilities.T[..., None, None], arrivals)
        values = functools.reduce(jnp.maximum, functools.reduce(jnp.add, terms))
        # A cell's first value counts as a change of 1, so that the horizon never cuts a path short.
        max_change = jnp.where(last.values > 0, values - last.values, values > 0).max()
        return _SweepState(values, last.sweep_count + 1, max_change)

    def is_unconverged(last: _SweepState) -> jax.Array:
        return last.max_change > jnp.where(last.sweep_count < horizon, 1e-7, 0.99)

    zeros = jnp.zeros(graph.next_states.shape, jnp.float32)
    last = jax.lax.while_loop(
        is_unconverged, sweep, _SweepState(zeros, jnp.int32(0), jnp.float32(1))
    )
    arrivals = compute_entry_values(last.values)[graph.next_cells]
    q_values = contract_exactly(arrivals, graph.move_probabilities, (0, 1))
    return jnp.log(q_values + 1e-30) * np.float32(np.log(REPORTED_DISCOUNT) / np.log(discount))
