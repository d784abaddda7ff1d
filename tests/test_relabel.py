"""Task samplers, replay and the relabelers."""

import collections
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from references import accepts, distance, search

import dfarl
from dfarl import BroadTasks, DfarlError, GridWorld, ReachAvoid
from dfarl.learning import replay
from dfarl.networks import RGCN, PaintedHead
from dfarl.tasks.sampling import draw_tasks
from dfarl.trees import index_tree

KEY = jax.random.key(0)


class UnreliableGrid(GridWorld):
    """Sometimes ignores the action, and sometimes ends the episode."""

    def step(self, key, state, action):
        slip, end = jax.random.uniform(key, (2,))
        return super().step(key, state, jnp.where(slip < 0.2, 0, action))[0], end < 0.05


def unstack(tree):
    leaves, structure = jax.tree.flatten(jax.device_get(tree))
    return [jax.tree.unflatten(structure, row) for row in zip(*leaves, strict=True)]


def sample_dfas(sampler, count, letters=12):
    return unstack(jax.jit(lambda: draw_tasks(KEY, sampler, letters, count))())


def iterate_stages(dfa):
    """The letters to reach and to avoid at each stage of a chain."""
    state = int(dfa.state)
    while not dfa.accepting[state]:
        row = dfa.table[state]
        assert row[-1] == state
        fatal = [s for s, to in enumerate(row) if distance(dfa, to) is None]
        (reach,) = [s for s, to in enumerate(row) if to != state and s not in fatal]
        yield reach, fatal
        state = row[reach]


@functools.cache
def play_random_episodes(tasks, world):
    agent = dfarl.SoftDQN(world, tasks, RGCN(4, 1), PaintedHead(width=8), buffer_size=1)

    def play():
        state = agent.init(KEY)
        return agent.policy(state), agent.play(KEY, state, 128, exploration=1.0)

    return jax.jit(play)()


def test_chains_have_the_requested_shape():
    chains = [list(iterate_stages(dfa)) for dfa in sample_dfas(ReachAvoid((2, 5), 3), 200)]
    assert {len(chain) for chain in chains} == {2, 3, 4, 5}
    assert {len(fatal) for chain in chains for _, fatal in chain} == {3}
    assert {reach for chain in chains for reach, _ in chain} == set(range(12))
    assert {letter for chain in chains for letter in chain[0][1]} == set(range(12))
    with pytest.raises(DfarlError, match="cannot avoid 12"):
        ReachAvoid(2, 12)(KEY)


@pytest.mark.parametrize("letters", [1, 12])
def test_broad_tasks_are_never_trivial_or_empty(letters):
    for dfa in sample_dfas(BroadTasks(), 1000, letters):
        assert dfa.table.min() >= 0 and dfa.table.max() < len(dfa.table)
        assert distance(dfa, dfa.state) not in (0, None)


@pytest.mark.parametrize(
    ("relabeler", "tasks", "world"),
    [
        (dfarl.Hindsight(), ReachAvoid(5), GridWorld()),
        (dfarl.Hindsight(), ReachAvoid((2, 4), 2), UnreliableGrid()),
        (dfarl.Inverse(), ReachAvoid((2, 4), 2), UnreliableGrid()),
    ],
)
def test_relabeled_tasks_accept_on_their_last_step(relabeler, tasks, world):
    policy, episodes = play_random_episodes(tasks, world)
    relabeled = jax.jit(lambda: relabeler.relabel(KEY, policy, tasks, episodes))()
    pairs = [p for p in zip(unstack(episodes), unstack(relabeled), strict=True) if p[1].length]
    assert 20 < len(pairs) < 128
    for old, new in pairs:
        cells, positions = new.world_states.cells[0], new.world_states.position
        word = [cells[tuple(position)] for position in positions[1 : new.length + 1]]
        assert new.length <= old.length and not old.world_ended[: new.length - 1].any()
        verdicts = [accepts(new.task, word[:n]) for n in range(len(word) + 1)]
        assert verdicts == [False] * len(word) + [True]
        assert new.task.accepting[new.dfa_states[: new.length + 1]].tolist() == verdicts
        assert {len(fatal) for _, fatal in iterate_stages(new.task)} == {tasks.avoid}


def iterate_families(dfa):
    """Which of the documented kinds of task this one shows."""
    far = [distance(dfa, state) for state in range(dfa.num_states)]
    for state in search(int(dfa.state), lambda q: dfa.table[q].tolist()):
        targets = [to for to in dfa.table[state].tolist() if to != state]
        nearer = [
            to for to in targets if far[state] and far[to] is not None and far[to] < far[state]
        ]
        kinds = {
            "chain": len(set(nearer)) == 1 and far[state] > 3,
            "several goals": len(nearer) > len(set(nearer)),
            "all of": len(set(nearer)) > 2 and not any(far[to] == 0 for to in nearer),
            "any of": len(set(targets)) > 2 and any(far[to] == 0 for to in nearer),
            "hazard": any(far[to] is None for to in targets),
            "setback": any(far[state] and (far[to] or 0) > far[state] for to in targets),
            "shortcut": any(to > state + 1 and far[to] == far[state] for to in targets),
            "no blank step": dfa.table[state, -1] != state,
        }
        yield from (kind for kind, shown in kinds.items() if shown)


