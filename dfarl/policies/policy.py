"""The stateful policy: a task encoder and a Q-network, with their parameters."""

import dataclasses
import functools
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.alphabet import as_alphabet, resolve_alphabet
from dfarl.automata.conjunction import FiniteTask, as_table
from dfarl.automata.dfa import broadcast_dfa, distances, is_undecided, require_symbols
from dfarl.control_flow import recompute_if
from dfarl.errors import DfarlError, require_integer
from dfarl.networks.protocol import (
    UNKNOWN_SYMBOL,
    Combiner,
    Embedding,
    Encoder,
    Head,
    HeadInputs,
    Params,
    has_two_phases,
)
from dfarl.policies.episodes import Episode, prepend
from dfarl.policies.history import (
    Past,
    gather_past,
    join_frames,
    make_first_frames,
    make_frame,
    push_row,
)
from dfarl.policies.parameters import get_choice_space, require_policy_fits
from dfarl.policies.selectors import NOISE_ROWS, SelectorInput, init_selector
from dfarl.policies.state import ActionRepeat, PolicyState, compute_progress
from dfarl.policies.task_readers import (
    EmbeddingReader,
    EncodedTask,
    ReaderInput,
    TaskReader,
    init_reader,
)
from dfarl.tasks.protocol import Task
from dfarl.tasks.sampling import bind_to_world
from dfarl.trees import index_tree, select_tree, to_float32
from dfarl.worlds.actions import ChoiceSpace
from dfarl.worlds.identity import take_snapshot
from dfarl.worlds.protocol import (
    MAX_HORIZON,
    Observation,
    World,
    WorldState,
    get_observation_shapes,
    get_traits,
)


class TaskFeatures(NamedTuple):
    """What `Policy.embed` computes without parameters. A combiner also needs the last two."""

    encoder_input: Any
    table: jax.Array | None = None
    goal_distances: jax.Array | None = None


