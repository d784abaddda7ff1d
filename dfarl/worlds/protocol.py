"""What dfarl needs from a world, and what else a world may offer."""

__lazy_modules__ = ["matplotlib.artist", "matplotlib.axes"]

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from dfarl.automata.alphabet import Alphabet, as_alphabet
from dfarl.automata.arrays import Array
from dfarl.automata.dfa import DFA
from dfarl.automata.forever import Forever
from dfarl.errors import DfarlError

type WorldState = Any  # a pytree of arrays whose shapes and types never change
type Observation = Any  # an array whose last axis is channels, or a pytree of those
FrameUpdater = Callable[[int], list[Artist]]  # moves some artists to a step, and returns them

MAX_HORIZON = 10_000
INVALID_SYMBOL = -1  # the symbol of a label that the world did not declare


class World(Protocol):
    """A world knows nothing of tasks. Its methods are pure, unbatched and jittable.

    Beside them it has `alphabet`, the names of letters that hold one at a time, or `propositions`
    and perhaps `assignments`. And it has `num_actions`, or `action_low` and `action_high`.
    """

    def reset(self, key: jax.Array) -> WorldState:
        """Return the first state of an episode. Its label is not read."""

    def step(self, key: jax.Array, state: WorldState, action: Array) -> tuple[WorldState, Array]:
        """The next state, and whether the world itself ends the episode there, bool[]."""

    def observe(self, state: WorldState) -> Observation:
        """What the agent sees."""

    def label(self, state: WorldState) -> Array:
        """A letter's index, with `len(alphabet)` for the blank, or bool[len(propositions)]."""


class Traits(NamedTuple):
    """What a world may declare, as attributes of these names, and what holds if it does not.

    Attributes:
        horizon: the steps after which an episode is cut off, unless the run has its own.
        channels: the symbol that each of an observation's first channels shows.
        torus: whether an observation is a picture [rows, columns, channels] that wraps round.
        bounds: the least and the greatest number in an observation.
        momentary: whether a label seldom outlasts a step, so that a task may forbid the very
            letter that it has just asked for.
        absent: symbols that it never shows, which sampled tasks then do not ask for.
        one_search: whether its optimum is one long search that serves all starts.
            It is then computed for a few given tasks, and not for sampled ones.
        views: the most distinct observations that can follow from one start.
        action_names: what records call the actions.
        version: stored with a run, which is refused once it has changed.
        has_one_map: whether `reset` always returns the same map.
        is_stochastic: whether steps are random, for a world that steps on the host.
    """

    horizon: int = 100
    channels: Sequence[str] | None = None
    torus: bool = False
    bounds: tuple[float, float] = (-np.inf, np.inf)
    momentary: bool = False
    absent: Sequence[str] = ()
    one_search: bool = False
    views: int | None = None
    action_names: Sequence[Any] | None = None
    version: Any = None
    has_one_map: bool = False
    is_stochastic: bool | None = None


def get_traits(world: World) -> Traits:
    declared = {name: getattr(world, name, None) for name in Traits._fields}
    return Traits(**{name: value for name, value in declared.items() if value is not None})


class Optimum(NamedTuple):
    """The best probability of success, and the fewest steps, which are `NEVER` if none will do.

    Unless the world is `certain`, the steps are a best case, and are not reported.
    """

    success: Array
    steps: Array
    certain: Array = True


@runtime_checkable
class SupportsOptimum(Protocol):
    def optimum(self, state: WorldState, dfa: DFA, horizon: Array) -> Optimum | None:
        """The best that any policy can do, or None if that is not known. No policy consults it."""


@runtime_checkable
class SupportsMaxLaps(Protocol):
    def compute_max_laps(self, state: WorldState, task: Forever, horizon: Array) -> Array | None:
        """The most laps of a never-ending task that any policy can make, if that is known."""


@runtime_checkable
class SupportsHorizon(Protocol):
    def horizon_for(self, stages: float) -> int:
        """Return a horizon that leaves time for a task of this many stages."""


@runtime_checkable
class SupportsDraw(Protocol):
    def draw(self, axes: Axes, states: WorldState) -> FrameUpdater:
        """Draw an episode, from its states [steps + 1, ...] on the host.

        Raising `NotImplementedError` leaves the picture that a world without a drawing gets.
        """


@runtime_checkable
class SupportsRender(Protocol):
    def render(self, state: WorldState) -> np.ndarray:
        """One state as an image, [rows, columns, 3]."""


