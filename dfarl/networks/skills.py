"""A head that values every skill at once, whatever the task. See `skill_planning`."""

import functools
import itertools
import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from dfarl.automata.alphabet import Alphabet
from dfarl.networks.layers import Linear, apply_rms_relu, require_perceptron_size
from dfarl.networks.observations import ObservationEncoder, update_encoder_statistics
from dfarl.networks.protocol import UNKNOWN_SYMBOL, Embedding, Head, HeadInputs, Params
from dfarl.networks.scales import LogProbabilityScale, ValueScale
from dfarl.trees import index_tree
from dfarl.worlds.actions import ActionSpace
from dfarl.worlds.protocol import Observation

INITIAL_OUTPUT, VALUE_GAIN = -2.0, 2.0
CLASSIFIER_WIDTH = 32


class SkillValues(NamedTuple):
    """The logit of an action's Q-value is `best` plus its choices' `disadvantages`.

    Attributes:
        best: float32[n, skills].
        disadvantages: float32[n, choices, skills] for each group of the action space, at most 0.
    """

    best: jax.Array
    disadvantages: tuple[jax.Array, ...]


class SkillHead(Head):
    """A perceptron of the observation and the current label, with outputs for each skill.

    It acts on the skill whose value, less the planned cost of the rest of the task, is highest.
    Before any label has been read, a classifier of the observation supplies one.
    """

    alphabet: Alphabet
    action_space: ActionSpace
    width: int = 128
    depth: int = 3

    def __post_init__(self) -> None:
        require_perceptron_size(self.width, self.depth)
        super().__post_init__()

    def setup(self) -> None:
        count = len(self.alphabet.propositions)
        row_count = 1 + sum(self.action_space.group_sizes)
        self.observation_encoder = ObservationEncoder()
        self.layers = [Linear(self.width) for _ in range(self.depth)]
        self.output = Linear(row_count * (count * (count + 1) + 1), 0.1)
        self.classifier = nn.Sequential(
            [Linear(CLASSIFIER_WIDTH), nn.relu, Linear(len(self.alphabet.symbols), 0.1)]
        )

    @property
    def value_scale(self) -> ValueScale:
        return LogProbabilityScale()

    def classify(self, observation: Observation) -> jax.Array:
        """Return the logits of each observation's symbol: [n, symbols]."""
        return VALUE_GAIN * self.classifier(self.observation_encoder(observation))

    def evaluate_skills(self, observation: Observation, symbols: jax.Array) -> SkillValues:
        """Value n observations, whose labels are `symbols`, int32[n]."""
        labels = jnp.asarray(2 * self.alphabet.holds - 0.5, jnp.float32)[symbols]
        x = jnp.concatenate([self.observation_encoder(observation), labels], -1)
        for layer in self.layers:
            x = apply_rms_relu(layer(x))
        sizes = (1, *self.action_space.group_sizes)
        outputs = self.output(x).reshape(len(x), sum(sizes), -1)
        value, *groups = jnp.split(outputs, list(itertools.accumulate(sizes[:-1])), 1)
        best, disadvantages = VALUE_GAIN * value[:, 0] + INITIAL_OUTPUT, []
        for group in groups:
            # On a CPU, a reduction over a middle axis is far slower than this.
            rows = jnp.unstack(group, axis=1)
            highest = jax.lax.stop_gradient(functools.reduce(jnp.maximum, rows))
            best += highest - sum(rows) / len(rows)
            disadvantages.append(group - highest[:, None])
        return SkillValues(best, tuple(disadvantages))

    def __call__(self, observation: Observation, embedding: Embedding, actions: int) -> jax.Array:
        return self.compute_with_symbols(observation, embedding, UNKNOWN_SYMBOL, actions)

    def compute_with_symbols(
        self, observation: Observation, embedding: Embedding, symbols: jax.Array | int, actions: int
    ) -> jax.Array:
        predicted = self.classify(observation).argmax(-1)
        symbols = jnp.where(symbols == UNKNOWN_SYMBOL, predicted, symbols)
        values, rows = self.evaluate_skills(observation, symbols), jnp.arange(len(symbols))
        scores = nn.log_sigmoid(values.best) - embedding.task[rows, symbols]
        skills = scores.argmax(-1)
        groups = index_tree(values.disadvantages, (rows, slice(None), skills))
        # Near a value of 1, log Q would barely separate a safe action from a risky one, so the
        # other actions trail the best by their difference in logits.
        return scores[rows, skills, None] + self._join_groups(groups)

    @nn.nowrap
    def compute_outputs(self, params: Params, inputs: HeadInputs) -> jax.Array:
        symbols = jnp.broadcast_to(inputs.symbols, inputs.dfa_states.shape)
        outputs = self.apply_to_pairs(params, inputs, "compute_with_symbols", symbols)
        return outputs.reshape(*symbols.shape, *inputs.action_shape)

    @nn.nowrap
    def update_statistics(self, params: Params, observations: Observation) -> Params:
        updated = update_encoder_statistics(params["observation_encoder"], observations)
        return params | {"observation_encoder": updated}

    def _join_groups(self, groups: tuple[jax.Array, ...]) -> jax.Array:
        """Return [n, choices] from each group's [n, its choices]."""
        if self.action_space.factored:
            return jnp.concatenate(groups, -1)
        indices = self.action_space.split_choice(jnp.arange(math.prod(self.action_space.shape)))
        return functools.reduce(jnp.add, (x[:, i] for x, i in zip(groups, indices, strict=True)))
