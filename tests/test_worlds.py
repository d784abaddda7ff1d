import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from references import neighbours, random_dfa, search, shortest_path

import dfarl
from dfarl import DfarlError, GridWorld, ZonesWorld
from dfarl.automata import NEVER, stack
from dfarl.automata.alphabet import as_alphabet
from dfarl.worlds.protocol import get_traits
from dfarl.worlds.zones import RADIUS, ZonesState

SMALL = GridWorld(3, 2, 1)


def resets(world, count):
    keys = jax.random.split(jax.random.key(0), count)
    return jax.device_get(jax.jit(jax.vmap(world.reset))(keys))


def is_valid(blank, start, wanted=None):
    found = search(tuple(start), lambda cell: neighbours(cell, len(blank)) if blank[cell] else [])
    return found.keys() >= set(
        map(tuple, np.argwhere(np.ones_like(blank) if wanted is None else wanted))
    )


@pytest.mark.parametrize(
    "world",
    [
        GridWorld(),
        GridWorld(2, 1, 1),
        GridWorld(12, 20, 4),
        GridWorld(6, 3, 2, walls=0.25, wrap=False),
    ],
)
def test_maps_are_valid(world):
    for cells, position in zip(*resets(world, 100), strict=True):
        assert (np.bincount(cells[cells >= 0])[:-1] == world.copies).all()
        assert is_valid(cells == world.letters, position, cells >= 0)


def test_maps_are_distributed_like_those_from_rejection_sampling():
    def touching(blank):
        return (blank & np.roll(blank, 1, 0)).sum() + (blank & np.roll(blank, 1, 1)).sum()

    exact = []
    for filled in itertools.combinations(range(16), 8):
        blank = ~np.isin(np.arange(16), filled).reshape(4, 4)
        if is_valid(blank, np.argwhere(blank)[0]):
            exact.append(touching(blank))
    cells = resets(GridWorld(4, 4, 2), 4000).cells
    assert np.mean([touching(one == 4) for one in cells]) == pytest.approx(np.mean(exact), abs=0.12)
    assert np.abs((cells == 0).mean(0) - 2 / 16).max() < 0.025


@pytest.mark.parametrize("settings", [(3, 12, 2), (7, 12, 4), (7, 20, 2), (1, 1, 1), (7, 0, 2)])
def test_impossible_worlds_are_refused(settings):
    with pytest.raises(DfarlError):
        GridWorld(*settings).reset(jax.random.key(0))


def test_moves_wrap_and_the_view_follows():
    state = SMALL.read_start({"map": ["@..", "..b", "a.."]})[1]
    state, ended = SMALL.step(jax.random.key(0), state, 0)
    assert (state.position.tolist(), SMALL.label(state), ended) == ([2, 0], 0, False)
    assert np.argwhere(SMALL.observe(state)).tolist() == [[0, 0, 1], [1, 1, 0], [1, 1, 2]]


def test_the_optimum_equals_breadth_first_search():
    rng, starts = np.random.default_rng(0), resets(GridWorld(walls=0.1), 80)
    tasks = [random_dfa(rng, rng.integers(1, 9), stay=0.85) for _ in range(80)]
    expected = [shortest_path(*case) for case in zip(*starts, tasks, strict=True)]
    assert None in expected and 0 in expected and max(filter(None, expected)) > 5
    optimum = jax.jit(jax.vmap(dfarl.optimal_steps, (0, 0, None)))
    for limit in (NEVER, 4):
        capped = [NEVER if steps is None or steps > limit else steps for steps in expected]
        assert optimum(starts, stack(tasks), limit).tolist() == capped


def test_zones_have_momentum_and_never_overlap():
    world, starts = ZonesWorld(), resets(ZonesWorld(), 200)
    points = np.concatenate([starts.centres.reshape(200, 8, 2), starts.position[:, None]], 1)
    gaps = np.linalg.norm(points[:, :, None] - points[:, None], axis=-1) + np.eye(9)
    assert gaps.min() >= 2 * RADIUS
    state = ZonesState(jnp.full((4, 2, 2), 0.8).at[2, 0].set([-0.06, 0.25]), *jnp.zeros((2, 2)))
    assert world.label(state) == 4
    # To the right, 2 exp(-2 (0.257 - 0.16)); to the left, nothing.
    np.testing.assert_allclose(world.observe(state)[4::8, 2], [1.65, 0], atol=0.01)
    for action in (3, 0):
        state, _ = world.step(jax.random.key(0), state, action)
    np.testing.assert_allclose(state.position, [-0.1, 0.15], atol=1e-6)
    assert world.label(state) == 2
    assert world.label(world.step(jax.random.key(0), state, 3)[0]) == 4  # still inside