@runtime_checkable
class SupportsRecords(Protocol):
    def write_start(self, state: WorldState) -> dict[str, Any]:
        """Return the keys of a case that say where it starts."""

    def read_start(self, case: Mapping[str, Any]) -> tuple[World, WorldState]:
        """Return the world of a case, which is this one or a variant, and its first state."""


@runtime_checkable
class SupportsPosition(Protocol):
    def position(self, state: WorldState) -> Array:
        """Where the view is centred, int[2], on a torus that stays the same for the episode."""


@runtime_checkable
class SupportsTransferCheck(Protocol):
    def find_incompatibility(self, trained_in: World) -> str | None:
        """What a policy from another world of this kind would get wrong here, if anything."""


@runtime_checkable
class SupportsStartCheck(Protocol):
    def find_unmet_settings(self, variant: World, starts: WorldState) -> list[str]:
        """Its settings that given `starts` [n, ...], in this world or a variant, contradict."""


@runtime_checkable
class SupportsSpec(Protocol):
    def get_spec(self) -> tuple[str, dict[str, Any]]:
        """Return the name and options that make this world again, if those are not its class's."""


@runtime_checkable
class SupportsDigest(Protocol):
    def digest_behaviour(self) -> tuple[str, str]:
        """Return the library that the world depends on, and a hash of its code and data."""


@runtime_checkable
class SupportsActionFormat(Protocol):
    def format_actions(self, actions: np.ndarray) -> list[Any]:
        """Return `actions` [steps, ...] as the environment takes them, for JSON."""


@runtime_checkable
class SupportsBoundLimit(Protocol):
    @property
    def bound_limit(self) -> float | None:
        """The magnitude below which a bound scales its observation, or None for the default."""

    def with_bound_limit(self, limit: float | None) -> "World":
        """Return this world with a stored run's `bound_limit`."""


def get_default_horizon(world: World, stages: float) -> int:
    """Return the horizon that a task of this many stages gets, unless the user gives one."""
    if isinstance(world, SupportsHorizon):
        return min(world.horizon_for(stages), MAX_HORIZON)
    steps_per_stage = 25 if getattr(world, "horizon", None) is None else 4
    return min(max(get_traits(world).horizon, round(steps_per_stage * stages)), MAX_HORIZON)


def get_observation_shapes(world: World) -> Observation:
    return jax.eval_shape(lambda: world.observe(world.reset(jax.random.key(0))))


def compute_optimum(world: World, state: WorldState, dfa: DFA, horizon: Array) -> Optimum | None:
    found = world.optimum(state, dfa, horizon) if isinstance(world, SupportsOptimum) else None
    kinds: tuple[Any, ...] = jnp.float32, jnp.int32, bool
    return found and Optimum(*map(jnp.asarray, Optimum(*found), kinds))


def use_world_precision() -> contextlib.AbstractContextManager[Any]:
    """Compute a world's matrix products in float32, unless the user has chosen a precision.

    A GPU would round their operands to 10 bits, which loses a small step from a large position.
    """
    return jax.default_matmul_precision(jax.config.jax_default_matmul_precision or "highest")


def symbol_of(world: World, state: WorldState) -> jax.Array:
    """The column of a task's table that a state's label selects, or -1 if none does: int32[]."""
    with use_world_precision():
        label, alphabet = jnp.asarray(world.label(state)), as_alphabet(world)
    if label.ndim == 0:
        known = (label >= 0) & (label <= alphabet.num_letters)
        return jnp.where(known, label.astype(jnp.int32), INVALID_SYMBOL)
    return match_label(label, alphabet)


def match_label(label: jax.Array, alphabet: Alphabet) -> jax.Array:
    """Return the symbol of `label`, bool[..., propositions], or `INVALID_SYMBOL`: int32[...]."""
    matches = (alphabet.holds == label[..., None, :]).all(-1)
    return jnp.where(matches.any(-1), matches.argmax(-1), INVALID_SYMBOL).astype(jnp.int32)


def describe_invalid_label(label: np.ndarray, alphabet: Alphabet) -> str:
    if np.ndim(label) == 0:
        blank = alphabet.num_letters
        return f"label returned {label}, but letters are 0 to {blank - 1} and blank is {blank}"
    held = "+".join(np.array(alphabet.propositions)[np.asarray(label, bool)]) or ". (none)"
    return f"label returned {held}, which is not among the world's assignments"


def require_unbatched(vector: Array) -> None:
    """Refuse a batch of states, given one of a state's vectors."""
    if np.ndim(vector) != 1:
        raise DfarlError("a world's methods take one state; use jax.vmap for a batch")
