import functools

import chex
import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest
from references import distance, random_dfa, renumbered, search

import dfarl
from dfarl import DFA, DfarlError
from dfarl.automata import pad, stack
from dfarl.networks import (
    CNN,
    RGCN,
    ConcatHead,
    Embedding,
    NamedEncoder,
    PaintedHead,
    SymmetricEncoder,
    to_graph,
)
from dfarl.networks.graph import batch_and_pad
from dfarl.policies.parameters import init_params

KEY = jax.random.key(0)
# `make gpu` runs these at a GPU's default precision, which keeps 10 bits of each matrix operand.
ROUNDING = 0 if jax.default_backend() == "cpu" else 2e-2
TASKS = [random_dfa(np.random.default_rng(seed), 6, stay=0.8) for seed in range(8)]


@functools.cache
def rgcn():
    variables = jax.jit(RGCN().init)(KEY, TASKS[0])
    read = jax.jit(lambda dfa: RGCN().apply(variables, to_graph(dfa), method="read")[0])
    return variables, read


def build_reference_graph(dfa):
    """Features by node, and the reversed edges (type, sender, receiver), as the paper has them."""
    features, edges = {}, set()
    for state in search(int(dfa.state), lambda q: dfa.table[q].tolist()):
        flags = [state == dfa.state, 1, 0, dfa.accepting[state], distance(dfa, state) is None]
        features[state] = np.array([0] * 17 + flags, float)
        for symbol, target in enumerate(dfa.table[state].tolist()):
            if target != state:
                model = np.arange(17) == symbol if symbol < dfa.num_letters else np.zeros(17)
                features[state, symbol] = np.array([*model, 0, 0, 1, 0, 0], float)
                edges |= {(2, (state, symbol), state), (3, target, (state, symbol))}
    return features, edges | {(1, node, node) for node in features}


@pytest.mark.parametrize("dfa", TASKS)
def test_the_graph_is_the_papers(dfa):
    graph, (features, edges) = jax.device_get(jax.jit(to_graph)(dfa)), build_reference_graph(dfa)
    assert graph.nodes.shape[1] == 22 and graph.nodes.any(1).sum() == len(features)
    found = [
        (kind, *graph.nodes[sender], *graph.nodes[receiver])
        for kind, sender, receiver in zip(graph.edges, graph.senders, graph.receivers, strict=True)
        if kind
    ]
    assert sorted(found) == sorted((kind, *features[u], *features[v]) for kind, u, v in edges)


@pytest.mark.parametrize("dfa", TASKS)
def test_the_rgcn_equals_a_loop_over_the_papers_equation(dfa):
    variables, read = rgcn()
    params, (features, edges) = jax.device_get(variables["params"]), build_reference_graph(dfa)
    weights = {
        kind: np.vstack([params[name]["kernel"], params[f"{name}_input"]["kernel"]])
        for kind, name in enumerate(["own", "up", "down"], 1)
    }
    inputs = {
        v: x @ params["embed"]["kernel"] + params["embed"]["bias"] for v, x in features.items()
    }
    vectors = inputs
    for _ in range(8):
        totals = {node: np.zeros(32) for node in features}
        for node in features:
            for kind, matrix in weights.items():
                senders = [u for r, u, v in edges if (r, v) == (kind, node)]
                for sender in senders:
                    totals[node] += (
                        np.append(vectors[sender], inputs[sender]) @ matrix / len(senders)
                    )
        vectors = {node: np.tanh(total) for node, total in totals.items()}
    np.testing.assert_allclose(read(dfa), vectors[int(dfa.state)], atol=2e-5 + ROUNDING)


