"""The planning head's bounded search over (cell x the states of a conjunction's conjuncts)."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.control_flow import map_sequentially_on_cpu, recompute_if
from dfarl.networks.protocol import Embedding, Params
from dfarl.networks.value_iteration import (
    REPORTED_DISCOUNT,
    ProductGraph,
    ValueIterationPlanner,
    build_product_graph,
    get_step_cost,
    get_view_shape,
    iterate_values,
)
from dfarl.worlds.protocol import World

BEAM_WIDTH = 512
MAX_DEPTH = 1024  # steps; a longer path is planned in parts
VISITED_SLOTS = 2**16
MIN_LOG_VALUE = -60.0  # a conjunct with a lower value cannot be satisfied from its cell


class PathPlan(NamedTuple):
    """A path from the centre of the view in which it was found.

    Attributes:
        path: uint32[MAX_DEPTH + 1, 3]: the action, the cell and the hash of the conjuncts' states
            at each step. The last row holds the path's length, which is 0 if none was found.
        symbols: int32[rows, columns], the reading of that view.
        step: int32[], the current step, or -1 before the first.
        outputs: float32[actions], at that step.
    """

    path: jax.Array
    symbols: jax.Array
    step: jax.Array
    outputs: jax.Array


class _Beam(NamedTuple):
    """The nodes after `depth` steps, best first. A node with an infinite `priority` is padding.

    Attributes:
        risks: float32[width], the cost in steps of the chances of rejection along each path.
        visited: uint32[VISITED_SLOTS], the hashes of earlier nodes. A collision forgets one.
        origins: int16[MAX_DEPTH, width], each node's parent * action count + action.
    """

    depth: jax.Array
    cells: jax.Array
    states: jax.Array
    risks: jax.Array
    priorities: jax.Array
    is_accepted: jax.Array
    visited: jax.Array
    origins: jax.Array


@dataclasses.dataclass(frozen=True)
class BeamSearchPlanner(ValueIterationPlanner):
    """Adds a search for conjunctions, which follows each action's most likely move.

    Value iteration gives each conjunct's own steps to acceptance. The search is breadth first, and
    keeps the nodes at which the norm of those is least. It runs again if the agent leaves its path.
    """

    def init_search(self, world: World, action_count: int) -> PathPlan:
        path, outputs = jnp.zeros((MAX_DEPTH + 1, 3), jnp.uint32), jnp.zeros(action_count, "f4")
        return PathPlan(path, jnp.full(get_view_shape(world), -1, "i4"), jnp.int32(-1), outputs)

    def update_search(
        self,
        params: Params,
        plan: PathPlan,
        observation: jax.Array,
        embeddings: Embedding,
        states: jax.Array,
        horizon: int,
    ) -> PathPlan:
        model = self.predict_model(params, observation, embeddings, len(plan.outputs))
        symbols = model.symbol_probabilities.argmax(-1).astype(jnp.int32)
        (rows, columns), length = symbols.shape, plan.path[-1, 0].astype(jnp.int32)
        centre, index = rows // 2 * columns + columns // 2, jnp.where(length, plan.step + 1, 0)
        _, cell, states_hash = plan.path[index]
        row, column = jnp.divmod(cell.astype(jnp.int32), columns)
        expected = jnp.roll(
            plan.symbols, jnp.stack([rows // 2 - row, columns // 2 - column]), (0, 1)
        )
        has_left_path = (length > 0) & ((index == length) | (expected != symbols).any())
        has_other_states = states_hash != _hash_states(states, len(embeddings.task))
        is_stale = (plan.step < 0) | has_left_path | has_other_states

        def search(inputs: tuple[jax.Array, ProductGraph, jax.Array]) -> jax.Array:
            return jax.lax.cond(
                inputs[0],
                lambda: _search_path(inputs[1], centre, inputs[2], horizon),
                lambda: jnp.zeros((MAX_DEPTH + 1, 3), jnp.uint32),
            )

        def find_path() -> jax.Array:
            graph = build_product_graph(model, embeddings)
            return map_sequentially_on_cpu(search)((is_stale, graph, states))

        path, index = recompute_if(is_stale, find_path, plan.path), jnp.where(is_stale, 0, index)
        # The other actions are reported as two steps longer, which is the cost of stepping back.
        length, is_other = path[-1, 0].astype("i4"), jnp.arange(len(plan.outputs)) != path[index, 0]
        steps = jnp.where(length > 0, length - index - 1 + 2 * is_other, MAX_DEPTH)
        outputs = steps * np.float32(np.log(REPORTED_DISCOUNT))
        return PathPlan(path, jnp.where(is_stale, symbols, plan.symbols), index, outputs)

    def get_search_outputs(self, plan: PathPlan) -> jax.Array:
        return plan.outputs


def _search_path(graph: ProductGraph, cell: int, states: jax.Array, horizon: int) -> jax.Array:
    """Return the `path` of a `PathPlan`, from `cell` and `states` int32[conjuncts]."""
    (cell_count, state_count), step_cost = graph.next_states.shape, get_step_cost(horizon)
    steps = 1 + iterate_values(graph, horizon).max(-1) / np.log(REPORTED_DISCOUNT)
    steps = jnp.where(steps * step_cost > -MIN_LOG_VALUE, jnp.inf, steps)
    squares = jnp.where(graph.accepting, 0, steps**2).astype(jnp.float32)
    offsets = graph.move_probabilities.argmax(1)
    moves, action_count = graph.next_cells[offsets].T, len(offsets)
    slips = graph.move_probabilities[:, offsets]  # from each action to each action's own move
    cell_hashes, candidates = _make_hashes(cell_count, 1), jnp.arange(BEAM_WIDTH * action_count)

    def expand(beam: _Beam) -> _Beam:
        cells = moves[beam.cells].ravel()
        states = graph.next_states[cells[:, None], beam.states.repeat(action_count, 0)]
        remaining = jnp.sqrt(squares[cells[:, None], states].sum(1))
        is_rejected = jnp.isinf(remaining).reshape(BEAM_WIDTH, 1, action_count)
        risks = (beam.risks[:, None] + (is_rejected * slips).sum(-1) / step_cost).ravel()
        is_real = jnp.isfinite(beam.priorities).repeat(action_count)

        # Of the equal candidates that share a slot, the first is kept.
        hashes = _hash_states(states, state_count) + cell_hashes[cells]
        slots = hashes % (4 * len(candidates))
        firsts = jnp.full(4 * len(candidates), candidates[-1])
        firsts = firsts.at[slots].min(jnp.where(is_real, candidates, candidates[-1]))[slots]
        is_repeat = (firsts < candidates) & (hashes[firsts] == hashes)
        is_new = is_real & ~is_repeat & (beam.visited[hashes % VISITED_SLOTS] != hashes)
        scores, kept = jax.lax.top_k(jnp.where(is_new, -remaining - risks, -jnp.inf), BEAM_WIDTH)
        slots = jnp.where(jnp.isfinite(scores), hashes[kept] % VISITED_SLOTS, VISITED_SLOTS)
        return _Beam(
            depth=beam.depth + 1,
            cells=cells[kept],
            states=states[kept],
            risks=risks[kept],
            priorities=-scores,
            is_accepted=jnp.isfinite(scores) & (remaining[kept] == 0),
            visited=beam.visited.at[slots].set(hashes[kept], mode="drop"),
            origins=beam.origins.at[beam.depth].set(kept.astype(jnp.int16)),
        )

    def is_unfinished(beam: _Beam) -> jax.Array:
        return jnp.isfinite(beam.priorities[0]) & ~beam.is_accepted.any() & (beam.depth < MAX_DEPTH)

    first = _Beam(
        depth=jnp.int32(0),
        cells=jnp.full(BEAM_WIDTH, cell, jnp.int32),
        states=jnp.broadcast_to(states, (BEAM_WIDTH, len(states))),
        risks=jnp.zeros(BEAM_WIDTH, jnp.float32),
        priorities=jnp.full(BEAM_WIDTH, jnp.inf, jnp.float32).at[0].set(0),
        is_accepted=jnp.zeros(BEAM_WIDTH, bool),
        visited=jnp.zeros(VISITED_SLOTS, jnp.uint32),
        origins=jnp.zeros((MAX_DEPTH, BEAM_WIDTH), jnp.int16),
    )
    beam = jax.lax.while_loop(is_unfinished, expand, first)
    length = jnp.where(jnp.isfinite(beam.priorities[0]), beam.depth, 0)

    def trace_back(offset: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple:
        origin = beam.origins[length - 1 - offset, carry[0]].astype(jnp.int32)
        return origin // action_count, carry[1].at[length - 1 - offset].set(origin % action_count)

    last = beam.is_accepted.argmax().astype(jnp.int32), jnp.zeros(MAX_DEPTH, jnp.int32)
    actions = jax.lax.fori_loop(0, length, trace_back, last)[1]

    def replay(index: jax.Array, carry: tuple[jax.Array, jax.Array, jax.Array]) -> tuple:
        cell, states, path = carry
        row = jnp.stack([actions[index], cell, _hash_states(states, state_count)], dtype="u4")
        cell = moves[cell, actions[index]]
        return cell, graph.next_states[cell, states], path.at[index].set(row)

    empty = jnp.zeros((MAX_DEPTH + 1, 3), jnp.uint32).at[-1, 0].set(length.astype(jnp.uint32))
    return jax.lax.fori_loop(0, jnp.maximum(length, 1), replay, (jnp.int32(cell), states, empty))[2]


def _make_hashes(count: int, seed: int) -> jax.Array:
    return jnp.asarray(np.random.default_rng(seed).integers(1, 2**32, count, np.uint32))


def _hash_states(states: jax.Array, state_count: int) -> jax.Array:
    """Return a Zobrist hash of `states` int32[..., conjuncts]: uint32[...]."""
    return _make_hashes(state_count, 0)[states].sum(-1, dtype=jnp.uint32)
