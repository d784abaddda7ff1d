"""Learning: collection, replay, relabeling and the learners, as pure functions."""

from dfarl.learning import replay
from dfarl.learning.losses import soft_maximum, soft_targets, td_loss
from dfarl.learning.off_policy import TrainState
from dfarl.learning.protocol import Learner
from dfarl.learning.relabeling import Relabeler
from dfarl.learning.replay import Batch, Replay
from dfarl.policies.episodes import succeeded, with_task
from dfarl.policies.inverse import satisfies
from dfarl.policies.parameters import init_params
from dfarl.tasks.sampling import draw_tasks

__all__ = [
    "Batch",
    "Learner",
    "Relabeler",
    "Replay",
    "TrainState",
    "draw_tasks",
    "init_params",
    "replay",
    "satisfies",
    "soft_maximum",
    "soft_targets",
    "succeeded",
    "td_loss",
    "with_task",
]
