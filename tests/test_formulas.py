import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from references import accepts, spell

from dfarl import Alphabet, DfarlError, DfarlWarning, as_dfa
from dfarl.automata import equivalent
from dfarl.automata.formulas.guards import format_guard, read_guard

FREE = Alphabet.of_sets("abc")
UNARY = ["!", "~", "X", "X[!]", "WX", "N", "F", "<>", "G", "[]"]
BINARY = ["&", "/\\", "|", "\\/", "->", "=>", "<->", "xor", "U", "R", "W", "M"]
formulas = st.recursive(
    st.sampled_from(["a", "b", "c", '"a"', ".", "true", "TRUE", "1", "false", "0", "last"]),
    lambda inner: (
        st.tuples(st.sampled_from(UNARY), inner) | st.tuples(st.sampled_from(BINARY), inner, inner)
    ),
    max_leaves=8,
)


def weaken_bare_next(formula):
    if isinstance(formula, str):
        return formula
    return "WX" if formula[0] == "X" else formula[0], *map(weaken_bare_next, formula[1:])


def holds(formula, trace):
    """The semantics of LTL on a finite trace of sets, read straight off its definition."""
    if isinstance(formula, str):
        if formula in ("true", "TRUE", "1", "last"):
            return formula != "last" or len(trace) == 1
        return bool(trace) and (formula.strip('"') in trace[0] or (formula, trace[0]) == (".", ()))
    operator, left, right = formula[0], formula[1], formula[-1]
    rests = [trace[i:] for i in range(len(trace))]
    match operator:
        case "!" | "~":
            return not holds(left, trace)
        case "X" | "X[!]":
            return len(trace) > 1 and holds(left, trace[1:])
        case "WX" | "N":
            return len(trace) <= 1 or holds(left, trace[1:])
        case "F" | "<>":
            return any(holds(left, rest) for rest in rests)
        case "G" | "[]":
            return all(holds(left, rest) for rest in rests)
        case "U":
            return any(
                holds(right, rest) and all(holds(left, r) for r in rests[:i])
                for i, rest in enumerate(rests)
            )
        case "R":
            return all(
                holds(right, rest) or any(holds(left, r) for r in rests[:i])
                for i, rest in enumerate(rests)
            )
        case "W":
            return holds(("U", left, right), trace) or holds(("G", left), trace)
        case "M":
            return holds(("R", left, right), trace) and holds(("F", left), trace)
    p, q = holds(left, trace), holds(right, trace)
    both, either = p and q, p or q
    truths = {"&": both, "/\\": both, "|": either, "\\/": either, "<->": p == q, "xor": p != q}
    return truths.get(operator, q or not p)


@pytest.mark.parametrize("alphabet", [Alphabet.of_letters("abc"), FREE], ids=["letters", "sets"])
@settings(max_examples=200)
@given(formulas, st.randoms(use_true_random=False))
def test_formulas_follow_the_trace_semantics(alphabet, formula, rng):
    dfa = as_dfa(spell(formula), alphabet)
    formula = weaken_bare_next(formula) if "X[!]" in spell(formula) else formula
    for length in [0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6]:
        word = [rng.randrange(len(alphabet.symbols)) for _ in range(length)]
        assert accepts(dfa, word) == holds(formula, [alphabet.symbols[s] for s in word])


@given(st.integers(0, 255))
def test_a_formatted_guard_holds_on_just_its_symbols(symbols):
    for alphabet in (FREE, Alphabet.of_letters("abcdefg")):
        assert read_guard(format_guard(symbols, alphabet), alphabet)[0] == symbols


def test_guards_are_short():
    letters = Alphabet.of_letters("abcdef")
    for guard, alphabet in [("a & !c", FREE), ("a | b", FREE), ("a | c", letters), ("!b", letters)]:
        assert format_guard(read_guard(guard, alphabet)[0], alphabet) == guard


@pytest.mark.parametrize(
    ("task", "named"),
    [
        ("G !(a & b) & F c", "`a & b`"),
        ("F (a & F d & (b | c))", r"`a & \(b \| c\)`"),
        ("G F a", "--forever"),
    ],
)
def test_a_surprising_reading_emits_a_warning(task, named):
    with pytest.warns(DfarlWarning, match=named):
        as_dfa(task)


@pytest.mark.filterwarnings("error")
def test_ordinary_formulas_emit_no_warning():
    assert as_dfa("F (a & G !b) & G (c -> F a) & (!a U (b & !c))").num_states > 1
    assert as_dfa("F (a & b)", FREE).num_states == 2


@pytest.mark.parametrize(
    ("named", "plain"),
    [
        ("G !R & F G", "G !a & F b"),
        ("R R G", "a R b"),
        ("G G U F R", "(G b) U F a"),
        ("FB | G U R", "Fc | b U a"),
    ],
)
def test_propositions_may_be_called_like_operators(named, plain):
    assert equivalent(as_dfa(named, Alphabet.of_sets("RGB")), as_dfa(plain, FREE))


