"""Slow, obvious versions of what dfarl computes, and strategies for their inputs."""

import collections

import numpy as np
from hypothesis import strategies as st

from dfarl import DFA

STEP = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}


@st.composite
def dfas(draw, letters=3, min_states=1, max_states=6):
    size = draw(st.integers(min_states, max_states))
    state = st.integers(0, size - 1)
    row = st.lists(state, min_size=letters + 1, max_size=letters + 1)
    table = draw(st.lists(row, min_size=size, max_size=size))
    accepting = draw(st.lists(st.booleans(), min_size=size, max_size=size))
    return DFA(np.array(table, np.int32), np.array(accepting), np.int32(draw(state)))


def random_dfa(rng, states, letters=12, stay=0.7):
    table = rng.integers(0, states, (states, letters + 1))
    table = np.where(rng.random(table.shape) < stay, np.arange(states)[:, None], table)
    return DFA(table.astype(np.int32), np.arange(states) == states - 1, np.int32(0))


def renumbered(dfa, new):
    old = np.argsort(new)
    return DFA(new[dfa.table[old]].astype(np.int32), dfa.accepting[old], np.int32(new[dfa.state]))


def accepts(dfa, word):
    table, state = np.asarray(dfa.table), int(dfa.state)
    for symbol in word:
        state = table[state, symbol]
    return bool(np.asarray(dfa.accepting)[state])


def search(start, successors):
    """Breadth-first distances from `start`."""
    found, queue = {start: 0}, collections.deque([start])
    while queue:
        node = queue.popleft()
        for other in successors(node):
            if other not in found:
                found[other] = found[node] + 1
                queue.append(other)
    return found


def distance(dfa, state):
    found = search(int(state), lambda q: dfa.table[q].tolist())
    return min((far for q, far in found.items() if dfa.accepting[q]), default=None)


def neighbours(cell, size):
    return [((cell[0] + down) % size, (cell[1] + right) % size) for down, right in STEP.values()]


def destinations(cells, cell):
    """Where each move leads on a torus whose walls are -1."""
    ends = [tuple((np.add(cell, move) % cells.shape).tolist()) for move in STEP.values()]
    return [tuple(cell) if cells[end] < 0 else end for end in ends]


def shortest_path(cells, position, dfa):
    def successors(node):
        return [(c, int(dfa.table[node[1], cells[c]])) for c in destinations(cells, node[0])]

    found = search((tuple(position), int(dfa.state)), successors)
    return min((far for (_, q), far in found.items() if dfa.accepting[q]), default=None)


def walk_record(record):
    """The names that hold after each step of a record on a map. Uses nothing of dfarl."""
    settings = dict(map(str.strip, line.split(":")) for line in record["map"] if ":" in line)
    rows = [line for line in record["map"] if ":" not in line]
    here = np.array(divmod("".join(rows).index("@"), len(rows[0])))
    for action in record["actions"]:
        there = here + STEP[action]
        wrapped = there % (len(rows), len(rows[0]))
        if rows[wrapped[0]][wrapped[1]] != "#" and (
            "wrap" not in settings or (there == wrapped).all()
        ):
            here = wrapped
        cell = rows[here[0]][here[1]]
        yield set(settings.get(cell, cell).split()) - {"@", "."}


def accepted_at(task, labels):
    """The step on which a JSON task first accepts, or None."""
    state = task["start"]
    for number, held in enumerate(labels, 1):
        row = task["transitions"].get(state, {})
        state = next((to for key, to in row.items() if set(key.split("+")) - {"."} == held), state)
        if state in task["accepting"]:
            return number
    return None


def replay_record(record):
    return accepted_at(record["task"], walk_record(record))


def spell(formula):
    """A formula that is a name, or a tuple of an operator and its operands."""
    if isinstance(formula, str):
        return formula
    operator, *parts = formula
    parts = [f"({spell(part)})" for part in parts]
    return operator + parts[0] if len(parts) == 1 else f" {operator} ".join(parts)
