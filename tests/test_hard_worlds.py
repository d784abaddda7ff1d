"""Warehouse, Point Zones, Spheres and Conveyor, against steps that were computed by hand."""

import itertools
import math

import jax
import numpy as np
import pytest

import dfarl
from dfarl.automata.alphabet import as_alphabet
from dfarl.learning import init_params
from dfarl.networks import RGCN, PaintedHead
from dfarl.plotting.episode import render_world
from dfarl.trees import index_tree

KEY = jax.random.key(0)
WORLDS = dfarl.Warehouse(), dfarl.PointZones(), dfarl.Spheres(16), dfarl.Conveyor(3)
FAR_ITEMS = [[0.5, 6.0], [1.5, 6.0], [2.5, 6.0]]
NOTHING, PICK_VASE, PICK_CRATE, DROP_VASE, DROP_CRATE = range(5)


def iterate_steps(world, start, actions):
    """Yield the state, the label's name and whether the world ended, after each action."""
    state, step = world.read_start({"start": start})[1], jax.jit(world.step)
    read_symbol = jax.jit(lambda state: dfarl.symbol_of(world, state))
    for action in actions:
        state, has_ended = step(KEY, state, action)
        yield state, as_alphabet(world).names[read_symbol(state)], bool(has_ended)


def make_warehouse_start(position, angle=0.0):
    vases, crates = [*FAR_ITEMS, [2.41, 2.0]], [[2.21, 2.5], *FAR_ITEMS]
    return {"position": position, "angle": angle, "vases": vases, "crates": crates}


def sample_starts(world, count=64):
    return jax.device_get(jax.jit(jax.vmap(world.reset))(jax.random.split(KEY, count)))


def get_min_gap(points):
    return min(math.dist(*pair) for pair in itertools.combinations(points, 2))


def test_the_warehouse_robot_moves_before_it_picks_up():
    # Full thrust from rest covers 0.05 * 0.92 * 0.1 = 0.0046, which brings the vase within 0.2.
    start, world = make_warehouse_start([2.208, 2.0]), dfarl.Warehouse()
    ((_, label, _),) = iterate_steps(world, start, [(np.zeros(2), PICK_VASE)])
    assert label == "."
    ((state, label, _),) = iterate_steps(world, start, [(np.array([1.0, 0.5]), PICK_VASE)])
    assert label == "vase"
    cos, sin = math.cos(0.075), math.sin(0.075)
    observation = np.asarray(world.observe(state))
    motion = [cos, -sin, 0.08 * cos, -0.08 * sin, 0.5, 2.2126, 2]
    np.testing.assert_allclose(observation[:7], motion, atol=1e-6)
    assert (observation[7:23] == 1).all() and observation[45:].tolist() == [1, 0]
    assert observation[23:39].argmax() == 3  # the crate is 86 degrees to the left
    assert observation[26] == pytest.approx(math.exp(-0.25), abs=1e-4)
    x, y = (1.1 - 2.2126) / 6.6, 0.6 / 6.6
    np.testing.assert_allclose(
        observation[39:41], [x * cos + y * sin, y * cos - x * sin], atol=1e-6
    )


def test_a_dropped_item_stays_where_the_robot_was_and_cools_down():
    commands = [PICK_CRATE, DROP_VASE, PICK_VASE, DROP_CRATE, *[PICK_CRATE] * 10]
    actions = [(np.zeros(2), command) for command in commands]
    states, labels, _ = zip(
        *iterate_steps(dfarl.Warehouse(), make_warehouse_start([2.15, 2.5]), actions), strict=True
    )
    assert labels == (*["region_a+crate"] * 3, *["region_a"] * 10, "region_a+crate")
    np.testing.assert_allclose(states[5].items[1, 0], [2.15, 2.5])


def test_leaving_the_warehouse_ends_the_episode():
    actions = [(np.array([1.0, 0]), NOTHING)] * 2
    steps = iterate_steps(dfarl.Warehouse(), make_warehouse_start([6.59, 6.0]), actions)
    assert [step[1:] for step in steps] == [("door", False), (".", True)]


def test_warehouse_starts_are_apart_and_outside_the_grown_regions():
    starts = sample_starts(dfarl.Warehouse())
    points = np.concatenate([starts.position[:, None], starts.items.reshape(-1, 8, 2)], 1)
    assert min(map(get_min_gap, points)) >= 0.4 and 0.3 <= points.min() < points.max() <= 6.3
    x, y = points.T
    assert not (((x < 2.4) & (abs(y - 2.6) < 1.3)) | ((x > 3.5) & (y < 1.7))).any()
    assert not ((x > 4.8) & (y > 5.6)).any()
    assert len(as_alphabet(dfarl.Warehouse()).symbols) == 16


