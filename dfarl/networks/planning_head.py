"""A head that plans over (automaton state x cell), with a model that it learns from rewards."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from dfarl.automata.dfa import DFA, broadcast_dfa
from dfarl.errors import DfarlError, require_integer
from dfarl.networks.beam_search import BeamSearchPlanner
from dfarl.networks.layers import init_constant
from dfarl.networks.protocol import Embedding, Encoder, Head, HeadInputs, Params, Planner
from dfarl.networks.scales import LogProbabilityScale, ValueScale
from dfarl.networks.value_iteration import (
    OFFSETS,
    GridModel,
    contract_exactly,
    get_neighbours,
    split_table,
)
from dfarl.worlds.protocol import Observation, World, get_traits

EXTRA_CHANNELS = 8  # in addition to those that are declared to show symbols


class TableEncoder(Encoder):
    """Has no weights. A state's `task` is its row of the table, and then whether it accepts."""

    def __call__(self, dfa: DFA, max_exits: int | None = None) -> Embedding:
        dfa = broadcast_dfa(dfa, dfa.batch_shape)
        return Embedding(jnp.concatenate([dfa.table, dfa.accepting[..., None]], -1))


class PlanningHead(Head):
    """Repeats one local update of the values, on a view that is a torus centred on the agent.

    It learns which cells block, where actions lead and, unless that is `declared`, which symbol a
    cell shows. No weight depends on the map's size or the automaton, or if `declared` on the
    alphabet. It trains on a few sweeps around the agent, and plays by sweeping to the end.

    Attributes:
        sweeps: how many steps ahead it looks in training.
        declared: channel i is known to show symbol i.
    """

    sweeps: int = 3
    declared: bool = False

    def __post_init__(self) -> None:
        require_integer("sweeps", self.sweeps, 1, 32)
        super().__post_init__()

    @property
    def value_scale(self) -> ValueScale:
        return LogProbabilityScale()

    @property
    def planner(self) -> Planner:
        def predict_model(params: Params, *inputs: Any) -> Any:
            return self.apply({"params": params}, *inputs, method="predict_model")

        return BeamSearchPlanner(predict_model)

    @nn.nowrap
    def init_params(
        self,
        key: jax.Array,
        sample_observations: Callable[[], Observation],
        embeddings: Embedding,
        action_count: int,
    ) -> Params:
        # If `declared`, no shape depends on the view, so the world need not generate its layouts.
        shape = 1 if self.declared else jax.eval_shape(sample_observations).shape[1:]
        view = jnp.zeros(shape, jnp.float32)
        return self.init(key, view, embeddings, action_count, method="predict_model")["params"]

    @nn.nowrap
    def compute_outputs(self, params: Params, inputs: HeadInputs) -> jax.Array:
        def apply_to_task(views: jax.Array, embeddings: Embedding) -> Any:
            return self.apply({"params": params}, views, embeddings, math.prod(inputs.action_shape))

        outputs = jax.vmap(apply_to_task)(inputs.observations, inputs.embeddings)
        return jnp.take_along_axis(outputs, inputs.dfa_states[..., None, None], 2)[:, :, 0]

    @nn.nowrap
    def as_target(self) -> "PlanningHead":
        """The target has one sweep fewer. With equal sweeps, the model learns spurious letters."""
        if self.sweeps < 2:
            raise DfarlError("training needs at least 2 sweeps")
        return self.clone(sweeps=self.sweeps - 1)

    @nn.nowrap
    def fits_without_check(self, world: World) -> bool:
        return self.declared and bool(get_traits(world).channels)

    @nn.compact
    def predict_model(self, view: Any, embedding: Embedding, actions: int) -> GridModel:
        """Return the model of `view` [..., rows, columns, channels]. All parameters are here."""
        if not jnp.issubdtype(embedding.task.dtype, jnp.integer):
            raise DfarlError("the planning head needs the table encoder")
        letters, channels = embedding.task.shape[-1] - 2, view.shape[-1]
        if self.declared:
            if channels > letters + EXTRA_CHANNELS:
                raise DfarlError(f"the planning head takes {EXTRA_CHANNELS} other channels")
            lettered = view[..., :letters].sum(-1, keepdims=True)
            shows = jnp.concatenate([view[..., :letters], 1 - lettered], -1)
            view = jnp.concatenate([lettered, view[..., letters:]], -1)
            channels = 1 + EXTRA_CHANNELS
        else:
            weights = self.param("shows", init_constant(np.zeros((channels, letters + 1))))
            logits = contract_exactly(view, weights, 1)
            shows = nn.softmax(
                3 * logits + self.param("blank", init_constant(np.zeros(letters + 1)))
            )
        blocks = self.param("blocks", init_constant(np.zeros(channels)))[: view.shape[-1]]
        free = nn.sigmoid(
            self.param("free", init_constant(2.0)) - contract_exactly(3 * view, blocks, 1)
        )
        leads = nn.softmax(self.param("leads", init_constant(np.zeros((actions, len(OFFSETS))))))
        return GridModel(shows, free, leads, nn.sigmoid(self.param("discount", init_constant(2.0))))

    def __call__(self, observation: Any, embedding: Embedding, actions: int) -> jax.Array:
        """Log Q-values at the centres of m views, for one task: [m, states, actions]."""
        # Cells further from the centre than `sweeps` cannot matter.
        top, left = (max(size // 2 - self.sweeps, 0) for size in observation.shape[1:3])
        near = observation[:, top:, left:][:, : 2 * self.sweeps + 1, : 2 * self.sweeps + 1]
        model, (count, rows, columns, _) = self.predict_model(near, embedding, actions), near.shape
        table, accepting = split_table(embedding)
        # The views go on the last axis, so that every operation runs along it.
        successor = jax.nn.one_hot(table, len(table), dtype=jnp.float32)
        shows = model.symbol_probabilities.reshape(count, rows * columns, -1)
        moves = jnp.einsum("mcs,qsp->pcqm", shows, successor, precision="highest")
        free, neighbours = (
            model.free_probabilities.reshape(count, -1).T[:, None],
            get_neighbours(rows, columns),
        )

        def gather_arrival_values(values: jax.Array) -> jax.Array:
            entered = (moves * values.swapaxes(0, 1)[:, :, None]).sum(0)
            return entered + free[neighbours] * (entered[neighbours] - entered)

        q_values = jnp.zeros((actions, *moves.shape[1:]), jnp.float32)
        for _ in range(self.sweeps):
            values = jnp.where(accepting[:, None], 1, model.discount * q_values.max(0))
            q_values = contract_exactly(model.move_probabilities, gather_arrival_values(values), 1)
        centre = q_values[:, rows // 2 * columns + columns // 2]
        return jnp.log(centre.T + 1e-6)
