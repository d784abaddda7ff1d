"""What the continuous worlds share: a planar robot's motion and lidar, and random layouts."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.arrays import Array
from dfarl.errors import DfarlError

TIME_STEP, FORCE, TURN_RATE, DRAG = 0.05, 2.0, 3.0, 0.92
BINS = 16
MAX_PLACEMENT_ATTEMPTS = 192  # for each point, after which the whole layout is drawn again


def get_heading(angle: Array) -> jax.Array:
    return jnp.stack([jnp.cos(angle), jnp.sin(angle)])


def wrap_angle(angle: Array) -> jax.Array:
    return (angle + np.pi) % (2 * np.pi) - np.pi


def rotate_to_robot(vectors: Array, angle: Array) -> jax.Array:
    """Return `vectors` [..., 2] as their components ahead of the robot and to its left."""
    axes = jnp.stack([get_heading(angle), get_heading(angle + np.pi / 2)])
    return (axes * vectors[..., None, :]).sum(-1)


def clip_control(action: Array) -> jax.Array:
    if np.shape(action) != (2,):
        raise DfarlError(f"an action is [thrust, turn], not of the shape {np.shape(action)}")
    return jnp.clip(jnp.asarray(action, jnp.float32), -1, 1)


def move_robot(
    position: Array, velocity: Array, angle: Array, control: Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Return the position, velocity and angle after one step of `control`, (thrust, turn)."""
    velocity = DRAG * (velocity + TIME_STEP * FORCE * control[0] * get_heading(angle))
    angle = wrap_angle(angle + TIME_STEP * TURN_RATE * control[1])
    return position + TIME_STEP * velocity, velocity, angle


def compute_lidar(offsets: Array, angle: Array) -> jax.Array:
    """Return the readings [BINS, kinds] of objects at `offsets` [kinds, objects, 2]."""
    bearing = (jnp.arctan2(offsets[..., 1], offsets[..., 0]) - angle) * (BINS / 2 / np.pi)
    # An object fills its own bin, and shares with the next and the previous by its bearing in it.
    from_middle = (bearing - np.arange(0.5, BINS, dtype="f4")[:, None, None] + BINS / 2) % BINS
    share = jnp.clip(1.5 - jnp.abs(from_middle - BINS / 2), 0, 1)
    return (share * jnp.exp(-jnp.linalg.norm(offsets, axis=-1) / 2)).max(-1)


def sample_layout(
    key: jax.Array,
    shape: tuple[int, int],
    bounds: tuple[Array, Array],
    spacing: float,
    is_allowed: Callable[[jax.Array], Array] = lambda points: True,
) -> jax.Array:
    """Return points [count, dimensions], each uniform given that it is `spacing` from those before.

    The `bounds` broadcast to [count, 1, dimensions]. `is_allowed` tests points [n, dimensions].
    """

    def add_point(points: jax.Array, inputs: tuple[Array, Array]) -> tuple[jax.Array, jax.Array]:
        index, tries = inputs
        fits = (((tries[:, None] - points) ** 2).sum(-1) >= spacing**2).all(1) & is_allowed(tries)
        return points.at[index].set(tries[fits.argmax()]), fits.any()

    def attempt(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        size = shape[0], MAX_PLACEMENT_ATTEMPTS, shape[1]
        tries = jax.random.uniform(jax.random.fold_in(key, carry[0]), size, jnp.float32, *bounds)
        far_away = jnp.full(shape, 100, jnp.float32)
        points, is_placed = jax.lax.scan(add_point, far_away, (np.arange(shape[0]), tries))
        return carry[0] + 1, points, is_placed.all()

    first = jnp.int32(0), jnp.zeros(shape, jnp.float32), jnp.bool_(False)
    return jax.lax.while_loop(lambda carry: ~carry[2], attempt, first)[1]