def test_the_point_robot_follows_its_closed_form():
    corners = {"blue": 1 + 1j, "green": 1 - 1j, "magenta": -1 + 1j, "yellow": -1 - 1j}
    zones = {name: [[z.real, z.imag], [2 * z.real, 2 * z.imag]] for name, z in corners.items()}
    start = {"position": [0.0, 0.0], "angle": 0.7, "zones": zones}
    actions = [(1.0, 0.0)] * 60 + [(0.3, -0.4)] * 10 + [(-0.02, 1.0)] * 10
    position, velocity, angle, rate, labels = 0j, 0j, 0.7, 0.0, set()
    mass, inertia = 0.0051887902 + 2e-5, 2.84218275e-5 + 1e-5
    for (thrust, turn), (state, label, _) in zip(
        actions, iterate_steps(dfarl.PointZones(), start, np.float32(actions)), strict=True
    ):
        for _ in range(10):
            heading = complex(math.cos(angle), math.sin(angle))
            force = (
                0.3 * np.clip(thrust, -0.05, 0.05) + 1e-4 * rate**2
            ) * heading - 0.01 * velocity
            torque = 0.3 * np.clip(turn - 0.3 * rate, -0.05, 0.05) - 0.005 * rate
            change = (torque - 1e-4 * (force / heading).imag / mass) / (inertia - 1e-8 / mass)
            velocity += 0.002 * (force - 1e-4 * 1j * heading * change) / mass
            rate += 0.002 * change
            position, angle = position + 0.002 * velocity, angle + 0.002 * rate
        np.testing.assert_allclose(state.position, [position.real, position.imag], atol=1e-4)
        assert state.angle == pytest.approx(angle, abs=0.005)
        assert label == ("blue" if abs(position - 1 - 1j) < 0.4 else ".")
        labels.add(label)
        # The turn servo chatters unless it saturates, which amplifies rounding errors.
        if turn < 1:
            position, velocity = complex(*state.position), complex(*state.velocity)
            angle, rate = float(state.angle), 3 * float(state.control[1])
    assert labels == {"blue", "."}
    local = velocity / complex(math.cos(angle), math.sin(angle))
    expected = [local.real, local.imag, rate / 3, math.cos(angle), math.sin(angle)]
    np.testing.assert_allclose(dfarl.PointZones().observe(state)["motion"][:5], expected, atol=1e-3)
    facing_wall = state._replace(position=np.float32([2.3, 0.3]), angle=np.float32(0))
    walls = dfarl.PointZones().observe(facing_wall)["motion"][5:]
    np.testing.assert_allclose(-np.log(walls), [1, 3, 5.6, 3.6], rtol=1e-4)


def test_the_point_among_spheres_is_clipped_to_its_box():
    centres = [[0.1, 0.1, 0.07], [0.3, 0.1, 0.1], [0.1, 0.3, 0.1], [0.3, 0.3, 0.3]]
    start, world = {"position": [0.2, 0.1, 0.03], "centres": centres}, dfarl.Spheres(4)
    actions = np.float32([[-5, 0, -1], [-1, 0, -1], [-1, 0.5, 1]])
    states, labels, _ = zip(*iterate_steps(world, start, actions), strict=True)
    expected = [[0.18, 0.1, 0.01], [0.16, 0.1, 0], [0.14, 0.11, 0.02]]
    np.testing.assert_allclose([state.position for state in states], expected, atol=1e-7)
    assert labels == (".", ".", "c0")
    first_sphere = world.observe(states[-1])["spheres"][:, 0]
    np.testing.assert_allclose(first_sphere, [-0.04, -0.01, 0.05, 0.0042**0.5], atol=1e-6)


def test_spheres_start_apart_and_inside_the_box():
    position, centres = sample_starts(dfarl.Spheres(16), 16)
    assert min(map(get_min_gap, np.concatenate([position[:, None], centres], 1))) >= 0.14
    assert (centres >= 0.07).all() and (centres <= [0.45, 0.57, 0.41]).all()


@pytest.mark.parametrize(
    ("actions", "labels"),
    [([2, 0, 1, 0, 3, 0, 0], ". p1 p1 p2 p2 p3 p3"), ([1, 0, 1, 1, 0], "p1 p1 p2 p4 p4")],
)
def test_the_first_move_on_the_conveyor_decides(actions, labels):
    steps = iterate_steps(dfarl.Conveyor(3), {"row": 3}, actions)
    assert [step[1] for step in steps] == labels.split()


@pytest.mark.parametrize("world", WORLDS, ids=lambda world: type(world).__name__)
def test_a_start_is_drawn_and_survives_its_record(world):
    starts = sample_starts(world, 2)
    restored = world.read_start(world.write_start(index_tree(starts, 0)))[1]
    jax.tree.map(np.testing.assert_array_equal, restored, index_tree(starts, 0))
    assert render_world(world, starts, np.zeros(1, int)).std() > 10
    with pytest.raises(dfarl.DfarlError, match="needs an object with the key"):
        world.read_start({"start": {"position": [0, 0]}})


@pytest.mark.integration
def test_a_warehouse_record_has_its_command_last_and_replays(tmp_path):
    parts = dfarl.Warehouse(), RGCN(rounds=1), PaintedHead(width=8)
    dfarl.save_policy(dfarl.Policy(init_params(KEY, *parts), 1.0, *parts), tmp_path / "run")
    record = dfarl.solve("F door", tmp_path / "run", horizon=40).report
    actions = [(np.float32(action[:2]), action[2]) for action in record["actions"]]
    assert {command for _, command in actions} == set(range(5))
    assert [x[1] for x in iterate_steps(parts[0], record["start"], actions)] == record["labels"]