def test_jraph_can_mask_unpad_batch_and_pad_the_graphs():
    (variables, read), graphs = rgcn(), [jax.device_get(to_graph(dfa)) for dfa in TASKS[:3]]
    for graph, dfa in zip(graphs, TASKS, strict=False):
        features, edges = build_reference_graph(dfa)
        assert (jraph.get_node_padding_mask(graph) == graph.nodes.any(1)).all()
        assert (jraph.get_edge_padding_mask(graph) == (graph.edges > 0)).all()
        bare = jraph.unpad_with_graphs(graph)
        assert (len(bare.nodes), len(bare.edges)) == (len(features), len(edges))
    together = jraph.batch_np([jraph.unpad_with_graphs(graph) for graph in graphs])
    alone = [read(dfa) for dfa in TASKS[:3]]
    read_all = jax.jit(functools.partial(RGCN().apply, variables, method="read"))
    padded = read_all(jraph.pad_with_graphs(together, 128, 256, 5))
    np.testing.assert_allclose(padded, [*alone, *np.zeros((2, 32))], atol=2e-5 + ROUNDING)
    np.testing.assert_allclose(read_all(jraph.batch_np(graphs))[::2], alone, atol=2e-5 + ROUNDING)


def test_training_passes_one_padded_jraph_graph_to_the_rgcn():
    tasks = stack([dfarl.as_dfa("F a"), dfarl.as_dfa("!b U (c & F d)")])
    graph = batch_and_pad(RGCN().extract_features(tasks, 2).graphs)
    first, second = jraph.unbatch(jraph.unpad_with_graphs(graph))
    for own, table in zip((first, second), tasks.table.tolist(), strict=True):
        edges = zip(own.receivers.tolist(), own.edges, own.senders.tolist(), strict=True)
        actual = {(source, int(x[:12].argmax()), target) for source, x, target in edges if x.any()}
        expected = {
            (q, s, to) for q, row in enumerate(table) for s, to in enumerate(row) if to != q
        }
        assert actual == expected


def test_a_transition_node_has_all_its_propositions():
    alphabet = dfarl.Alphabet.of_sets("abc")
    nodes = to_graph(dfarl.as_dfa("F (a & c)", alphabet), alphabet=alphabet).nodes
    assert nodes[nodes[:, -3] > 0, :3].tolist() == [[1, 0, 1], [1, 1, 1]]


@pytest.mark.parametrize("dfa", TASKS)
def test_padding_and_renumbering_leave_the_embedding_unchanged(dfa):
    moved = renumbered(pad(dfa, 9), np.random.default_rng(0).permutation(9))
    np.testing.assert_allclose(rgcn()[1](moved), rgcn()[1](dfa), atol=2e-5 + ROUNDING)


def test_one_pass_embeds_each_state_of_a_chain_as_the_paper_would():
    (variables, read), chain = rgcn(), dfarl.ReachAvoid(4, 2)(KEY)
    together = jax.jit(RGCN().apply, static_argnums=2)(variables, chain, 3).task
    alone = [read(chain._replace(state=np.int32(state))) for state in range(6)]
    np.testing.assert_allclose(together, alone, atol=2e-5 + ROUNDING)


def test_the_named_encoder_ignores_state_numbers_but_not_letter_names():
    dfa, encoder = dfarl.as_dfa("!a U (b & F c) & F d"), NamedEncoder()
    embed = jax.jit(functools.partial(encoder.apply, jax.jit(encoder.init)(KEY, dfa)))
    order = np.random.default_rng(0).permutation(100)
    small, large = embed(dfa), embed(renumbered(pad(dfa, 100), order))
    for own, moved in zip(jax.tree.leaves(small), jax.tree.leaves(large), strict=True):
        np.testing.assert_allclose(moved[order[: dfa.num_states]], own, atol=1e-4 + ROUNDING)
    swapped = dfa._replace(table=dfa.table[:, [1, 0, *range(2, 13)]])
    assert not np.allclose(embed(swapped).task, small.task, atol=1e-2)


def test_the_named_encoder_finds_the_landmarks_of_a_long_task():
    task = dfarl.as_dfa("re: (.* a .* b){10} .* (c | d) .* e .*")
    landmarks = jax.jit(NamedEncoder().init_with_output)(KEY, task)[0].landmarks
    assert np.flatnonzero(landmarks[task.state]).tolist() == [0, 1, 4]
    assert not landmarks[task.accepting].any()


