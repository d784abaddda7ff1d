"""Warehouse: a robot that carries vases and crates between three rectangles.

Its constants are those of StructLTL (github.com/mathiasj33/structltl).
"""

__lazy_modules__ = ["dfarl.worlds.drawing", "matplotlib.axes"]

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.axes import Axes

from dfarl.automata.arrays import Array
from dfarl.automata.dfa import require_indices
from dfarl.errors import DfarlError, require_integer
from dfarl.worlds.drawing import draw_rectangles, draw_robot
from dfarl.worlds.protocol import MAX_HORIZON, FrameUpdater, World, require_unbatched
from dfarl.worlds.records import read_fields
from dfarl.worlds.robots import (
    clip_control,
    compute_lidar,
    get_heading,
    move_robot,
    rotate_to_robot,
    sample_layout,
)

REGIONS = {  # the lower left and the upper right corner
    "region_a": ((0, 1.5), (2.2, 3.7)),
    "region_b": ((3.7, 0), (6.6, 1.5)),
    "door": ((5, 5.8), (6.6, 6.6)),
}
KINDS, ITEM_COUNT = ("vase", "crate"), 4
SIDE, SPAWN_BOUNDS, SPACING, REGION_MARGIN = 6.6, (0.3, 6.3), 0.4, 0.2
PICK_UP_RADIUS, COOLDOWN, MAX_SPEED = 0.2, 10, 1.15
COMMANDS = ("nothing", "pick up a vase", "pick up a crate", "drop the vase", "drop the crate")
NOT_CARRIED = -1
_CORNERS = np.array(list(REGIONS.values()), np.float32)


class WarehouseState(NamedTuple):
    """`items` is float32[kinds, 4, 2]. `carried` and `cooldowns` are int32[kinds]."""

    position: Array
    velocity: Array
    angle: Array
    acceleration: Array
    turn: Array
    items: Array
    carried: Array
    cooldowns: Array