def test_alphabets_are_checked():
    for make, cause in [
        (lambda: as_dfa("F bc", "abcdefghijkl"), "unknown letter 'bc'"),
        (lambda: as_dfa("F a", "aba"), "distinct names"),
        (lambda: Alphabet.of_sets("abcdefghijklm"), "must list its `assignments`"),
        (lambda: Alphabet.of_sets("ab", [["a"], ["c"]]), "'c', which is not among"),
    ]:
        with pytest.raises(DfarlError, match=cause):
            make()
    assert Alphabet.of_sets("ab", [[], ["b", "a"], "a"]).names == ("a+b", "a", ".")


@pytest.mark.parametrize(
    ("formula", "states"),
    [
        ("F (a & (!b U c)) & F d", 6),
        ("F d & (!f U (d & F b))", 4),
        ("F ((a | c | j) & F b) & F (c & F d) & F k", 14),
        ("!a U (b & (!c U (d & (!e U f))))", 9),
        ("((a | b | c | d) -> F (e & F (f & F g))) U (h & F i)", 12),
        (" & ".join(f"F {letter}" for letter in "abcdefghij"), 1024),
        ("X " * 30 + "a", 33),
        ("(" * 5000 + "F a" + ")" * 5000, 2),
    ],
    ids=lambda value: str(value)[:20],
)
def test_known_sizes(formula, states):
    assert as_dfa(formula).num_states == states


@pytest.mark.parametrize(
    ("bare", "meant", "other"),
    [
        ("Fa | Fb & Fc", "F a | (F b & F c)", "(F a | F b) & F c"),
        ("!aUb & Fc", "((!a) U b) & F c", "(!a) U (b & F c)"),
        ("a U b U c", "a U (b U c)", "(a U b) U c"),
        ("Fa -> Fb -> Fc", "F a -> (F b -> F c)", "(F a -> F b) -> F c"),
        ("Fa <-> Fb -> Fc", "F a <-> (F b -> F c)", "(F a <-> F b) -> F c"),
    ],
)
def test_precedence(bare, meant, other):
    assert equivalent(as_dfa(bare), as_dfa(meant))
    assert not equivalent(as_dfa(bare), as_dfa(other))


def test_long_and_capitalised_names():
    names = ("red", "red_door", "Goal")
    assert equivalent(as_dfa("!red U (red_door & F Goal)", names), as_dfa("!a U (b & F c)", "abc"))
    assert equivalent(as_dfa("re: red_door red* Goal", names), as_dfa("re:ba*c", "abc"))


REPEATS = ["*", "+", "?", "{0}", "{2}", "{0,0}", "{0,2}", "{,1}", "{2,3}", "{1,}", "{2,}"]
patterns = st.recursive(
    st.sampled_from(["a", "b", "c", ".", "[ab]", "[^a]", "[a-c]", "", "a{0}", "b+?"]),
    lambda inner: (
        st.builds("({}){}{}".format, inner, st.sampled_from(REPEATS), st.sampled_from(["", "?"]))
        | st.builds("({}{}{})".format, inner, st.sampled_from(["", "|"]), inner)
    ),
    max_leaves=5,
)


@settings(max_examples=150)
@given(patterns)
def test_expressions_agree_with_python_and_skip_blanks(pattern):
    dfa = as_dfa(f"re:({pattern})", "abc")
    for word in (w for n in range(5) for w in itertools.product(range(4), repeat=n)):
        letters = "".join("abc"[symbol] for symbol in word if symbol < 3)
        assert accepts(dfa, word) == bool(re.fullmatch(pattern, letters))


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ("F (a & & b)", r"unexpected '&'\n  F \(a & & b\)\n {9}\^"),
        ("F (a & b", "ends too soon"),
        ("F z", "unknown letter 'z'; the letters are a, b, c"),
        ("  ", "empty"),
        ("tasks/missing.json", "cannot read"),
        ("missing.dot", "cannot read"),
        ("my_task", "there is no file my_task"),
        ("X " * 2000 + "a", "limit"),
        ("F (a & " + "X " * 20 + "b)", "limit of 8,192 states"),
        ("F (a & O b)", r"O \(once\) is a past operator"),
        ("a S b", "past operator"),
        ("F a\nF b", "list of tasks"),
        ("F Goal", "unknown letter 'Goal'"),
        ("re:a*+", "nothing to repeat"),
        ("re:a{3,2}", "at most m"),
        ("re:(a", "parentheses"),
        ("re:az", "unknown letter 'z'"),
        ("re:a^b", "outside a class"),
        ("re:(a{999}){999}", "written out"),
        ("re:.*a.{20}", "limit"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_text_is_refused_with_its_cause(task, cause):
    with pytest.raises(DfarlError, match=cause):
        as_dfa(task)
