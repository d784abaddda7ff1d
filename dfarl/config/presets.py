"""The presets, and the settings that follow from those that a user gives. Plain data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

type Settings = Mapping[str, Any]

BASE: Settings = {
    "world": "grid",
    "sampler": "chains",
    "encoder": "rgcn",
    "combiner": "none",
    "head": "painted",
    "relabel": "counterfactual",
    "learner": "soft-dqn",
}

PRESETS: dict[str, Settings] = {
    "default": {"learning_rate": 4e-3, "target_rate": 0.3, "gap": 0.5, "temperature": 0.005},
    "paper": {"maps": "fixed", "head": "concat", "relabel": "hindsight", "learner.revisit": 0.0},
    "general": {
        "sampler": "broad",
        "encoder": "symmetric",
        "head": "lookahead",
        "channels": 5,
        "patience": 2,
        "buffer_size": 150_000,
        "batch_tasks": 8,
        "batch_steps": 48,
        "replay_ratio": 24.0,
        "learning_rate": 8e-3,
        "target_rate": 0.8,
        "gap": 0.7,
        "final_exploration": 0.5,
        "steps": 64_000,
        "eval_every": 32_000,
    },
    "planner": {
        "size": 5,
        "letters": 4,
        "walls": 0.2,
        "length": (1, 2),
        "avoid": 1,
        "encoder": "table",
        "head": "planner",
        "batch_tasks": 4,
        "batch_steps": 32,
        "replay_ratio": 8.0,
        "learning_rate": 0.1,
        "target_rate": 1.0,
        "final_exploration": 1.0,
        "steps": 20_000,
        "eval_every": 4_000,
    },
}


class Rule(NamedTuple):
    """The settings `then` apply if each entry of `when` has one of its listed values.

    `when` may test any setting but the world's kind, any field of `WorldProperties`, the "preset",
    the "device", which is "cpu" or "gpu", "has_large_task": whether a given task is a conjunction
    or has many states, and "has_given_parts": whether the user chose an encoder, a head or a
    relabeler, or gave an option that the normalising heads lack.
    """

    when: Mapping[str, tuple[Any, ...]]
    then: Settings


TRUE, FALSE = (True,), (False,)
EPISODE_RELABELERS = ("none", "hindsight", "inverse")
# A step of a continuous world changes little, so an action lasts for several.
CONTINUOUS_DEFAULTS: Settings = {
    "hold": 4,
    "relabeler.dwelling": 10.0,
    "learner.persistence": 0.7,
    "discount": 0.98,
    "gap": 0.7,
    "temperature": 0.005,
    "replay_ratio": 6.0,
    "exploration_steps": 300_000,
    "buffer_size": 1_000_000,
    "steps": 800_000,
    "eval_every": 160_000,
    "eval_episodes": 128,
}
CONTINUOUS_MULTITASK_DEFAULTS: Settings = {
    "task_states": 12,
    "relabeler.arrivals": 4.0,
    "final_exploration": 0.3,
    "exploration_steps": 800_000,
    "buffer_size": 3_000_000,
    "steps": 2_400_000,
    "eval_every": 480_000,
}
# Where nothing is random, values can be fitted as numbers of steps. A step must then cost enough
# to stand out from the network's errors, which takes a low discount and a wide gap.
DETERMINISTIC_CONTINUOUS_DEFAULTS: Settings = {
    "head.scale": "steps",
    "discount": 0.97,
    "gap": 0.9,
    "temperature": 0.003,
    "action_temperature": 0.06,
    "envs": 64,
}
# In a stochastic world the safest path can be far longer than the shortest, and separating their
# values takes many samples.
STOCHASTIC_VALUE_DEFAULTS: Settings = {
    "discount": 0.995,
    "gap": 0.85,
    "temperature": 0.001,
    "learning_rate": 1e-3,
    "target_rate": 1.0,
    "replay_ratio": 12.0,
    "final_exploration": 0.2,
    "learner.persistence": 0.8,
    "buffer_size": 800_000,
    "steps": 400_000,
    "eval_every": 80_000,
}
# For the heads that normalise observations. Labels may be sparse, with or without momentum.
NORMALIZED_DEFAULTS: Settings = {
    "envs": 16,
    "batch_tasks": 2,
    "batch_steps": 128,
    "learner.persistence": 0.8,
    "learner.persistent_share": 0.25,
    "learner.optimism": 0.3,
    "learner.myopia": 3.0,
    "exploration_steps": 50_000,
    "final_exploration": 0.2,
    "relabeler.arrivals": 20.0,
    "replay_ratio": 16.0,
    "learning_rate": 2e-3,
    "target_rate": 0.5,
    "discount": 0.96,
    "gap": 0.7,
    "temperature": 0.005,
    "steps": 160_000,
    "eval_every": 32_000,
}
ACTOR_CRITIC_DEFAULTS: Settings = {
    **NORMALIZED_DEFAULTS,
    "head": "actor-critic",
    "envs": 4,
    "hold": 2,
    "learner.persistence": 0.7,
    "learner.persistent_share": 1.0,
    "learner.myopia": 1.0,
    "exploration_steps": 20_000,
    "final_exploration": 0.02,
    "relabeler.arrivals": 1.0,
    "relabeler.dwelling": 1.0,
    "replay_ratio": 32.0,
    "discount": 0.99,
    "temperature": 0.001,
    "steps": 96_000,
}
# One task serves a batch, since the skills' targets depend on none.
SKILL_DEFAULTS: Settings = {
    "encoder": "skills",
    "head": "skills",
    "batch_tasks": 1,
    "batch_steps": 256,
    "replay_ratio": 2.0,
    "relabeler.arrivals": 2.0,
    "relabeler.terminations": 6.0,
    "relabeler.dwelling": 1.0,
    "relabeler.balance": 0.5,
    "learner.longest": 300,
    "learning_rate": 3e-3,
    "gap": 0.8,
    "action_temperature": 0.02,
    "exploration_steps": 100_000,
    "steps": 12_000_000,
    "eval_every": 2_400_000,
}
# The user's tasks in a world that declares nothing about its observations.
UNKNOWN_WORLD = {
    "preset": ("default",),
    "view": ("unknown",),
    "sampler": ("given",),
    "has_given_parts": FALSE,
}
SHORT_REACH_TASKS = {
    "view": ("torus",),
    "preset": ("default",),
    "relabel": ("counterfactual",),
    "sampler": ("chains",),
    "avoid": (0,),
    "length": tuple(range(1, 16)),
}
# Sampled tasks in a deterministic JAX world with small steps, where millions of steps are cheap.
CONTINUOUS_SIMULATION = {
    "preset": ("general",),
    "has_small_steps": TRUE,
    "is_stochastic": FALSE,
    "is_compiled": TRUE,
}
MANY_LETTERS = CONTINUOUS_SIMULATION | {"has_many_channels": TRUE, "has_given_parts": FALSE}
GPU = {"device": ("gpu",)}
MODEL_FREE_ENCODERS = ("rgcn", "symmetric", "named")
NORMALIZING_HEADS = ("normalized", "actor-critic")
NON_TORUS_VIEWS = ("channels", "unknown")

# Defaults, in order of increasing priority. A sweep applies them to its fixed settings, so it does
# not vary them.
DEFAULT_RULES = [
    # The lookahead head is slowed by memory, so many small updates beat fewer large ones. What is
    # hardest for it is the order of several open goals, so more tasks have those.
    Rule(
        {"preset": ("general",), "view": ("torus",), "encoder": ("symmetric",)},
        {
            "encoder.rounds": 2,
            "tasks.grouped": 0.9,
            "batch_tasks": 4,
            "batch_steps": 32,
            "replay_ratio": 16.0,
            "gap": 0.8,
        },
    ),
    # At `learning_rate` 8e-3, the RGCN's Q-values collapse to 0 before it separates the letters.
    Rule(
        {"preset": ("general",), "encoder": ("rgcn",)},
        {"learning_rate": 4e-3, "target_rate": 0.3, "steps": 150_000},
    ),
    # Replaying episodes under their own tasks, or under one hindsight task each, needs many more
    # real steps than counterfactual replay does, and bears far less reuse.
    Rule(
        {"relabel": EPISODE_RELABELERS},
        {
            "batch_tasks": 30,
            "batch_steps": 8,
            "replay_ratio": 2.0,
            "learning_rate": 2e-3,
            "target_rate": 0.6,
            "exploration_steps": 1_000_000,
            "final_exploration": 0.05,
            "steps": 2_000_000,
            "eval_every": 96_000,
        },
    ),
    # The concatenating head is slow to learn to ignore later stages, and a reach task does not
    # need the loud start that a reach-avoid task does.
    Rule(
        {"relabel": EPISODE_RELABELERS, "head": ("concat",), "sampler": ("chains",), "avoid": (0,)},
        {
            "rgcn_start": "quiet",
            "batch_tasks": 40,
            "batch_steps": 6,
            "learning_rate": 1e-3,
            "target_rate": 0.2,
        },
    ),
    Rule({"view": ("torus",), "maps": ("random",)}, {"learner.revisit": 0.0}),  # no start repeats
    Rule({"view": ("torus",), "preset": ("default",)}, {"focus": 50.0}),
    Rule({"view": ("torus",), "preset": ("paper",)}, {"horizon": 20}),
    # Short reach tasks learn sooner with smaller batches. With those, 20 stages with hazards do not
    # learn at all, and a sweep may add hazards to any length.
    Rule(SHORT_REACH_TASKS, {"batch_tasks": 8, "replay_ratio": 14.0, "target_rate": 0.6}),
    # On a GPU a small batch takes as long as a large one, so fewer and larger ones finish sooner.
    # 256 parallel episodes must be short, or the data would lag far behind the policy.
    Rule(
        GPU | SHORT_REACH_TASKS | {"encoder": ("rgcn",)},
        {"envs": 256, "batch_tasks": 32, "replay_ratio": 42.0},
    ),
    Rule(GPU | {"view": ("torus",), "preset": ("paper",)}, {"envs": 256}),
    # A large task is slow to encode, and its episodes are long enough that a cycle is likely.
    Rule(
        {
            "view": ("torus",),
            "preset": ("default",),
            "relabel": ("counterfactual",),
            "has_large_task": TRUE,
        },
        {
            "envs": 16,
            "batch_tasks": 2,
            "batch_steps": 128,
            "target_rate": 1.0,
            "gap": 0.8,
            "patience": 2,
            "exploration_steps": 30_000,
            "steps": 96_000,
            "eval_episodes": 128,
        },
    ),
    Rule({"view": NON_TORUS_VIEWS, "encoder": MODEL_FREE_ENCODERS}, {"length": 3, "envs": 16}),
    # Away from LetterWorld paths are longer and each symbol is learned apart. That takes a wider
    # gap between the actions, and more tasks in a batch.
    Rule(
        {"preset": ("general",), "view": NON_TORUS_VIEWS},
        {
            "task_states": 16,
            "encoder": "named",
            "batch_tasks": 24,
            "batch_steps": 16,
            "learning_rate": 3e-3,
            "target_rate": 0.5,
            "temperature": 0.005,
            "gap": 0.8,
            "final_exploration": 0.4,
            "steps": 200_000,
        },
    ),
    Rule(
        {"preset": ("general",), "view": NON_TORUS_VIEWS, "has_large_observation": TRUE},
        {"steps": 128_000},
    ),
    Rule(
        {"view": NON_TORUS_VIEWS, "sampler": ("given",), "relabel": ("counterfactual",)},
        {"batch_tasks": 4, "batch_steps": 128},
    ),
    Rule(
        {
            "view": NON_TORUS_VIEWS,
            "is_stochastic": TRUE,
            "has_box_actions": FALSE,
            "relabel": ("counterfactual",),
            "encoder": MODEL_FREE_ENCODERS,
        },
        STOCHASTIC_VALUE_DEFAULTS,
    ),
    Rule({"has_small_steps": TRUE}, CONTINUOUS_DEFAULTS),
    Rule({"preset": ("general",), "has_small_steps": TRUE}, CONTINUOUS_MULTITASK_DEFAULTS),
    Rule(
        {"preset": ("general",), "has_small_steps": TRUE, "is_stochastic": FALSE},
        DETERMINISTIC_CONTINUOUS_DEFAULTS,
    ),
    Rule(CONTINUOUS_SIMULATION, {"learning_rate": 5e-3, "learner.longest": 150}),
    # With no momentum, the next label follows from the observation and the action, so a head can
    # learn it. The hard cases are then the paths around hazards, so more tasks have one.
    Rule(
        CONTINUOUS_SIMULATION | {"has_box_actions": FALSE, "has_factored_actions": FALSE},
        {
            "head": "outcome",
            "head.caution": 0.5,
            "tasks.grouped": 0.4,
            "tasks.hazardous": 0.9,
            "tasks.forgiving": 0.5,
            "tasks.rewired": 0.1,
            "relabeler.arrivals": 1.0,
            "hold": 2,
            "discount": 0.95,
            "exploration_steps": 300_000,
            "steps": 2_000_000,
            "eval_every": 400_000,
        },
    ),
    # A box of actions usually sets forces, and momentum takes more steps to learn.
    Rule(
        CONTINUOUS_SIMULATION | {"has_box_actions": TRUE},
        {
            "head.worst": 6.0,
            "head.caution": 0.6,
            "action_temperature": 0.1,
            "exploration_steps": 500_000,
            "steps": 4_800_000,
            "eval_every": 960_000,
        },
    ),
    # Each dimension of a factored action is sampled separately, so their errors add up.
    Rule(CONTINUOUS_SIMULATION | {"has_factored_actions": TRUE}, {"action_temperature": 0.03}),
    # Where the robot is half as fast, a decision takes twice the steps.
    Rule(
        {"has_box_actions": TRUE, "has_long_visits": TRUE, "has_flips": FALSE},
        {
            "hold": 8,
            "discount": 0.985,
            "replay_ratio": 3.0,
            "learner.longest": 300,
            "exploration_steps": 600_000,
        },
    ),
    Rule(
        MANY_LETTERS,
        {
            "encoder": "symmetric",
            "encoder.rounds": 2,
            "exploration_steps": 200_000,
            "steps": 1_600_000,
            "eval_every": 320_000,
        },
    ),
    # Goals over several propositions are too many and too rare to learn one by one.
    Rule(
        {
            "has_box_actions": TRUE,
            "has_flips": TRUE,
            "has_given_parts": FALSE,
            "sampler": ("broad", "chains", "given"),
        },
        {"learner": "skills"},
    ),
    # Most sampled tasks are then impossible, and an early choice can decide a late stage.
    Rule(
        {
            "has_one_way_labels": TRUE,
            "has_small_steps": FALSE,
            "sampler": ("broad",),
            "has_given_parts": FALSE,
        },
        {
            "head": "landmark",
            "encoder.rounds": 1,
            "encoder.width": 32,
            "focus": 10.0,
            "target_rate": 1.0,
            "head.scale": "pessimistic",
            "relabeler.feasible": 0.9,
            "relabeler.balance": 1.0,
            "exploration_steps": 20_000,
            "steps": 128_000,
        },
    ),
    Rule(GPU | CONTINUOUS_SIMULATION | {"has_box_actions": TRUE}, {"envs": 256}),
    Rule({"learner": ("skills",)}, SKILL_DEFAULTS),
    # A call to the host costs as much as many steps there, so more episodes share each.
    Rule({"is_compiled": FALSE}, {"envs": 48, "eval_episodes": 48}),
    Rule(
        {"is_compiled": FALSE, "has_box_actions": TRUE},
        {"envs": 16, "steps": 256_000, "eval_every": 64_000, "exploration_steps": 150_000},
    ),
    Rule(UNKNOWN_WORLD | {"has_box_actions": TRUE}, {"learner": "actor-critic"}),
    Rule({"head": ("actor-critic",)}, {"learner": "actor-critic"}),
    Rule(
        UNKNOWN_WORLD | {"learner": ("soft-dqn",), "has_box_actions": FALSE}, {"head": "normalized"}
    ),
    Rule(
        {
            "preset": ("default", "general"),
            "view": ("unknown",),
            "has_image": TRUE,
            "has_given_parts": FALSE,
        },
        {"head": "normalized"},
    ),
    Rule({"head": ("normalized",)}, NORMALIZED_DEFAULTS),
    # Compiled steps are cheap, so exploration lasts longer.
    Rule(
        {"head": ("normalized",), "is_compiled": TRUE},
        {"exploration_steps": 100_000, "final_exploration": 0.3, "steps": 256_000},
    ),
    Rule(
        {"head": ("normalized",), "is_stochastic": TRUE},
        {**STOCHASTIC_VALUE_DEFAULTS, "learner.myopia": 20.0},
    ),
    Rule({"learner": ("actor-critic",)}, ACTOR_CRITIC_DEFAULTS),
    Rule(
        {"head": NORMALIZING_HEADS, "has_image": TRUE},
        {"batch_steps": 32, "replay_ratio": 8.0, "buffer_size": 160_000},
    ),
    Rule(
        {"head": NORMALIZING_HEADS, "sampler": ("chains", "broad", "conjunctions")},
        {"batch_tasks": 16, "batch_steps": 16},
    ),
]

# Settings that the parts need in order to fit, or the values to be unbiased, even in a sweep.
CONSTRAINT_RULES = [
    Rule({"encoder": ("symmetric",), "view": NON_TORUS_VIEWS}, {"head": "grounded", "channels": 8}),
    Rule(MANY_LETTERS, {"head": "attention"}),
    Rule({"encoder": ("named",)}, {"channels": 8}),
    Rule(
        {"encoder": ("named",), "head": ("painted", "lookahead", "planner")}, {"head": "grounded"}
    ),
    Rule(
        {"encoder": ("rgcn",), "head": ("lookahead", "grounded", "landmark", "outcome", "planner")},
        {"head": "painted", "channels": 8},
    ),
    Rule({"learner": ("actor-critic",)}, {"head": "actor-critic", "patience": 0}),
    Rule({"learner": ("soft-dqn",), "head": ("actor-critic",)}, {"head": "normalized"}),
    Rule({"sampler": ("conjunctions",)}, {"combiner": "pooling"}),
    Rule({"head": ("lookahead",)}, {"combiner.word_length": 4}),
    Rule({"view": ("torus", "channels")}, {"head.declared": True}),
    Rule(
        {
            "has_image": TRUE,
            "view": ("unknown",),
            "history": (1,),
            "relabel": ("counterfactual", "none"),
        },
        {"learner.segment_length": 16},
    ),
    Rule(
        {"is_stochastic": TRUE},
        {"focus": 1.0, "relabeler.arrivals": 1.0, "relabeler.terminations": 1.0},
    ),
]