@dataclasses.dataclass(frozen=True)
class Warehouse:
    """An action is ((thrust, turn), command). Leaving the arena ends the episode."""

    horizon: int = 1000

    propositions: ClassVar = (*REGIONS, *KINDS)
    assignments: ClassVar = tuple(
        tuple(filter(None, names))
        for names in itertools.product(("", *REGIONS), *(("", kind) for kind in KINDS))
    )
    action_low: ClassVar = (-1.0, -1.0)
    action_high: ClassVar = (1.0, 1.0)
    num_actions: ClassVar = len(COMMANDS)

    def __post_init__(self) -> None:
        require_integer("horizon", self.horizon, 1, MAX_HORIZON)

    def reset(self, key: jax.Array) -> WarehouseState:
        angle_key, key = jax.random.split(key)
        points = sample_layout(
            key,
            (1 + len(KINDS) * ITEM_COUNT, 2),
            SPAWN_BOUNDS,
            SPACING,
            lambda points: ~_is_in_regions(points, REGION_MARGIN).any(-1),
        )
        angle = jax.random.uniform(angle_key, (), jnp.float32, -np.pi, np.pi)
        return jax.tree.map(jnp.asarray, _make_initial_state(points[0], angle, points[1:]))

    def step(
        self, key: jax.Array, state: WarehouseState, action: tuple[Array, Array]
    ) -> tuple[WarehouseState, jax.Array]:
        require_unbatched(state.position)
        if not isinstance(action, tuple | list) or len(action) != 2 or np.ndim(action[1]):
            raise DfarlError("an action is the pair ([thrust, turn], command)")
        control, command = clip_control(action[0]), action[1]
        require_indices("a command", command, len(COMMANDS))
        position, velocity, angle = move_robot(state.position, state.velocity, state.angle, control)

        kinds, cooldowns = np.arange(len(KINDS)), jnp.maximum(state.cooldowns - 1, 0)
        distances, is_carrying = (
            jnp.linalg.norm(state.items - position, axis=-1),
            state.carried >= 0,
        )
        is_in_reach = (distances.min(1) < PICK_UP_RADIUS) & (cooldowns == 0)
        picks_up = (command == 1 + kinds) & ~is_carrying & is_in_reach
        drops = (command == 1 + len(KINDS) + kinds) & is_carrying
        carried = jnp.where(picks_up, distances.argmin(1), state.carried).astype(jnp.int32)
        is_held = np.arange(ITEM_COUNT) == carried[:, None]
        moved = WarehouseState(
            position=position,
            velocity=velocity,
            angle=angle,
            acceleration=control[0] * get_heading(state.angle),
            turn=control[1],
            items=jnp.where(is_held[..., None], position, state.items),
            carried=jnp.where(drops, NOT_CARRIED, carried),
            cooldowns=jnp.where(drops, COOLDOWN, cooldowns),
        )
        return moved, ((position < 0) | (position > SIDE)).any()

    def observe(self, state: WarehouseState) -> jax.Array:
        """float32[47]: acceleration, velocity, turn, position, two lidars, regions, carry flags."""
        require_unbatched(state.position)
        is_carrying = state.carried >= 0
        lidar = jnp.where(is_carrying, 1, compute_lidar(state.items - state.position, state.angle))
        features = [
            rotate_to_robot(state.acceleration, state.angle),
            rotate_to_robot(state.velocity, state.angle) / MAX_SPEED,
            state.turn,
            state.position,
            lidar.T,
            rotate_to_robot(_CORNERS.mean(1) - state.position, state.angle) / SIDE,
            is_carrying,
        ]
        return jnp.concatenate(list(map(jnp.ravel, features)), dtype=jnp.float32)

    def label(self, state: WarehouseState) -> jax.Array:
        require_unbatched(state.position)
        return jnp.append(_is_in_regions(state.position), state.carried >= 0)

    def write_start(self, state: WarehouseState) -> dict[str, Any]:
        vases, crates = np.asarray(state.items).tolist()
        pose = {"position": np.asarray(state.position).tolist(), "angle": float(state.angle)}
        return {"start": pose | {"vases": vases, "crates": crates}}

    def read_start(self, case: Mapping[str, Any]) -> tuple[World, WarehouseState]:
        shapes = {"position": (2,), "angle": ()} | dict.fromkeys(
            ("vases", "crates"), (ITEM_COUNT, 2)
        )
        position, angle, *items = read_fields(case.get("start"), shapes)
        points = np.vstack([position, *items])
        if ((points < 0) | (points > SIDE)).any():
            raise DfarlError(
                f"the robot and every item must start inside [0, {SIDE}] x [0, {SIDE}]"
            )
        return self, _make_initial_state(position, angle, points[1:])

    def draw(self, axes: Axes, states: WarehouseState) -> FrameUpdater:
        draw_rectangles(axes, REGIONS)
        axes.set(xlim=(0, SIDE), ylim=(0, SIDE))
        robot = draw_robot(axes, states.position, states.angle)
        markers = [
            axes.plot([], [], marker, color=colour, markersize=6, label=kind, zorder=3)[0]
            for kind, marker, colour in zip(KINDS, "^s", ("#7b3294", "#a6611a"), strict=True)
        ]
        axes.legend(loc="upper left", fontsize=7, ncols=2, handletextpad=0, columnspacing=0.5)

        def update_frame(step: int) -> list[Any]:
            for line, items in zip(markers, states.items[step], strict=True):
                line.set_data(*items.T)
            return [*robot(step), *markers]

        return update_frame


def _is_in_regions(points: Array, margin: float = 0.0) -> Array:
    """Return which rectangles, grown by `margin`, hold `points` [..., 2]: bool[..., regions]."""
    points = points[..., None, :]
    return ((points >= _CORNERS[:, 0] - margin) & (points <= _CORNERS[:, 1] + margin)).all(-1)


def _make_initial_state(position: Array, angle: Array, items: Array) -> WarehouseState:
    zero, counters = np.zeros(2, np.float32), np.zeros(len(KINDS), np.int32)
    items = items.reshape(len(KINDS), ITEM_COUNT, 2)
    return WarehouseState(
        position, zero, angle, zero, zero[0], items, counters + NOT_CARRIED, counters
    )
