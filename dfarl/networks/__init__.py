"""Networks: task encoders, which take any leading batch axes or none, and Q heads."""

from dfarl.networks.actor_critic import ActorCriticHead
from dfarl.networks.attention import AttentionHead
from dfarl.networks.combiners import PoolingCombiner
from dfarl.networks.graph import to_graph
from dfarl.networks.grounded import GroundedHead
from dfarl.networks.heads import CNN, ConcatHead, PaintedHead
from dfarl.networks.landmarks import LandmarkHead
from dfarl.networks.lookahead import LookaheadHead
from dfarl.networks.named import NamedEncoder
from dfarl.networks.normalized import NormalizedHead
from dfarl.networks.outcomes import OutcomeHead
from dfarl.networks.planning_head import PlanningHead, TableEncoder
from dfarl.networks.protocol import Combiner, Embedding, Encoder, Head, Planner, TwoPhaseEncoder
from dfarl.networks.rgcn import RGCN
from dfarl.networks.scales import ValueScale
from dfarl.networks.skill_planning import SkillPlanner
from dfarl.networks.skills import SkillHead
from dfarl.networks.symmetric import SymmetricEncoder

__all__ = [
    "CNN",
    "RGCN",
    "ActorCriticHead",
    "AttentionHead",
    "Combiner",
    "ConcatHead",
    "Embedding",
    "Encoder",
    "GroundedHead",
    "Head",
    "LandmarkHead",
    "LookaheadHead",
    "NamedEncoder",
    "NormalizedHead",
    "OutcomeHead",
    "PaintedHead",
    "Planner",
    "PlanningHead",
    "PoolingCombiner",
    "SkillHead",
    "SkillPlanner",
    "SymmetricEncoder",
    "TableEncoder",
    "TwoPhaseEncoder",
    "ValueScale",
    "to_graph",
]
