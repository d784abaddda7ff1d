"""Reward machines in the text form of github.com/RodrigoToroIcarte/reward_machines."""

import functools
import re
from typing import Any

import numpy as np

from dfarl.automata.algebra import build_canonical_dfa
from dfarl.automata.alphabet import Alphabet
from dfarl.automata.dfa import DFA
from dfarl.automata.formulas.guards import read_guard
from dfarl.errors import DfarlError, prefix_errors

ACCEPTED, REJECTED = "won", "lost"
_EDGE = re.compile(
    r"""\(\s*(\d+)\s*,\s*(\d+)\s*,\s*(['"])(.*?)\3\s*,\s*(\w+)\s*\((.*)\)\s*,?\s*\)\s*,?"""
)
_REWARD_RULE = "a task pays once, on a transition into a terminal state"


def from_reward_machine(text: str, alphabet: Alphabet) -> DFA:
    """The first matching guard applies. No match, or a terminal state without reward, rejects."""
    lines = [(n, line.partition("#")[0].strip()) for n, line in enumerate(text.split("\n"), 1)]
    (_, start), (number, listed), *rest = [line for line in lines if line[1]]
    if not re.fullmatch(r"\[[\d\s,]*\]", listed):
        raise DfarlError(f"line {number}: expected the terminal states, as in [2, 3]")
    terminal = set(map(int, re.findall(r"\d+", listed)))
    guard = functools.cache(lambda text: alphabet.mask(read_guard(text, alphabet)[0]))

    rows: dict[object, np.ndarray] = {}
    payments = set()
    for number, line in rest:
        with prefix_errors(f"line {number}"):
            source, target, label, reward = _parse_edge(line)
            if source in terminal:
                continue  # the episode is over by then
            if reward < 0 or (reward and target not in terminal):
                raise DfarlError(f"this transition pays {reward:g}, but {_REWARD_RULE}")
            payments |= {reward} - {0}
            if len(payments) > 1:
                raise DfarlError(f"the rewards {sorted(payments)} differ, but a task has one")
            row = rows.setdefault(source, np.full(len(alphabet.symbols), None))
            ending = ACCEPTED if reward else REJECTED
            row[guard(label) & np.equal(row, None)] = ending if target in terminal else target  # type: ignore[call-overload]
    if not payments:
        raise DfarlError(f"no transition has a reward, but {_REWARD_RULE}")

    def successors(state: Any) -> list[Any]:
        row = rows.get(state, [ACCEPTED if state == ACCEPTED else REJECTED] * len(alphabet.symbols))
        return [REJECTED if target is None else target for target in row]

    return build_canonical_dfa(int(start), successors, lambda state: state == ACCEPTED)


def _parse_edge(line: str) -> tuple[int, int, str, float]:
    if not (edge := _EDGE.fullmatch(line)):
        raise DfarlError(f"expected (from,to,'guard',ConstantRewardFunction(0)), not {line[:60]}")
    if edge[5] != "ConstantRewardFunction":
        raise DfarlError(f"{edge[5][:40]} is not a constant reward, but {_REWARD_RULE}")
    if not re.fullmatch(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", edge[6]):
        raise DfarlError(f"the reward must be a number, not {edge[6][:40]}")
    return int(edge[1]), int(edge[2]), edge[4], float(edge[6])
