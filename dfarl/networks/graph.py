"""The paper's graph encoding of a DFA, in static shapes."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jraph
import numpy as np

from dfarl.automata.alphabet import Alphabet, resolve_alphabet
from dfarl.automata.arrays import is_traced
from dfarl.automata.dfa import (
    DFA,
    NEVER,
    count_exits,
    distances,
    get_exit_mask,
    reachable,
    require_single,
)
from dfarl.errors import DfarlError

PROPOSITIONS = 17  # features for propositions; a larger alphabet gets one for each
INITIAL, STATE, TRANSITION, ACCEPTING, REJECTING = range(-5, 0)  # the last five features
SELF_LOOP, TO_SOURCE, FROM_TARGET = 1, 2, 3  # the paper's edge types; padding has type 0
_FIRST_SYMBOL = 9  # rows of features: an absent node, 8 kinds of state, the symbols, overflow


class Slots(NamedTuple):
    """The graph with a fixed index for every node: Q states, and E slots for each state.

    Attributes:
        states: int32[Q], each state's row of `get_node_features`, or 0 if it is absent.
        transitions: int32[Q * E], likewise for each slot.
        targets: int32[Q * E], the state that each slot leads to.
        goal_distances: int32[Q], the distances to acceptance.
    """

    states: jax.Array
    transitions: jax.Array
    targets: jax.Array
    far: jax.Array


def to_graph(
    dfa: DFA, max_exits: int | None = None, rooted: bool = True, alphabet: Any = None
) -> jraph.GraphsTuple:
    """Return a graph with a node for each state, and one for each symbol that leaves a state.

    A symbol is a model of its edge's guard, and its node has a feature for each proposition that
    holds in it. Edges are reversed, so that messages flow towards the initial state. The result is
    padded as `jraph.pad_with_graphs` pads: the DFA's graph, and then a graph of padding.

    Args:
        dfa: the automaton.
        max_exits: the most symbols that lead out of a state. The default is always enough. Too
            few is an error, or under a JAX transformation makes the features NaN.
        rooted: mark the current state as initial and prune the states that it cannot reach.
        alphabet: a world or an `Alphabet`. By default each symbol is one letter.

    Returns:
        Nodes float32[Q * (1 + max_exits) + 1, 22], states first, and an int32 type for each edge.
    """
    require_single(dfa)
    width = dfa.num_letters + 1 if max_exits is None else max_exits
    if not is_traced(dfa) and count_exits(dfa) > width:
        raise DfarlError(f"a state has {count_exits(dfa)} exits, but max_exits is {width}")
    return _build_packed_graph(dfa, width, rooted, resolve_alphabet(dfa, alphabet))


def build_slots(
    dfa: DFA, width: int, rooted: bool, goal_distances: jax.Array | None = None
) -> Slots:
    """`goal_distances` is `distances(dfa)`, for a caller that has it already."""
    size, letters = dfa.num_states, dfa.num_letters
    states = jnp.arange(size, dtype=jnp.int32)
    # Slot e takes the column that has e exits before it, or with too few exits one past the last.
    passed = get_exit_mask(dfa).cumsum(1, dtype=jnp.int32)
    symbols = (passed[:, None] <= np.arange(width)[:, None]).sum(-1, dtype=jnp.int32)
    targets = jnp.take_along_axis(jnp.column_stack([dfa.table, states]), symbols, 1, mode="clip")
    # Self-loops change no distance, so the searches can run on the slots alone.
    compact = dfa._replace(table=targets)
    present = reachable(compact) if rooted else jnp.ones(size, bool)
    goal_distances = distances(compact) if goal_distances is None else goal_distances
    initial = rooted & (states == dfa.state)
    state_kinds = jnp.where(
        present, 1 + initial + 2 * dfa.accepting + 4 * (goal_distances == NEVER), 0
    )
    slot_kinds = jnp.where((symbols <= letters) & present[:, None], _FIRST_SYMBOL + symbols, 0)
    overflow, last_row = (passed > width).any(), _FIRST_SYMBOL + letters + 1
    kinds = (jnp.where(overflow, last_row, x.ravel()) for x in (state_kinds, slot_kinds))
    return Slots(next(kinds), next(kinds), targets.ravel(), goal_distances)


def get_node_features(kinds: jax.Array, alphabet: Alphabet) -> jax.Array:
    """Return the input features of nodes: float32[..., 22]."""
    symbols, propositions = alphabet.holds.shape
    rows = np.zeros((_FIRST_SYMBOL + symbols + 1, max(PROPOSITIONS, propositions) + 5), np.float32)
    rows[1:_FIRST_SYMBOL, STATE] = rows[_FIRST_SYMBOL:, TRANSITION] = 1
    rows[1:_FIRST_SYMBOL, [INITIAL, ACCEPTING, REJECTING]] = (
        np.arange(8)[:, None] >> np.arange(3) & 1
    )
    rows[_FIRST_SYMBOL:-1, :propositions] = alphabet.holds
    rows[-1] = np.nan
    return jnp.asarray(rows).at[kinds].get(mode="promise_in_bounds")


def build_transition_graph(
    dfa: DFA, width: int, goal_distances: jax.Array, alphabet: Alphabet
) -> jraph.GraphsTuple:
    """Return the graph from which the RGCN embeds all Q states of one DFA in one pass.

    Its nodes are float32[Q, 2, 22]: each state's features, and the same marked as initial. Its
    edges are float32[Q * width, 22], `width` slots for each state; an empty slot has zeros.
    """
    slots = build_slots(dfa, width, False, goal_distances)
    states = get_node_features(slots.states, alphabet)
    roots = jnp.maximum(states, np.eye(states.shape[-1], dtype=np.float32)[INITIAL])
    return jraph.GraphsTuple(
        nodes=jnp.stack([states, roots], 1),
        edges=get_node_features(slots.transitions, alphabet),
        senders=slots.targets,
        receivers=jnp.arange(dfa.num_states, dtype=jnp.int32).repeat(width),
        globals=None,
        n_node=jnp.array([dfa.num_states]),
        n_edge=jnp.array([dfa.num_states * width]),
    )


def to_transition_graph(graph: jraph.GraphsTuple) -> jraph.GraphsTuple:
    """Convert graphs of `to_graph` to the RGCN's form, in which a transition node is an edge.

    Node i keeps its index, and becomes edge i too if it is a transition node.
    """
    nodes, edge_types, senders, receivers = map(
        jnp.asarray, (graph.nodes, graph.edges, graph.senders, graph.receivers)
    )

    def find_states(edge_type: int, transitions: jax.Array, states: jax.Array) -> jax.Array:
        return jraph.segment_sum(states * (edge_types == edge_type), transitions, len(nodes))

    return graph._replace(
        nodes=nodes[:, None],
        edges=nodes * nodes[:, TRANSITION, None],
        senders=find_states(FROM_TARGET, receivers, senders),
        receivers=find_states(TO_SOURCE, senders, receivers),
        n_edge=graph.n_node,
    )


def batch_and_pad(graphs: jraph.GraphsTuple) -> jraph.GraphsTuple:
    """Join transition graphs of equal size that are stacked on leading axes, under `jit`.

    The last graph is padding, as from `jraph.pad_with_graphs`: one node, and no edge.
    """
    nodes, edges = jnp.asarray(graphs.nodes), jnp.asarray(graphs.edges)
    graph_count, node_count, edge_count = (
        math.prod(edges.shape[:-2]),
        nodes.shape[-3],
        edges.shape[-2],
    )
    offsets = node_count * np.arange(graph_count, dtype=np.int32).repeat(edge_count)
    return jraph.GraphsTuple(
        nodes=jnp.pad(nodes.reshape(-1, *nodes.shape[-2:]), ((0, 1), (0, 0), (0, 0))),
        edges=edges.reshape(-1, edges.shape[-1]),
        senders=jnp.ravel(graphs.senders) + offsets,
        receivers=jnp.ravel(graphs.receivers) + offsets,
        globals=None,
        n_node=jnp.array([node_count] * graph_count + [1]),
        n_edge=jnp.array([edge_count] * graph_count + [0]),
    )


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _build_packed_graph(
    dfa: DFA, width: int, rooted: bool, alphabet: Alphabet
) -> jraph.GraphsTuple:
    """The slots' graph, with the nodes and edges that are present moved to the front."""
    slots, size = build_slots(dfa, width, rooted), dfa.num_states
    kinds = jnp.concatenate([slots.states, slots.transitions, jnp.zeros(1, jnp.int32)])
    present, total = kinds > 0, len(kinds)
    number = present.cumsum(dtype=jnp.int32) - 1
    nodes, indices = number[-1] + 1, jnp.arange(total, dtype=jnp.int32)
    origin = (
        jnp.full_like(indices, total - 1)
        .at[jnp.where(present, number, total)]
        .set(indices, mode="drop")
    )

    # Each node's self-loop comes first, then two edges for each transition node.
    first = number[size - 1] + 1
    edge = jnp.arange(total - 1 + 2 * size * width, dtype=jnp.int32)
    is_loop, edges = edge < nodes, nodes + 2 * (nodes - first)
    node, down = jnp.where(is_loop, edge, first + (edge - nodes) // 2), (edge - nodes) % 2 == 1
    slot = origin.at[node].get(mode="clip") - size
    far_end = jnp.where(down, slots.targets.at[slot].get(mode="clip"), slot // width)
    state = number.at[far_end].get(mode="clip")
    real = edge < edges
    return jraph.GraphsTuple(
        nodes=get_node_features(kinds[origin], alphabet),
        edges=real * jnp.where(is_loop, SELF_LOOP, TO_SOURCE + down).astype(jnp.int32),
        senders=jnp.where(real, jnp.where(down & ~is_loop, state, node), nodes),
        receivers=jnp.where(real, jnp.where(down | is_loop, node, state), nodes),
        globals=None,
        n_node=jnp.stack([nodes, total - nodes]),
        n_edge=jnp.stack([edges, len(edge) - edges]),
    )
