import itertools

import dfa as dfa_package
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from references import accepts, dfas, distance, renumbered, search

from dfarl import DfarlError, as_dfa, automata

WORDS = [word for n in range(5) for word in itertools.product(range(4), repeat=n)]


def reference(dfa):
    return dfa_package.DFA(
        start=int(dfa.state),
        inputs=range(4),
        label=lambda state: bool(dfa.accepting[state]),
        transition=lambda state, symbol: int(dfa.table[state, symbol]),
    )


@jax.jit
def traced(dfa, word):
    after = automata.run(dfa, word)
    facts = automata.distances(dfa), automata.reachable(dfa), automata.is_dead(dfa)
    return automata.is_accepting(after), facts, automata.minimize(dfa)


@given(dfas(), st.lists(st.integers(0, 3), min_size=5, max_size=5))
def test_traced_and_host_functions_match_search(dfa, word):
    dfa = automata.pad(dfa, 6)
    accepted, facts, minimal = traced(dfa, np.array(word))
    far = [automata.NEVER if (d := distance(dfa, q)) is None else d for q in range(6)]
    seen = search(int(dfa.state), lambda q: dfa.table[q].tolist())
    expected = far, [q in seen for q in range(6)], far[dfa.state] == automata.NEVER
    on_host = automata.distances(dfa), automata.reachable(dfa), automata.is_dead(dfa)
    np.testing.assert_equal(jax.device_get(facts), expected)
    np.testing.assert_equal(on_host, expected)
    np.testing.assert_equal(jax.device_get(minimal), automata.minimize(dfa))
    assert accepted == accepts(dfa, word)


def test_a_cycle_that_cannot_accept_is_dead():
    dfa = automata.make_dfa([[1, 3], [2, 2], [1, 1], [3, 3]], [False, False, False, True])
    dead = jax.vmap(lambda symbol: automata.is_dead(automata.advance(dfa, symbol)))(np.arange(2))
    assert dead.tolist() == [True, False]


@given(dfas(max_states=8), st.randoms())
def test_minimize_is_minimal_and_canonical(dfa, rng):
    minimal = automata.canonical(dfa)
    assert minimal.num_states == len(reference(dfa).minimize().states())
    assert reference(minimal) == reference(dfa)
    shuffled = renumbered(automata.pad(dfa, 10), np.array(rng.sample(range(10), 10)))
    np.testing.assert_equal(automata.canonical(shuffled), minimal)
    np.testing.assert_equal(automata.minimize(shuffled), automata.pad(minimal, 10))


@given(dfas(max_states=4), dfas(max_states=4))
def test_algebra_agrees_with_the_dfa_package(one, other):
    left, right = reference(one), reference(other)
    assert reference(automata.intersection(one, other)) == left & right
    assert reference(automata.union(one, other)) == left | right
    assert reference(automata.complement(one)) == ~left
    assert automata.equivalent(one, other) == (left == right)


@given(dfas(max_states=4), dfas(max_states=4))
def test_then_switches_at_the_first_acceptance(first, second):
    both = automata.then(first, second)
    for word in WORDS:
        cut = next((n for n in range(len(word) + 1) if accepts(first, word[:n])), None)
        assert accepts(both, word) == (cut is not None and accepts(second, word[cut:]))


@given(st.lists(dfas(), min_size=1, max_size=3))
def test_stacking_keeps_each_language(some):
    batch = automata.stack(some)
    for index, dfa in enumerate(some):
        assert reference(type(dfa)(*(leaf[index] for leaf in batch))) == reference(dfa)


@pytest.mark.parametrize(
    ("table", "accepting", "start", "cause"),
    [
        ([[0, 2], [1, 1]], [False, True], 0, r"table\[0, 1\] is 2"),
        ([[0, -1]], [True], 0, "is -1"),
        ([[0, 0.5]], [True], 0, "integers"),
        ([[0, 0], [0]], [True, True], 0, "same length"),
        ([[0, 0]], [True, False], 0, "Booleans"),
        ([[0, 0], [1, 1]], [0, 1], 0, "Booleans"),
        ([[0, 0]], [True], 1, "start state"),
    ],
)
def test_bad_tables_are_refused(table, accepting, start, cause):
    with pytest.raises(DfarlError, match=cause):
        automata.make_dfa(table, accepting, start)


def test_a_symbol_out_of_range_is_refused():
    with pytest.raises(DfarlError, match="symbol"):
        automata.run(automata.make_dfa([[0, 0]], [True]), [0, 2])


def test_functions_serve_batches_or_refuse_them():
    some = [as_dfa(task, "abc") for task in ("F a", "!a U b", "F (a & F b)")]
    batch, symbols = automata.stack(some), np.array([0, 0, 3])
    after = automata.advance(batch, symbols)
    assert automata.is_accepting(after).tolist() == [True, False, False]
    assert automata.is_dead(after).tolist() == [False, True, False]
    assert automata.is_accepting(automata.run(batch, [0, 1])).tolist() == [True, False, True]
    for function in (automata.distances, automata.reachable, automata.minimize):
        alone = [function(automata.pad(dfa, 3)) for dfa in jax.device_get(some)]
        np.testing.assert_equal(
            jax.device_get(function(batch)), jax.tree.map(lambda *x: np.stack(x), *alone)
        )
    assert automata.pad(batch, 5).table.shape == (3, 5, 4)
    for function in (
        automata.canonical,
        automata.to_json,
        automata.to_dot,
        automata.to_hoa,
        as_dfa,
    ):
        with pytest.raises(DfarlError, match="not a batch"):
            function(batch)
