"""The interface through which the host loop, storage and configuration use a learner."""

from typing import Any, ClassVar, Protocol

import jax

from dfarl.automata.alphabet import as_alphabet
from dfarl.automata.conjunction import FiniteTask
from dfarl.networks.protocol import Params
from dfarl.policies.episodes import InvalidLabel
from dfarl.policies.policy import Policy
from dfarl.policies.rollout import RolloutResult, rollout
from dfarl.policies.selectors import Exploration
from dfarl.tasks.sampling import TaskSampler, draw_tasks, get_max_exits
from dfarl.worlds.protocol import World, WorldState

type Metrics = dict[str, jax.Array]


class LearnerState(Protocol):
    """A named tuple of arrays that holds everything on which further training depends."""

    @property
    def params(self) -> Params:
        """The parameters of the policy."""

    @property
    def hyper(self) -> Any:
        """The traced hyperparameters, as an instance of `Learner.hyper_type`."""

    @property
    def key(self) -> jax.Array:
        """The raw data of the key from which all others are derived."""

    @property
    def steps(self) -> jax.Array:
        """The number of world steps so far: int32[]."""

    @property
    def fixed_start_state(self) -> WorldState | None:
        """The state from which every episode starts, if that is fixed."""

    @property
    def invalid_label(self) -> InvalidLabel:
        """A label that the world did not declare. Training stops once one is found."""


class Learner(Protocol):
    """A frozen dataclass whose fields fix all shapes. Its methods are pure."""

    hyper_type: ClassVar[Any]  # a named tuple of floats, with `check`, `get_policy_temperature`

    @property
    def world(self) -> World: ...

    @property
    def tasks(self) -> TaskSampler: ...

    def init(self, key: jax.Array, hyper: Any = None) -> LearnerState:
        """Return the state before the first step."""

    def train(self, state: Any, steps: int | jax.Array) -> tuple[LearnerState, Metrics]:
        """Train for exactly `steps` more world steps.

        The metrics include "loss" and "rounds". With "symbol_counts" and "reward_count", the host
        loop also reports missing labels and rewards.
        """

    def policy(self, state: Any) -> Policy:
        """Return the current policy, as `load_policy` would."""


def sample_starts_and_tasks(
    key: jax.Array,
    world: World,
    tasks: TaskSampler,
    fixed_start_state: WorldState | None,
    count: int,
) -> tuple[WorldState, FiniteTask]:
    """Return [count, ...] first states, and as many tasks from the sampler."""
    start_key, task_key = jax.random.split(key)
    reset = world.reset if fixed_start_state is None else lambda key: fixed_start_state
    starts = jax.vmap(reset)(jax.random.split(start_key, count))
    return starts, draw_tasks(task_key, tasks, as_alphabet(world).num_letters, count)


def rollout_sampled_tasks(
    key: jax.Array,
    learner: Learner,
    state: LearnerState,
    count: int,
    exploration: Exploration | None = None,
) -> RolloutResult:
    """Run the learner's current policy for `count` episodes, on new tasks from its sampler."""
    case_key, episode_key = jax.random.split(key)
    starts, tasks = sample_starts_and_tasks(
        case_key, learner.world, learner.tasks, state.fixed_start_state, count
    )
    policy = learner.policy(state).replace(max_exits=get_max_exits(learner.tasks))
    return rollout(jax.random.split(episode_key, count), policy, starts, tasks, exploration)
