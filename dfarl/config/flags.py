"""The parts of a run, and the short names of their options. Imports no JAX, for `--help`."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from dfarl.errors import DfarlError

PARTS = ("world", "tasks", "encoder", "combiner", "head", "relabeler", "learner", "run")

# A part's options are the arguments of what builds it, and their defaults stand there alone.
KINDS = {
    "world": {
        "grid": "dfarl.worlds.grid:GridWorld",
        "map": "dfarl.worlds.grid:make_map_world",
        "zones": "dfarl.worlds.zones:ZonesWorld",
        "flatworld": "dfarl.worlds.flatworld:FlatWorld",
        "zone-env": "dfarl.worlds.zone_env:ZoneEnv",
        "zone-env-nm": "dfarl.worlds.zone_env:ZoneEnvNM",
        "point-zones": "dfarl.worlds.point_zones:PointZones",
        "warehouse": "dfarl.worlds.warehouse:Warehouse",
        "spheres": "dfarl.worlds.spheres:Spheres",
        "conveyor": "dfarl.worlds.conveyor:Conveyor",
    },
    "tasks": {
        "chains": "dfarl.tasks.chains:ReachAvoid",
        "broad": "dfarl.tasks.broad:BroadTasks",
        "conjunctions": "dfarl.tasks.conjunctions:ConjunctionTasks",
        "given": "dfarl.tasks.given:GivenTasks",
    },
    "encoder": {
        "rgcn": "dfarl.networks.rgcn:RGCN",
        "symmetric": "dfarl.networks.symmetric:SymmetricEncoder",
        "named": "dfarl.networks.named:NamedEncoder",
        "table": "dfarl.networks.planning_head:TableEncoder",
        "skills": "dfarl.networks.skill_planning:SkillPlanner",
    },
    "combiner": {
        "none": "dfarl.networks.combiners:make_no_combiner",
        "pooling": "dfarl.networks.combiners:PoolingCombiner",
    },
    "head": {
        "painted": "dfarl.networks.heads:PaintedHead",
        "concat": "dfarl.networks.heads:ConcatHead",
        "lookahead": "dfarl.networks.lookahead:LookaheadHead",
        "grounded": "dfarl.networks.grounded:GroundedHead",
        "attention": "dfarl.networks.attention:AttentionHead",
        "landmark": "dfarl.networks.landmarks:LandmarkHead",
        "outcome": "dfarl.networks.outcomes:OutcomeHead",
        "planner": "dfarl.networks.planning_head:PlanningHead",
        "normalized": "dfarl.networks.normalized:NormalizedHead",
        "actor-critic": "dfarl.networks.actor_critic:ActorCriticHead",
        "skills": "dfarl.networks.skills:SkillHead",
    },
    "relabeler": {
        "none": "dfarl.learning.relabeling:NoRelabeling",
        "hindsight": "dfarl.learning.relabeling:Hindsight",
        "counterfactual": "dfarl.learning.relabeling:Counterfactual",
        "inverse": "dfarl.learning.relabeling:Inverse",
    },
    "learner": {
        "soft-dqn": "dfarl.learning.soft_dqn:SoftDQN",
        "actor-critic": "dfarl.learning.actor_critic:ActorCritic",
        "skills": "dfarl.learning.skills:SkillLearner",
    },
}
TRACED = (
    *("learning_rate", "discount", "temperature", "target_rate"),
    *("exploration_steps", "final_exploration", "gap", "action_temperature"),
)


class Flag(NamedTuple):
    """A short name for an option. `words` are its choices, each with the value that it means."""

    option: str
    meaning: str
    words: Mapping[str, Any] | None = None
    also: str | None = None  # a second option that it sets


def _make_kind_flag(part: str, meaning: str) -> Flag:
    return Flag(f"{part}.kind", meaning, {kind: kind for kind in KINDS[part]})


FLAGS = {
    "world": Flag(
        "world.kind",
        f"{', '.join(k for k in KINDS['world'] if k != 'map')}, FILE.py:NAME or MODULE:NAME",
    ),
    "map": Flag("world.lines", "a map file, as the world"),
    "horizon": Flag(
        "world.horizon", "steps before an episode is cut off (default: fits the tasks)"
    ),
    "size": Flag("world.size", "rows and columns of the grid"),
    "letters": Flag("world.letters", "letters on the grid"),
    "copies": Flag("world.copies", "cells that hold each letter"),
    "walls": Flag("world.walls", "the share of the grid's cells that are walls"),
    "slip": Flag("world.slip", "the chance that an action on the grid is replaced at random"),
    "sampler": _make_kind_flag("tasks", "the class of tasks"),
    "length": Flag("tasks.length", "goals to reach in order: N, or a range N-M"),
    "avoid": Flag("tasks.avoid", "hazards to avoid at each stage"),
    "task_states": Flag("tasks.num_states", "the most states in a broad task"),
    "tasks": Flag("tasks.dfas", "train on the tasks that this file lists"),
    "encoder": _make_kind_flag("encoder", "the task encoder"),
    "encoder_width": Flag("encoder.width", "numbers per node of the encoder"),
    "rgcn_start": Flag(
        "encoder.loud", "how strong the RGCN's first messages are", {"loud": True, "quiet": False}
    ),
    "combiner": _make_kind_flag("combiner", "how the conjuncts of a conjunction are joined"),
    "head": _make_kind_flag("head", "how task and observation meet"),
    "width": Flag("head.width", "units in each layer of the head"),
    "depth": Flag("head.depth", "layers of the head"),
    "channels": Flag(
        "head.channels", "outputs of the task-conditioned convolution", also="encoder.channels"
    ),
    "relabel": _make_kind_flag("relabeler", "the relabeler"),
    "relabel_share": Flag(
        "relabeler.share", "share of a batch from hindsight or inverse relabeling"
    ),
    "focus": Flag("relabeler.focus", "counterfactual preference for states that a step moves"),
    "learner": _make_kind_flag("learner", "the learning algorithm"),
    "maps": Flag(
        "learner.fixed_start",
        "a new start each episode, or one per seed",
        {"random": False, "fixed": True},
    ),
    "envs": Flag("learner.envs", "episodes played side by side"),
    "hold": Flag("learner.hold", "the most world steps for which an action is repeated"),
    "history": Flag("learner.history", "recent observations and actions that the policy sees"),
    "buffer_size": Flag("learner.buffer_size", "world steps in each replay buffer"),
    "batch_tasks": Flag("learner.batch_tasks", "tasks in a batch"),
    "batch_steps": Flag("learner.batch_steps", "transitions for each task in a batch"),
    "updates": Flag("learner.updates", "updates between moves of the target network"),
    "replay_ratio": Flag("learner.replay_ratio", "transitions replayed for each real step"),
    "learning_rate": Flag("learner.learning_rate", "Adam's learning rate"),
    "schedule": Flag(
        "learner.schedule",
        "whether that rate falls over the run",
        {"linear": "linear", "constant": "constant"},
    ),
    "discount": Flag("learner.discount", "discount of future reward, for each world step"),
    "temperature": Flag("learner.temperature", "of the soft maximum and the policy"),
    "action_temperature": Flag(
        "learner.action_temperature", "replaces it in the policy, if higher"
    ),
    "gap": Flag("learner.gap", "how much further a trailing action's target is lowered"),
    "target_rate": Flag("learner.target_rate", "how far the target network moves each time"),
    "exploration_steps": Flag("learner.exploration_steps", "steps over which exploration falls"),
    "final_exploration": Flag("learner.final_exploration", "share of random actions after that"),
    "patience": Flag(
        "learner.patience", "stalled decisions before the policy raises its temperature; 0: never"
    ),
    "steps": Flag("run.steps", "real world steps per seed"),
    "seed": Flag("run.seed", "the first seed"),
    "seeds": Flag("run.seeds", "how many seeds to train together"),
    "eval_every": Flag("run.eval_every", "steps between points of the learning curve"),
    "eval_episodes": Flag("run.eval_episodes", "episodes for each point"),
}
SHORT_NAMES = {flag.option: name for name, flag in FLAGS.items()}


def get_flag(name: str) -> Flag:
    """Return the flag of a short name, or one that stands for `PART.NAME`."""
    part, dot, option = name.partition(".")
    if name in FLAGS:
        return FLAGS[name]
    if dot and part in PARTS and option:
        return Flag(name, "")
    raise DfarlError(
        f"there is no setting {name!r}; the settings are {', '.join(FLAGS)}, and PART.NAME for a "
        f"part among {', '.join(PARTS)}"
    )


def format_option(option: str, value: Any) -> tuple[str, Any]:
    """An option and its value, as a user would type them."""
    name = SHORT_NAMES.get(option, option)
    words = (FLAGS[name].words if name in FLAGS else None) or {}
    value = next((word for word in words if words[word] == value), value)
    return name, "-".join(map(str, value)) if name == "length" and type(value) is tuple else value


class RawValue(str):
    """A value as it was typed, whose type depends on the option that it is for."""

    def parse_like(self, default: Any) -> Any:
        """The value, for an option with this default. Whole numbers may be written like 2e6."""
        text = self.strip()
        if isinstance(default, str):
            return text
        if text.lower() in ("true", "yes", "false", "no"):
            return text.lower() in ("true", "yes")
        if re.fullmatch(r"\d+-\d+", text):
            return tuple(map(int, text.split("-")))
        try:
            number = float(text)
        except ValueError:
            try:
                return json.loads(text)
            except ValueError:
                return text
        whole = number.is_integer() and not isinstance(default, float)
        return int(text) if whole and text.isdecimal() else int(number) if whole else number
