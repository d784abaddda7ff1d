"""Reinforcement learning in JAX on tasks given as deterministic finite automata."""

# Each name loads on first use, so `dfarl --help` does not import JAX.
__lazy_modules__ = [
    "dfarl",
    "dfarl.automata.alphabet",
    "dfarl.automata.conjunction",
    "dfarl.automata.dfa",
    "dfarl.automata.load",
    "dfarl.errors",
    "dfarl.evaluation.evaluate",
    "dfarl.evaluation.solve",
    "dfarl.policies.episodes",
    "dfarl.learning.exploration",
    "dfarl.policies.inverse",
    "dfarl.automata.forever",
    "dfarl.policies.state",
    "dfarl.policies.rollout",
    "dfarl.policies.policy",
    "dfarl.learning.relabeling",
    "dfarl.learning.skills",
    "dfarl.learning.actor_critic",
    "dfarl.learning.off_policy",
    "dfarl.learning.soft_dqn",
    "dfarl.config.public",
    "dfarl.storage.run_directory",
    "dfarl.storage.policies",
    "dfarl.tasks.broad",
    "dfarl.tasks.chains",
    "dfarl.tasks.conjunctions",
    "dfarl.tasks.given",
    "dfarl.training.loop",
    "dfarl.training.sweeps",
    "dfarl.worlds.checks",
    "dfarl.worlds.flatworld",
    "dfarl.worlds.grid",
    "dfarl.worlds.gymnax",
    "dfarl.worlds.optimum",
    "dfarl.worlds.protocol",
    "dfarl.worlds.zone_env",
    "dfarl.worlds.zones",
    "dfarl.worlds.point_zones",
    "dfarl.worlds.warehouse",
    "dfarl.worlds.spheres",
    "dfarl.worlds.conveyor",
]

from dfarl import automata, learning, networks
from dfarl.automata.alphabet import Alphabet
from dfarl.automata.conjunction import Conjunction
from dfarl.automata.dfa import DFA
from dfarl.automata.forever import count_laps
from dfarl.automata.load import as_dfa, as_forever, as_task
from dfarl.config.public import Config, preset
from dfarl.errors import DfarlError, DfarlWarning
from dfarl.evaluation.evaluate import evaluate
from dfarl.evaluation.solve import solve
from dfarl.learning.actor_critic import ActorCritic
from dfarl.learning.exploration import Explorer
from dfarl.learning.off_policy import Hyper
from dfarl.learning.relabeling import Counterfactual, Hindsight, Inverse, NoRelabeling
from dfarl.learning.skills import SkillLearner
from dfarl.learning.soft_dqn import SoftDQN
from dfarl.policies.episodes import Episode, replay_actions
from dfarl.policies.inverse import log_likelihood
from dfarl.policies.policy import Policy
from dfarl.policies.rollout import play, play_forever
from dfarl.policies.state import PolicyState
from dfarl.storage.policies import load_policy, save_policy
from dfarl.storage.run_directory import load_run
from dfarl.tasks.broad import BroadTasks
from dfarl.tasks.chains import ReachAvoid
from dfarl.tasks.conjunctions import ConjunctionTasks
from dfarl.tasks.given import GivenTasks
from dfarl.training.loop import train
from dfarl.training.sweeps import sweep
from dfarl.worlds.checks import check_world
from dfarl.worlds.conveyor import Conveyor
from dfarl.worlds.flatworld import FlatWorld
from dfarl.worlds.grid import GridWorld, read_map
from dfarl.worlds.gymnax import GymnaxWorld
from dfarl.worlds.optimum import optimal_steps
from dfarl.worlds.point_zones import PointZones
from dfarl.worlds.protocol import World, symbol_of
from dfarl.worlds.spheres import Spheres
from dfarl.worlds.warehouse import Warehouse
from dfarl.worlds.zone_env import ZoneEnv, ZoneEnvNM
from dfarl.worlds.zones import ZonesWorld

__all__ = [
    "DFA",
    "ActorCritic",
    "Alphabet",
    "BroadTasks",
    "Config",
    "Conjunction",
    "ConjunctionTasks",
    "Conveyor",
    "Counterfactual",
    "DfarlError",
    "DfarlWarning",
    "Episode",
    "Explorer",
    "FlatWorld",
    "GivenTasks",
    "GridWorld",
    "GymnaxWorld",
    "Hindsight",
    "Hyper",
    "Inverse",
    "NoRelabeling",
    "PointZones",
    "Policy",
    "PolicyState",
    "ReachAvoid",
    "SkillLearner",
    "SoftDQN",
    "Spheres",
    "Warehouse",
    "World",
    "ZoneEnv",
    "ZoneEnvNM",
    "ZonesWorld",
    "as_dfa",
    "as_forever",
    "as_task",
    "automata",
    "check_world",
    "count_laps",
    "evaluate",
    "learning",
    "load_policy",
    "load_run",
    "log_likelihood",
    "networks",
    "optimal_steps",
    "play",
    "play_forever",
    "preset",
    "read_map",
    "replay_actions",
    "save_policy",
    "solve",
    "sweep",
    "symbol_of",
    "train",
]