def test_broad_tasks_yield_every_family():
    counts = collections.Counter(
        kind for dfa in sample_dfas(BroadTasks(), 300) for kind in set(iterate_families(dfa))
    )
    assert len(counts) == 8 and min(counts.values()) >= 5


@pytest.mark.parametrize("sampler", [ReachAvoid(3, 1), BroadTasks(10)])
def test_a_lasting_label_seldom_rejects_the_task(sampler):
    alphabet = dfarl.Alphabet.of_sets(["carrying", "door", "lava"])
    fatal, goals = [], set()
    for dfa in sample_dfas(sampler.with_alphabet(alphabet), 200, 7):
        row, far = dfa.table[dfa.state], functools.partial(distance, dfa)
        entered = [s for s, to in enumerate(row) if to != dfa.state and far(to)]
        fatal += [far(dfa.table[row[s], s]) is None for s in entered]
        goals.add(tuple(entered))
    assert np.mean(fatal) < 0.05 and {(0, 2, 4, 6), (2, 6)} <= goals  # carrying; carrying & door


def test_some_broad_tasks_ask_to_stay_where_labels_last():
    def must_stay(dfa):
        """Whether a letter wins only if it is read 7 times or more with nothing between."""
        return any(
            not accepts(dfa, [letter] * 7)
            and accepts(dfa, [letter] * 10)
            and not accepts(dfa, [letter] * 2 + [3] + [letter] * 10)
            for letter in range(3)
        )

    tasks = sample_dfas(BroadTasks(12).with_alphabet(dfarl.Alphabet.of_letters("abc")), 1000, 3)
    assert all(distance(dfa, dfa.state) not in (0, None) for dfa in tasks)
    assert 10 < sum(map(must_stay, tasks)) < 100


def test_episodes_end_when_the_world_or_the_task_does():
    endings = set()
    for episode in unstack(play_random_episodes(ReachAvoid((2, 4), 2), UnreliableGrid())[1]):
        over = [distance(episode.task, state) in (0, None) for state in episode.dfa_states[1:]]
        stops = np.array(over) | episode.world_ended | (np.arange(20) == 19)
        assert episode.length == stops.argmax() + 1
        endings.add((over[episode.length - 1], bool(episode.world_ended[episode.length - 1])))
    assert {(True, False), (False, True), (False, False)} <= endings


def test_counterfactual_batches_pair_real_steps_with_undecided_states():
    tasks, world = ReachAvoid((2, 4), 2), UnreliableGrid()
    policy, episodes = play_random_episodes(tasks, world)

    def draw():
        buffer = replay.add(replay.init(jax.tree.map(lambda x: x[0], episodes), 200), episodes)
        return dfarl.Counterfactual().batches(KEY, policy, tasks, (buffer,), (2, 8, 16))

    real = {
        (e.world_states.cells[0].tobytes(), *e.world_states.position[t : t + 2].ravel(), *step)
        for e in unstack(episodes)
        for t, *step in zip(range(e.length), e.actions, e.symbols, e.world_ended, strict=False)
    }
    groups = [group for batch in unstack(jax.jit(draw)()) for group in unstack(batch)]
    for group in groups:
        for state, before, action, after, symbol, ended in unstack(group[1:7]):
            assert distance(group.tasks, state) not in (0, None)
            step = before.cells.tobytes(), *before.position, *after.position, action, symbol, ended
            assert step in real
    assert len({group.tasks.table.tobytes() for group in groups}) == 16


def make_numbered_episodes(numbers, lengths):
    """Episodes of horizon 4 in which every field says which episode and step it belongs to."""
    stamps = 10 * np.array(numbers, np.int32)[:, None] + np.arange(5, dtype=np.int32)
    steps, task = stamps[:, :4], dfarl.DFA(stamps, stamps, stamps[:, 0])
    return dfarl.Episode(task, stamps, stamps, steps, steps, steps, np.array(lengths, np.int32))


