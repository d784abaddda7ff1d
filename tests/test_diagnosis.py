"""Training names the label or the reward that it has not seen."""

import numpy as np
import pytest
from test_learning import Corridor

import dfarl
from dfarl.automata.load import read_task
from dfarl.training.diagnosis import Diagnosis, iterate_blocking_guards

ALPHABET = dfarl.Alphabet.of_sets(["key", "door", "lava"])


@pytest.mark.parametrize(
    ("formula", "seen", "expected"),
    [
        ("F (key & F door)", [".", "key"], {"door"}),
        ("F (key & F door)", [".", "key", "key+door"], set()),
        ("F (key & door)", [".", "key", "door"], {"key & door"}),
        ("!lava U key", [".", "key"], set()),
        ("F (key | door)", [".", "door"], set()),
    ],
)
def test_only_a_label_that_the_task_needs_is_named(formula, seen, expected):
    is_seen = np.isin(ALPHABET.names, seen)
    assert set(iterate_blocking_guards(read_task(formula, ALPHABET), is_seen, ALPHABET)) == expected


def test_a_lack_of_reward_is_named_once_updates_have_begun():
    diagnosis = Diagnosis(dfarl.ReachAvoid(), ALPHABET)

    def describe(rounds, reward_count):
        metrics = {"rounds": rounds, "reward_count": reward_count, "symbol_counts": np.ones(8)}
        return "".join(diagnosis.describe_problems(metrics))

    assert "no reward" in describe(1, 0) and not describe(0, 0) and not describe(1, 5)


def test_training_warns_once_of_a_label_that_never_holds(tmp_path):
    class Unlabelled(Corridor):
        alphabet = ("a", "b")

        def label(self, state):
            return 2 * super().label(state)

    small = {"encoder.rounds": 1, "width": 4, "eval_episodes": 4, "steps": 600, "eval_every": 300}
    config = dfarl.preset(world=Unlabelled(), tasks=["F (a & F b)"], **small)
    with pytest.warns(dfarl.DfarlWarning, match="no step on which `b` holds") as warnings:
        dfarl.train(config, tmp_path, progress=False)
    assert len(warnings) == 1
