"""The paper's relational graph convolutional network."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph

from dfarl.automata.alphabet import Alphabet, resolve_alphabet
from dfarl.automata.dfa import DFA, broadcast_dfa, distances, vmap_over_axes
from dfarl.errors import DfarlError, require_choice, require_integer
from dfarl.networks.graph import (
    INITIAL,
    TRANSITION,
    batch_and_pad,
    build_transition_graph,
    to_transition_graph,
)
from dfarl.networks.layers import Kernel, Linear, gather_states, to_finite_distance
from dfarl.networks.protocol import Embedding, TwoPhaseEncoder

# The parameter names for the edge types `SELF_LOOP`, `TO_SOURCE` and `FROM_TARGET`, each with its
# initial gains on the node vectors and on the input features.
RELATIONS = {"own": (0.5, 0.7), "up": (1.5, 0.3), "down": (1.0, 1.0)}


class _TaskGraphs(NamedTuple):
    """`graphs` has the tasks' batch axes on every leaf. `goal_distances` is int32[..., states]."""

    graphs: jraph.GraphsTuple
    goal_distances: jax.Array


class RGCN(TwoPhaseEncoder):
    """Message passing over the paper's graphs, with one weight for each edge type.

    In each round a node becomes `tanh(sum over r of W_r mean(x_u for u in N_r(v)))`, where `x_u`
    joins a node's vector to its embedded input features. All rounds share their weights.

    `loud` starts with strong messages. A letter's role shows only in where it leads, and without
    them reach-avoid tasks are learned poorly.
    """

    width: int = 32
    rounds: int = 8
    loud: bool = True
    alphabet: Alphabet | None = None

    def __post_init__(self) -> None:
        require_integer("the encoder's width", self.width, 1, 1024)
        require_integer("rounds", self.rounds, 1, 64)
        require_choice("loud", self.loud, (True, False))
        super().__post_init__()

    @nn.nowrap
    def with_alphabet(self, alphabet: Alphabet) -> "RGCN":
        return self.clone(alphabet=alphabet)

    def read(self, graph: jraph.GraphsTuple) -> jax.Array:
        """Return the vector of each graph's initial state, 0 for padding: [graphs, width]."""
        graph = jax.tree.map(jnp.asarray, graph)
        if (nodes := jnp.asarray(graph.nodes)).ndim != 2:
            raise DfarlError(
                "read takes one GraphsTuple: join several with jraph.batch, or use vmap"
            )
        graph_count = len(graph.n_node)
        owners = jnp.repeat(jnp.arange(graph_count), graph.n_node, total_repeat_length=len(nodes))
        initial = nodes[:, INITIAL, None] * self.embed_nodes(to_transition_graph(graph))[:, 0]
        return jraph.segment_sum(initial, owners, graph_count)

    @nn.nowrap
    def extract_features(self, dfa: DFA, max_exits: int | None) -> _TaskGraphs:
        alphabet, shape = resolve_alphabet(dfa, self.alphabet), dfa.batch_shape

        def build_graph(dfa: DFA, goal_distances: jax.Array) -> jraph.GraphsTuple:
            width = max_exits or dfa.num_letters + 1
            return build_transition_graph(dfa, width, goal_distances, alphabet)

        goal_distances = distances(dfa)  # XLA merges this search with the caller's own
        graphs = vmap_over_axes(build_graph, len(shape))(broadcast_dfa(dfa, shape), goal_distances)
        return _TaskGraphs(graphs, goal_distances)

    def encode(self, features: _TaskGraphs) -> Embedding:
        """Return the vector of each state's copy that is marked initial: [..., states, width]."""
        roots = self.embed_nodes(batch_and_pad(features.graphs))[:-1, 1]
        return Embedding(
            roots.reshape(*features.goal_distances.shape, self.width),
            distance=to_finite_distance(features.goal_distances),
        )

    @nn.compact
    def embed_nodes(self, graph: jraph.GraphsTuple) -> jax.Array:
        """Return the nodes' vectors after the last round: [nodes, copies, width].

        A transition node of the paper has one neighbour on each side, so `graph` holds it as an
        edge, float32[edges, 22], from its target state to its source state. `graph.nodes` is
        float32[nodes, copies, 22]. All copies of a state receive its messages, and the first sends.
        """
        nodes, edges, senders, receivers = map(
            jnp.asarray, (graph.nodes, graph.edges, graph.senders, graph.receivers)
        )
        is_present = edges[:, TRANSITION, None]
        degrees = jraph.segment_sum(is_present, receivers, len(nodes))
        edge_weights = is_present / jnp.maximum(degrees[receivers], 1)

        def convolve(
            kernels: dict[str, jax.Array], states: jax.Array, transitions: jax.Array
        ) -> Any:
            means = jraph.segment_sum(edge_weights * transitions, receivers, len(nodes))
            inputs = jnp.concatenate([means[None], states[:1], states])
            stacked = jnp.stack([kernels["up"], kernels["down"], *[kernels["own"]] * len(states)])
            up, down, own = jnp.split(inputs @ stacked, [1, 2])  # one product for all of them
            return own + up, transitions @ kernels["own"] + gather_states(down[0], senders)

        def get_kernels(suffix: str, gain_index: int) -> dict[str, jax.Array]:
            gains = {
                name: pair[gain_index] if self.loud else 0.5 for name, pair in RELATIONS.items()
            }
            return {
                name: Kernel(self.width, gains[name], name=name + suffix)(self.width)
                for name in gains
            }

        kernels, embed = get_kernels("", 0), Linear(self.width, 3.0, name="embed")
        vectors = embed(nodes.swapaxes(0, 1)), embed(edges)
        input_messages = convolve(get_kernels("_input", 1), *vectors)  # the same in every round
        for _ in range(self.rounds):
            messages = convolve(kernels, *vectors)
            vectors = jax.tree.map(lambda x, y: jnp.tanh(x + y), messages, input_messages)
        return vectors[0].swapaxes(0, 1)