def test_samples_are_uniform_over_what_is_stored_and_whole():
    rng, kept = np.random.default_rng(0), []
    buffer = replay.init(jax.tree.map(lambda x: x[0], make_numbered_episodes([0], [0])), 7)
    add, sample = jax.jit(replay.add), jax.jit(lambda buffer: replay.sample(KEY, buffer, 6000, 3))
    for first in range(1, 30, 3):
        numbers, lengths = range(first, first + 3), [1 + first % 4, *rng.integers(0, 5, 2)]
        buffer = add(buffer, make_numbered_episodes(numbers, lengths))
        kept = [*kept, *(pair for pair in zip(numbers, lengths, strict=True) if pair[1])][-7:]
        batch = jax.device_get(sample(buffer))
        stamps, counts = np.unique(batch.before, return_counts=True)
        assert stamps.tolist() == [10 * n + t for n, length in kept for t in range(length)]
        np.testing.assert_allclose(counts, counts.mean(), rtol=0.25)
        assert (batch.after == batch.before + 1).all() and (batch.actions == batch.before).all()
        assert (batch.tasks.state[:, None] == batch.before // 10 * 10).all()


def test_a_tenth_of_each_batch_is_relabeled_once_there_is_any():
    empty = replay.init(jax.tree.map(lambda x: x[0], make_numbered_episodes([0], [0])), 2)
    first, second = (replay.add(empty, make_numbered_episodes([n], [4])) for n in (1, 2))
    policy = dfarl.Policy(None, 1.0, GridWorld(), RGCN(), PaintedHead())
    draw = jax.jit(
        lambda buffers: dfarl.Hindsight().batches(KEY, policy, None, buffers, (2, 30, 8))
    )
    assert (draw((first, empty)).before // 10 == 1).all()
    assert (draw((first, second)).before // 10 == 2).sum((1, 2)).tolist() == [24, 24]


def test_hindsight_refuses_a_sampler_without_a_strategy():
    with pytest.raises(DfarlError, match="counterfactual and inverse"):
        dfarl.SoftDQN(GridWorld(), dfarl.ConjunctionTasks(), relabeler=dfarl.Hindsight())


@pytest.mark.parametrize(
    ("table", "cause"), [([[1, 2], [1, 1]], r"table\[0, 1\] is 2"), ([[0, 0], [1, 1]], "never")]
)
def test_a_users_sampler_is_checked(table, cause):
    task = dfarl.DFA(jnp.array(table), jnp.array([False, True]), 0)
    with pytest.raises(DfarlError, match=cause):
        dfarl.SoftDQN(GridWorld(3, 1, 1), lambda key, letters: task)


def test_focus_prefers_states_that_the_step_moves():
    tasks = ReachAvoid(5)
    policy, episodes = play_random_episodes(tasks, GridWorld())

    def share_moved(focus):
        buffers = (replay.Replay(episodes, 0),)
        batch = dfarl.Counterfactual(focus).batches(KEY, policy, tasks, buffers, (1, 64, 64))
        table, states, symbols = batch.tasks.table[0], batch.dfa_states[0], batch.symbols[0]
        return (table[jnp.arange(64)[:, None], states, symbols] != states).mean()

    plain, focused = jax.jit(jax.vmap(share_moved))(jnp.array([1.0, 50.0]))
    assert plain == pytest.approx(2 / 49, abs=0.012) and focused > 3 * plain


def test_dwelling_pairs_a_task_with_steps_that_start_on_the_label_to_keep():
    world = GridWorld()
    policy, episodes = play_random_episodes(ReachAvoid(5), world)
    tasks = dfarl.GivenTasks([dfarl.as_dfa("a & X a")])

    def get_share_on_a(dwelling):
        relabeler, buffers = dfarl.Counterfactual(dwelling=dwelling), (replay.Replay(episodes, 0),)
        batch = jax.jit(lambda: relabeler.batches(KEY, policy, tasks, buffers, (1, 64, 64)))()
        return float((jax.vmap(jax.vmap(world.label))(index_tree(batch.before, 0)) == 0).mean())

    share = get_share_on_a(1.0)
    assert get_share_on_a(10.0) == pytest.approx(10 * share / (1 + 9 * share), rel=0.2)


def test_balance_gives_each_label_the_same_share():
    world, tasks = GridWorld(), ReachAvoid(5)
    policy, episodes = play_random_episodes(tasks, world)
    relabeler, buffers = dfarl.Counterfactual(balance=1.0), (replay.Replay(episodes, 0),)
    batch = jax.jit(lambda: relabeler.batches(KEY, policy, tasks, buffers, (1, 64, 64)))()
    labels = jax.vmap(jax.vmap(world.label))(index_tree(batch.before, 0))
    np.testing.assert_allclose(np.bincount(labels.ravel()) / labels.size, 1 / 13, atol=0.02)


def test_feasible_tasks_are_satisfied_by_a_stored_episode():
    world, tasks = dfarl.Conveyor(6), BroadTasks(12)
    policy, episodes = play_random_episodes(tasks, world)
    relabeler, buffers = dfarl.Counterfactual(feasible=0.5), (replay.Replay(episodes, 0),)
    batch = jax.jit(lambda: relabeler.batches(KEY, policy, tasks, buffers, (1, 64, 1)))()
    words = [episode.symbols[: episode.length] for episode in unstack(episodes)]
    dfas = unstack(index_tree(batch.tasks, 0))
    is_satisfied = np.array([any(accepts(dfa, word) for word in words) for dfa in dfas])
    assert is_satisfied[1::2].all() and is_satisfied[::2].mean() < 0.6
    assert len({distance(dfa, dfa.state) for dfa in dfas[1::2]}) > 2


def test_bad_relabelers_are_refused():
    for make in (
        lambda: dfarl.Counterfactual(-1),
        lambda: dfarl.Hindsight(2),
        lambda: dfarl.Inverse(shortlist=0),
    ):
        with pytest.raises(DfarlError, match="must be"):
            make()