@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass(frozen=True, eq=False)
class Policy:
    """A pytree whose leaves are the parameters and the temperature.

    An episode is `init_state`, and then `select_action` and `advance_state` at each step. All three
    are pure and unbatched, and work under `jit` and `vmap`.

    Attributes:
        params: the Flax parameters of "encoder", "head" and any "combiner".
        temperature: of the softmax over the head's scores.
        max_exits: see `to_graph`. None serves any task.
        patience: decisions without progress after which the temperature rises; 0 for never.
        hold: the most steps for which an action is repeated. A change of label ends the repeat.
        history: the number of decisions whose observations and actions the head sees.
        horizon_override: a horizon that replaces the world's own.
        training_world: the world that it was trained in, if that is not `world`.
        combiner: joins the conjuncts of a conjunction. With none, their product is unfolded.
    """

    params: Params
    temperature: Any
    world: World
    encoder: Encoder
    head: Head
    max_exits: int | None = None
    patience: int = 0
    hold: int = 1
    history: int = 1
    horizon_override: int | None = None
    training_world: World | None = None
    combiner: Combiner | None = None

    def tree_flatten_with_keys(self) -> tuple[Any, Any]:
        key = jax.tree_util.GetAttrKey
        # Compiled programs are keyed by a world's current contents, and not by its identity.
        worlds = take_snapshot(self.world), take_snapshot(self.training_world)
        settings = self.max_exits, self.patience, self.hold, self.history, self.horizon_override
        leaves = (key("params"), self.params), (key("temperature"), self.temperature)
        return leaves, (*worlds, (self.encoder, self.head, *settings), self.combiner)

    @classmethod
    def tree_unflatten(cls, static: Any, leaves: Any) -> "Policy":
        world, training_world, others, combiner = static
        return cls(*(*leaves, world.value, *others, training_world.value, combiner))

    def replace(self, **changes: Any) -> "Policy":
        return dataclasses.replace(self, **changes)

    @property
    def horizon(self) -> int:
        return self.horizon_override or get_traits(self.world).horizon

    @property
    def action_space(self) -> ChoiceSpace:
        return get_choice_space(self.world, self.head)

    def init_state(self, task: Task) -> PolicyState:
        """Encode one task, from `as_task` or `as_forever`, and return a new episode's state."""
        if not isinstance(task, Task):
            raise DfarlError(
                f"init_state takes the result of as_task or as_forever, not a {type(task).__name__}"
            )
        if task.batch_shape:
            raise DfarlError(
                f"expected one task, not a batch of shape {task.batch_shape}; use jax.vmap"
            )
        return self._init_state(task)

    @jax.jit
    def select_action(
        self, key: jax.Array, state: PolicyState, observation: Observation
    ) -> tuple[jax.Array, PolicyState]:
        """Return an action, as the world's `step` takes it, and the next policy state."""
        state, inputs = self._read_observation(state, observation)
        progress, choice_shape, distribution = state.progress, state.repeat.choice.shape, None
        if (actor := self.head.actor) is not None:
            assert isinstance(state.reader, EmbeddingReader)
            pairs = state.reader.make_head_inputs(inputs)
            distribution = actor.compute_distribution(self.params["head"], pairs, self.temperature)
        choice, selector = state.selector.select(
            SelectorInput(
                outputs=state.reader.compute_outputs(inputs)[0],
                value_scale=self.head.value_scale,
                temperature=self.temperature,
                goal_distance=progress.goal_distance,
                lap_count=progress.lap_count,
                noise=jax.random.uniform(key, (len(NOISE_ROWS), *choice_shape), jnp.float32),
                distribution=index_tree(distribution, (0, 0)),
            )
        )
        chex.assert_shape(choice, choice_shape)
        repeat = ActionRepeat(choice, jnp.int32(self.hold), state.repeat.last_symbol)
        if self.hold > 1:
            selector, repeat = select_tree(
                state.repeat.remaining_steps > 0, (state.selector, state.repeat), (selector, repeat)
            )
        action = self.action_space.decode(repeat.choice)
        return action, state._replace(selector=selector, repeat=repeat)

    def advance_state(self, state: PolicyState, symbol: Any) -> PolicyState:
        """Read the symbol, int[], of the world's new state. A decided task stays as it is."""
        require_symbols(as_alphabet(self.world).num_letters, symbol)
        return _advance_state(state, symbol)

    @jax.jit
    def act(self, key: jax.Array, observation: Observation, dfa: FiniteTask) -> jax.Array:
        """Return the first action of an episode that starts here. It keeps no state."""
        policy = self._as_stateless()
        return policy.select_action(key, policy.init_state(dfa), observation)[0]

    @jax.jit
    def q_values(self, observation: Observation, dfa: FiniteTask) -> jax.Array:
        """Return the Q-value of each choice, for one observation and the DFA's current state.

        With an actor, those are of its most likely vector, with each integer of a mixed action.
        """
        policy = self._as_stateless()
        state, inputs = policy._read_observation(policy.init_state(dfa), observation)
        outputs = state.reader.compute_outputs(inputs)[0]
        return self.head.value_scale.convert_output_to_value(outputs)

    def in_world(self, **settings: Any) -> "Policy":
        """Return the same parameters with some of the world's settings changed, if they fit."""
        policy, fields = self, getattr(self.world, "__dataclass_fields__", {})
        if "horizon" in settings:
            require_integer("horizon", settings["horizon"], 1, MAX_HORIZON)
            override = None if "horizon" in fields else settings.pop("horizon")
            policy = self.replace(horizon_override=override)
        for name in settings.keys() - fields.keys():
            raise DfarlError(f"the policy's world has no setting {name}")
        if not settings:
            return policy
        world = dataclasses.replace(self.world, **settings)  # type: ignore[type-var]
        return (
            policy.replace(world=world) if list(settings) == ["horizon"] else policy.moved_to(world)
        )

    def moved_to(self, world: World) -> "Policy":
        """Return the same parameters in another world, if they fit it."""
        if world is self.world:
            return self
        require_policy_fits(self, world)
        return self.replace(world=world, training_world=self.training_world or self.world)

    def embed(self, dfas: FiniteTask) -> Embedding:
        """Return the embedding of every state, of each conjunct too: [..., states, ...]."""
        return self.embed_features(self.extract_features(dfas))

    def extract_features(self, tasks: FiniteTask) -> TaskFeatures:
        """Run the parameter-free phase of `embed`. Each leaf has the batch axes of `tasks`."""
        resolve_alphabet(dfas := as_table(tasks), self.world)
        features: Any = dfas
        if has_two_phases(self.encoder):
            features = bind_to_world(self.encoder, self.world).extract_features(
                dfas, self.max_exits
            )
        if self.combiner is None:
            return TaskFeatures(features)
        return TaskFeatures(features, broadcast_dfa(dfas, dfas.batch_shape).table, distances(dfas))

    def embed_features(self, features: TaskFeatures) -> Embedding:
        """Run the rest of `embed`."""
        encoder = bind_to_world(self.encoder, self.world)
        variables = {"params": self.params["encoder"]}
        embeddings: Any
        if has_two_phases(encoder):
            embeddings = encoder.apply(variables, features.encoder_input, method="encode")
        else:
            embeddings = encoder.apply(variables, features.encoder_input, self.max_exits)
        return embeddings._replace(successors=features.table, goal_distance=features.goal_distances)

    def pair_observations(
        self, observations: Observation, embeddings: Embedding, dfa_states: jax.Array
    ) -> HeadInputs:
        """Pair `observations` [k, m, ...] with `dfa_states` [k, m], or [k, m, conjuncts]."""
        if self.combiner is not None:
            shape, variables = dfa_states.shape[:2], {"params": self.params["combiner"]}
            combined: Any = self.combiner.apply(
                variables, embeddings, dfa_states.reshape(*shape, -1)
            )
            embeddings, dfa_states = combined, jnp.indices(shape, jnp.int32)[1]
        chex.assert_rank(dfa_states, 2)
        return HeadInputs(observations, embeddings, dfa_states, self.action_space.shape)

    def make_head_inputs(
        self,
        embeddings: Embedding,
        dfa_states: jax.Array,
        world_states: WorldState,
        past: Past | None = None,
    ) -> HeadInputs:
        """Observe `world_states` [k, m, ...], and pair them with `dfa_states` [k, m, ...].

        A policy with a history also needs their `past`, [k, m, ...].
        """
        chex.assert_tree_shape_prefix((world_states, past), dfa_states.shape[:2])
        return self.pair_observations(self.observe(world_states, past), embeddings, dfa_states)

    def observe(self, world_states: WorldState, past: Past | None) -> Observation:
        """Return what the head sees of `world_states` [k, m, ...], with their `past`."""
        space = self.action_space

        def observe_one(state: WorldState, past: Any) -> Observation:
            if self.history == 1:
                return self.world.observe(state)
            chex.assert_axis_dimension(past.choices, 0, self.history)
            observations = jax.vmap(self.world.observe)(prepend(state, past.world_states))
            return join_frames(
                jax.vmap(functools.partial(make_frame, space=space))(observations, past.choices)
            )

        return to_float32(jax.vmap(jax.vmap(observe_one))(world_states, past))

    def compute_episode_outputs(self, state: PolicyState, episode: Episode) -> jax.Array:
        """Return the outputs [H, ...] that the policy would act on at each step of `episode`."""
        encoded, times = state.encoded_task, jnp.arange(len(episode.symbols))
        dfa_states, world_states = index_tree(
            (episode.dfa_states, episode.world_states), np.s_[:-1]
        )
        past = gather_past(index_tree(episode, None), 0 * times, times, self.history)
        observations = self.observe(*index_tree((world_states, past), None))
        symbols = prepend(UNKNOWN_SYMBOL, episode.symbols[:-1])
        if type(state.reader) is EmbeddingReader:  # it has no state, so the steps are one batch
            inputs = self.pair_observations(
                observations, *index_tree((encoded.embeddings, dfa_states), None)
            )._replace(symbols=symbols[None])
            return self.head.compute_outputs(self.params["head"], inputs)[0]

        def step(reader: TaskReader, row: Any) -> tuple[TaskReader, jax.Array]:
            inputs = ReaderInput(self, encoded, row[0][None], *row[1:])
            reader = reader.update(inputs)
            return reader, reader.compute_outputs(inputs)[0]

        return jax.lax.scan(step, state.reader, (dfa_states, index_tree(observations, 0), symbols))[
            1
        ]

    def _as_stateless(self) -> "Policy":
        if self.history > 1:
            raise DfarlError(
                f"this policy has history {self.history}, so one observation is not enough; use "
                "init_state, select_action and advance_state"
            )
        return self.replace(horizon_override=MAX_HORIZON)

    @jax.jit
    def _init_state(self, task: Task) -> PolicyState:
        actions, planner = self.action_space, self.head.planner
        dfa = task.get_policy_dfa(planner is not None or get_traits(self.world).momentary)
        encoded = EncodedTask(task, self.embed(dfa), distances(dfa))
        chex.assert_tree_shape_prefix(encoded.embeddings, (task.num_states,))
        task_state = task.init_state()
        branch_scores = jnp.zeros(len(task.get_branch_states(task_state)), jnp.float32)
        return PolicyState(
            encoded_task=encoded,
            progress=compute_progress(encoded, task_state, branch_scores),
            reader=init_reader(self, encoded, dfa),
            selector=init_selector(self.world, self.head, self.patience),
            repeat=ActionRepeat(actions.init_choice(), jnp.int32(0), jnp.int32(dfa.num_letters)),
            frames=self._init_frames(),
            has_acted=jnp.bool_(False),
        )

    def _read_observation(
        self, state: PolicyState, observation: Observation
    ) -> tuple[PolicyState, ReaderInput]:
        """Update the history and the reader, and rank the branches at the first decision."""
        self._require_observation_shapes(observation)
        encoded, progress, observation = state.encoded_task, state.progress, to_float32(observation)
        if self.history > 1:
            state = state._replace(frames=self._update_frames(state, observation))
            observation = join_frames(state.frames)
        symbol = jnp.where(state.has_acted, state.repeat.last_symbol, UNKNOWN_SYMBOL)
        inputs = ReaderInput(self, encoded, progress.dfa_state[None], observation, symbol)
        reader = state.reader.update(inputs)

        def score_branches() -> jax.Array:
            dfa_states = encoded.task.get_branch_states(progress.task_state)
            outputs = reader.compute_outputs(inputs._replace(dfa_states=dfa_states))
            return jnp.nan_to_num(outputs.reshape(len(dfa_states), -1).max(-1).astype(jnp.float32))

        if len(progress.branch_scores) > 1:
            scores = recompute_if(~state.has_acted, score_branches, progress.branch_scores)
            progress = compute_progress(encoded, progress.task_state, scores)
        state = state._replace(progress=progress, reader=reader, has_acted=jnp.bool_(True))
        return state, inputs._replace(dfa_states=progress.dfa_state[None])

    def _init_frames(self) -> Observation:
        if self.history == 1:
            return None
        observation = jax.tree.map(jnp.zeros_like, get_observation_shapes(self.world))
        return make_first_frames(self.action_space, observation, self.history)

    def _update_frames(self, state: PolicyState, observation: Observation) -> Observation:
        """Replay stores one observation for each decision, so a repeated action adds no frame."""
        frame = make_frame(observation, state.repeat.choice, self.action_space)
        is_repeating = state.repeat.remaining_steps > 0
        frames = select_tree(is_repeating, state.frames, push_row(state.frames, frame))
        first_frames = make_first_frames(self.action_space, observation, self.history)
        return select_tree(state.has_acted, frames, first_frames)

    def _require_observation_shapes(self, observation: Observation) -> None:
        expected, actual = (
            jax.tree.map(jnp.shape, tree)
            for tree in (get_observation_shapes(self.world), observation)
        )
        if actual != expected:
            raise DfarlError(
                f"the policy's world has observations of shape {expected}, not {actual}; use "
                "jax.vmap for a batch"
            )


@jax.jit
def _advance_state(state: PolicyState, symbol: jax.Array) -> PolicyState:
    if jnp.ndim(symbol) or not jnp.issubdtype(jnp.result_type(symbol), jnp.integer):
        raise DfarlError(
            f"a symbol is one integer, not {jnp.result_type(symbol)}{list(jnp.shape(symbol))}; use "
            "symbol_of(world, state), and jax.vmap for a batch"
        )
    encoded, progress, symbol = state.encoded_task, state.progress, jnp.asarray(symbol, jnp.int32)
    task_state = encoded.task.advance_state(progress.task_state, symbol)
    advanced = compute_progress(encoded, task_state, progress.branch_scores)
    choice, remaining_steps, last_symbol = state.repeat
    remaining_steps = jnp.where(symbol == last_symbol, jnp.maximum(remaining_steps - 1, 0), 0)
    return state._replace(
        progress=select_tree(is_undecided(progress.goal_distance), advanced, progress),
        repeat=ActionRepeat(choice, remaining_steps, symbol),
    )
