"""The stateful policy: in a user's own loop, against `eval`, and in its selectors."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from test_gym import drift, make_untrained_policy
from test_learning import KEY, Corridor, Steps, make_table_policy

import dfarl
from dfarl import DfarlError
from dfarl.gym import GymWorld
from dfarl.networks import ValueScale
from dfarl.policies.selectors import (
    IDLE_STALL_LENGTH,
    Exploration,
    RandomExploration,
    SelectorInput,
    Softmax,
    init_recovery,
)
from dfarl.worlds.actions import get_action_space


def split_step_key(record, step):
    return jax.random.split(
        jax.random.fold_in(jax.random.wrap_key_data(np.uint32(record["key"])), step)
    )


def read_records(path):
    return list(map(json.loads, path.read_text().splitlines()))


@pytest.mark.parametrize(
    ("name", "formula", "forever"),
    [
        ("zone-env-nm", "!red U (green & F yellow)", False),
        ("zone-env-nm", "FG red | GF green & GF yellow", True),
        ("planner", "!a U (b & F c)", False),
    ],
)
def test_a_users_loop_takes_the_actions_of_eval(name, formula, forever, tmp_path):
    path, policy = tmp_path / "records", dfarl.load_policy(name).in_world(horizon=150)
    dfarl.evaluate(name, task=formula, forever=forever, episodes=4, horizon=150, record=path)
    world = policy.world
    task = (dfarl.as_forever if forever else dfarl.as_dfa)(formula, world)

    @jax.jit
    def take_step(keys, world_state, state):
        action, state = policy.select_action(keys[1], state, world.observe(world_state))
        world_state, _ = world.step(keys[0], world_state, action)
        return action, world_state, policy.advance_state(state, dfarl.symbol_of(world, world_state))

    for record in read_records(path):
        world_state, state, actions = world.read_start(record)[1], policy.init_state(task), []
        while not (state.is_accepted or state.is_rejected or len(actions) == 150):
            keys = split_step_key(record, len(actions))
            action, world_state, state = take_step(keys, world_state, state)
            actions.append(world.action_names[action] if name == "planner" else action.tolist())
        assert actions == record["actions"] and record["success"]
        assert (state.is_accepted, state.lap_count) == (not forever, record.get("laps", 0))


def test_a_gymnasium_loop_takes_the_actions_of_eval(tmp_path):
    world = GymWorld(drift, ["top"])
    policy, task = make_untrained_policy(world).replace(hold=2), dfarl.as_dfa("F top", world)
    dfarl.evaluate(policy, task=task, episodes=12, record=tmp_path / "records")
    records = read_records(tmp_path / "records")
    for record in records:
        env, state, actions, is_done = drift(), policy.init_state(task), [], False
        observation, _ = env.reset(seed=record["start"]["seed"])
        while not (is_done or state.is_accepted):
            key = split_step_key(record, len(actions))[1]
            action, state = policy.select_action(key, state, world.encode(observation))
            actions.append(world.decode(action))
            observation, _, terminated, truncated, info = env.step(actions[-1])
            state = policy.advance_state(state, world.read_symbol(observation, info))
            is_done = terminated or truncated
        assert (actions, state.is_accepted) == (record["actions"], record["success"])
    assert {record["success"] for record in records} == {True, False}


def test_an_action_repeats_until_its_limit_or_a_change_of_label():
    policy = make_table_policy([[1.0, 0.0], [0.0, 1.0], [0.0, 0.0]], 1e-3).replace(hold=3)
    state, actions = policy.init_state(dfarl.as_dfa("F (a & X (a & X a))", "a")), []
    # Each observation is of the cell that prefers action 0 or 1, and each symbol is `a` or blank.
    for cell, symbol in [(0, 1), (1, 1), (1, 1), (1, 0), (0, 0), (1, 1), (1, 1)]:
        action, state = policy.select_action(KEY, state, np.eye(3)[cell])
        state = policy.advance_state(state, symbol)
        actions.append(int(action))
    assert actions == [0, 0, 0, 1, 0, 0, 1]


def test_a_decided_task_stays_decided_and_laps_are_counted():
    policy = make_table_policy([[0.0, 0.0]] * 3, 1.0)

    def get_statuses(task, word):
        state = policy.init_state(task)
        for symbol in word:
            state = policy.advance_state(state, "a.".index(symbol))
            yield int(state.is_accepted), int(state.is_rejected), int(state.lap_count)

    assert list(get_statuses(dfarl.as_dfa("F (a & last)", "a"), ".a.")) == [
        (0, 0, 0),
        *[(1, 0, 0)] * 2,
    ]
    expected = [(0, 0, 1), (0, 0, 2), (0, 1, 2), (0, 1, 2)]
    assert list(get_statuses(dfarl.as_forever("G a", "a"), "aa.a")) == expected


def test_bad_arguments_are_refused():
    policy, task = make_table_policy([[0.0, 0.0]] * 3, 1.0), dfarl.as_dfa("F a", "a")
    state = policy.init_state(task)
    for call, cause in [
        (lambda: policy.init_state("F a"), "as_task or as_forever"),
        (lambda: policy.init_state(dfarl.automata.stack([task] * 2)), "use jax.vmap"),
        (lambda: policy.init_state(dfarl.as_dfa("F a")), "12 letters"),
        (lambda: policy.select_action(KEY, state, np.zeros((2, 3))), "observations of shape"),
        (lambda: policy.advance_state(state, 2), "from 0 to 1"),
        (lambda: policy.advance_state(state, np.array([True])), "symbol_of"),
        (lambda: policy.advance_state(state, np.array([0, 1])), "one integer"),
    ]:
        with pytest.raises(DfarlError, match=cause):
            call()


def test_the_planner_tracks_its_position_and_plans_again_when_the_map_changes():
    policy = dfarl.load_policy().in_world(size=5, letters=2, copies=1)
    world, task = policy.world, dfarl.as_dfa("F (a & F b)", policy.world)
    first, second = (world.reset(key) for key in jax.random.split(KEY))

    @jax.jit
    def get_values(state, world_state):
        view = world.observe(world_state)
        state = policy.select_action(KEY, state, view)[1]
        outputs = policy.head.planner.get_outputs(state.reader.plan, task.state[None])[0]
        return state, jnp.exp(outputs), policy.q_values(view, task)

    state, positions = policy.init_state(task), set()
    for step, action in enumerate(np.random.default_rng(0).integers(4, size=40)):
        first = second if step == 20 else world.step(KEY, first, action)[0]
        state, cached, fresh = get_values(state, first)
        np.testing.assert_allclose(cached, fresh, rtol=0.01)
        positions.add(tuple(state.reader.plan.position.tolist()))
    assert len(positions) > 5  # planning at every step would leave the agent at the centre


def test_a_rising_temperature_frees_a_trapped_policy():
    world = type("Long", (Corridor,), {"horizon": 60})()
    trapped = make_table_policy([[0.5, 0.49]] * 3, 1e-4).replace(world=world)
    starts, task = jnp.zeros(200, int), dfarl.as_dfa("F a", "a")
    assert (dfarl.play(KEY, trapped, starts, task).length == 60).all()
    freed = dfarl.play(KEY, trapped.replace(patience=5), starts, task)
    assert freed.length.max() < 60 and not freed.actions[:, :6].any()


def test_a_policy_idles_after_a_lap_if_that_is_safe():
    class Slide(Corridor):
        """The letter covers cells 2 to 5."""

        num_actions, action_low, action_high, horizon = None, (-1.0,), (1.0,), 12

        def step(self, key, state, action):
            return state + action[0].astype(int), jnp.bool_(False)

        def observe(self, state):
            return jnp.array([1.0, 0, 0])

        def label(self, state):
            return jnp.where((state >= 2) & (state <= 5), 0, 1)

    def count_laps(idle_score):
        policy = make_table_policy([[-9.0, idle_score, -1.0]] * 3, 1e-3)
        policy = policy.replace(world=Slide(), head=Steps(), patience=20)
        task = dfarl.as_forever("FG a", "a")
        return dfarl.play_forever(KEY, policy, jnp.zeros(1, int), task).laps

    assert (count_laps(-1.5), count_laps(-5.0)) == (11, 0)


@pytest.mark.parametrize(("lap_count", "last_choice"), [(0, 0), (1, 1)])
def test_a_policy_idles_in_a_long_stall_only_after_a_lap(lap_count, last_choice):
    scale = Steps().value_scale
    inputs = SelectorInput(jnp.array([-1.0, -2.0]), scale, 1e-3, 1, lap_count, jnp.full(3, 0.5))

    def select(selector, _):
        return selector.select(inputs)[::-1]

    choices = jax.lax.scan(select, init_recovery(2, scale, 1), length=IDLE_STALL_LENGTH + 2)[1]
    assert choices[1:].tolist() == [0] * IDLE_STALL_LENGTH + [last_choice]


def test_persistent_exploration_has_its_rate_and_its_run_length():
    def select(selector, noise):
        inputs = SelectorInput(jnp.zeros(4), ValueScale(), 1.0, 1, 0, noise)
        selector = selector.select(inputs)[1]
        return selector, selector.was_random

    first = RandomExploration(
        Softmax(), Exploration(0.3, 0.8), False, jnp.int32(0), get_action_space(dfarl.GridWorld())
    )
    is_random = np.asarray(jax.lax.scan(select, first, jax.random.uniform(KEY, (100_000, 3)))[1])
    assert is_random.mean() == pytest.approx(0.3, abs=0.015)
    # A run goes on by a repeat, or by a new run that starts at once.
    assert is_random[1:][is_random[:-1]].mean() == pytest.approx(0.8 + 0.2 * 0.079, abs=0.01)