@pytest.mark.parametrize("world", [SMALL, ZonesWorld(10)])
def test_the_shipped_worlds_keep_the_protocol(world):
    assert dfarl.check_world(world) is None


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ({"label": lambda self, state: jnp.int32(7)}, "label returned 7"),
        ({"label": lambda self, state: jnp.float32(0)}, "label must return one integer"),
        ({"label": lambda self, state: int(state.position[0])}, "fails under jit"),
        ({"step": lambda self, key, state, action: state}, "step must return"),
        ({"step": lambda self, key, state, action: (state[0], False)}, "they must match"),
        ({"observe": lambda self, state: jnp.full(2, jnp.nan)}, "NaN"),
        ({"observe": lambda self, state: jnp.asarray(np.random.rand(2))}, "same key"),
        ({"alphabet": ("a", "a")}, "distinct names"),
    ],
)
def test_check_world_explains_each_violation(override, cause):
    with pytest.raises(DfarlError, match=cause):
        dfarl.check_world(type("Broken", (GridWorld,), override)(3, 2, 1))


def test_python_calls_refuse_what_jax_would_clamp():
    world, key, task = GridWorld(5, 4), jax.random.key(0), dfarl.as_dfa("F e")
    state, fitting = world.reset(key), dfarl.as_dfa("F a", world)
    for call, cause in [
        (lambda: dfarl.optimal_steps(state, task), "12 letters"),
        (lambda: dfarl.replay_actions(key, world, state, task, jnp.array([0])), "12 letters"),
        (lambda: dfarl.replay_actions(key, world, state, fitting, [1, 4]), "0 to 3, not 4"),
        (lambda: world.step(key, state, -1), "0 to 3, not -1"),
        (lambda: world.label(resets(world, 2)), "use jax.vmap"),
        (lambda: ZonesWorld().observe(resets(ZonesWorld(), 2)), "use jax.vmap"),
    ]:
        with pytest.raises(DfarlError, match=cause):
            call()


def test_a_subclass_loses_the_declarations_that_it_may_have_broken():
    shuffled = type("Shuffled", (GridWorld,), {"observe": lambda self, state: state.cells})()
    assert get_traits(GridWorld()).torus and get_traits(shuffled)[1:3] == (None, False)


def test_flatworld_by_hand():
    world, key = dfarl.FlatWorld(), jax.random.key(0)
    assert not jax.vmap(world.label)(resets(world, 500)).any()
    position, ended = world.step(key, jnp.array([0.6, 0.25]), 1)
    np.testing.assert_allclose(position, [0.65657, 0.30657], atol=1e-5)
    assert as_alphabet(world).names[dfarl.symbol_of(world, position)] == "blue+green+aqua"
    assert not ended and world.step(key, jnp.array([1.95, 0.0]), 0)[1]
    points = np.random.default_rng(0).uniform(-2, 2, (20_000, 2))
    assert set(jax.vmap(lambda p: dfarl.symbol_of(world, p))(points).tolist()) == set(range(13))
    # Yellow's edge lies 0.5 straight to the right, which is seven strides.
    assert world.optimum(jnp.array([-1.8, -1.2]), dfarl.as_dfa("F yellow", world), 9).steps == 7


def test_zone_env_by_hand():
    world, key, starts = dfarl.ZoneEnvNM(), jax.random.key(0), resets(dfarl.ZoneEnvNM(), 100)
    points = np.concatenate([starts.centres.reshape(100, 8, 2), starts.position[:, None]], 1)
    gaps = np.linalg.norm(points[:, :, None] - points[:, None], axis=-1) + 2 * np.eye(9)
    assert gaps.min() >= 1.1 and 1.9 < np.abs(points).max() <= 1.95
    bearing = 1.25 * np.pi / 8 + np.pi / 2  # a quarter of the way through bin 1
    zones = {"red": [[2 * np.cos(bearing), 2 * np.sin(bearing)]] * 2, "green": [[2, 0]] * 2}
    zones |= {"purple": [[0, 0.402]] * 2, "yellow": [[-2, -2]] * 2}
    _, robot = world.read_start({"start": {"position": [0, 0], "angle": np.pi / 2, "zones": zones}})
    lidar = world.observe(robot)["lidar"]
    np.testing.assert_allclose(lidar[:4, 0] * np.e, [0.75, 1, 0.25, 0], atol=1e-5)
    robot, _ = world.step(key, robot, np.array([1.0, -0.5]))
    np.testing.assert_allclose(
        [*robot.position, robot.angle], [0, 0.0046, np.pi / 2 - 0.075], atol=1e-6
    )
    assert (
        world.label(robot) == 2
        and lidar[:, 1].any()
        and not world.observe(robot)["lidar"][:, 1].any()
    )