def test_the_attention_head_serves_any_number_and_order_of_letters():
    world, task = dfarl.Spheres(4), "!c0 U (c1 & F c3)"
    parts = SymmetricEncoder(rounds=1), dfarl.networks.AttentionHead()
    policy = dfarl.Policy(jax.jit(lambda: init_params(KEY, world, *parts))(), 0.01, world, *parts)
    larger, observation = policy.in_world(color_count=9), world.observe(world.reset(KEY))
    assert larger.params is policy.params
    expected = policy.q_values(observation, dfarl.as_dfa(task, world))
    reversed_view = observation | {"spheres": observation["spheres"][:, ::-1]}
    renamed = dfarl.as_dfa(task, world.alphabet[::-1])
    np.testing.assert_allclose(policy.q_values(reversed_view, renamed), expected, 1e-5 + ROUNDING)
    assert not np.allclose(policy.q_values(observation, renamed), expected, 1e-3)


def test_max_exits_overflow_raises_or_gives_nan():
    task = dfarl.as_dfa("F (a | b | c)")
    with pytest.raises(DfarlError, match="3 exits"):
        to_graph(task, 2)
    assert np.isnan(jax.jit(to_graph, static_argnums=1)(task, 2).nodes[:-1]).all()


def test_encoding_each_view_once_changes_no_value_and_no_gradient():
    views = jax.random.normal(KEY, (5, 4, 4, 2))[np.random.default_rng(0).integers(5, size=24)]
    inputs = views, Embedding(jax.random.normal(KEY, (24, 3))), 4
    variables = ConcatHead(CNN()).init(KEY, *inputs)

    def fit(most):
        head = ConcatHead(CNN(), views=most)
        return jax.jit(jax.value_and_grad(lambda v: (head.apply(v, *inputs) ** 2).sum()))(variables)

    chex.assert_trees_all_close(fit(6), fit(None), atol=1e-4 + ROUNDING)
    assert np.isnan(fit(4)[0])


def test_the_cnn_is_a_convolution():
    images = jax.random.normal(KEY, (2, 7, 7, 13))
    output, variables = jax.jit(CNN().init_with_output)(KEY, images)
    for layer in variables["params"].values():
        kernel = layer["kernel"].reshape(2, 2, images.shape[-1], -1)
        layout = ("NHWC", "HWIO", "NHWC")
        images = jax.nn.relu(
            jax.lax.conv_general_dilated(images, kernel, (1, 1), "VALID", None, None, layout)
        )
    np.testing.assert_allclose(output, images, atol=1e-4 + ROUNDING)


@pytest.fixture(scope="module", params=["untrained", "shipped"])
def symmetric(request):
    if request.param == "shipped":
        return dfarl.load_policy("model-free")
    parts = dfarl.GridWorld(), SymmetricEncoder(), PaintedHead()
    return dfarl.Policy(jax.jit(lambda: init_params(KEY, *parts))(), 0.01, *parts)


def test_renaming_letters_changes_no_q_value(symmetric):
    q_values, view = (
        jax.jit(symmetric.q_values),
        symmetric.world.observe(symmetric.world.reset(KEY)),
    )
    for seed, dfa in enumerate(TASKS):
        order = np.append(np.random.default_rng(seed).permutation(12), 12)
        renamed = dfa._replace(table=dfa.table[:, order])
        np.testing.assert_allclose(
            q_values(view[..., order], renamed), q_values(view, dfa), atol=1e-5 + ROUNDING
        )
    task = pad(dfarl.as_dfa("F a"), 6)
    assert not np.allclose(q_values(view[..., order], task), q_values(view, task), atol=1e-5)


def test_one_set_of_weights_serves_any_table(symmetric):
    view, dfa = symmetric.world.observe(symmetric.world.reset(KEY)), TASKS[1]
    expected = jax.jit(symmetric.q_values)(view, dfa)
    # Past 64 states the encoder gathers rows instead of multiplying.
    large = renumbered(pad(dfa, 100), np.random.default_rng(0).permutation(100))
    np.testing.assert_allclose(
        jax.jit(symmetric.q_values)(view, large), expected, atol=1e-5 + ROUNDING
    )

    wider = symmetric.in_world(letters=13, copies=1)
    table = np.insert(dfa.table, 12, np.arange(6), axis=1)
    more = jax.jit(wider.q_values)(jnp.insert(view, 12, 0, axis=-1), DFA(table, *dfa[1:]))
    assert more.argmax() == expected.argmax()
    with pytest.raises(DfarlError, match="another view size"):
        symmetric.in_world(size=9)
