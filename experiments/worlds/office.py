"""An office of twelve rooms, after the OfficeWorld of the reward-machine papers."""

import jax
import jax.numpy as jnp
import numpy as np

# Cells lie at even rows and columns, and `#` between two of them is a wall.
PLAN = """
. . .#. . .#. . .#. . .
     #     #     #
. b . . n . . n . . c .
     #     #     #
. . .#f . .#. . .#. . .
## ##### ##### ##### ##
. . .#. . .#. . .#. . .
     #     #     #
. n .#. o .#. m .#. n .
     #     #     #
. . .#. . .#. . .#. . .
## ################# ##
. . .#. . .#. . f#. . .
     #     #     #
. a @ . n . . n . . d .
     #     #     #
. . .#. . .#. . .#. . .
"""
NAMES = dict(a="a", b="b", c="c", d="d", f="coffee", m="mail", o="office", n="plant")
MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])


class Office:
    """The agent sees only which of the 9 x 12 cells it is in, and always starts at `@`."""

    alphabet, num_actions, horizon = tuple(NAMES.values()), 4, 100
    action_names = ("up", "down", "left", "right")

    def __init__(self):
        plan = np.array([list(row.ljust(23)) for row in PLAN.strip("\n").split("\n")])
        cells, walls = plan[::2, ::2].ravel(), np.pad(plan == "#", 1, constant_values=True)
        places = np.argwhere(np.ones((9, 12)))[:, None]
        blocked = walls[*(2 * places + MOVES + 1).T].T
        self.start = list(cells).index("@")
        self.leads = jnp.asarray((places + MOVES * ~blocked[..., None]) @ [12, 1], jnp.int32)
        self.labels = jnp.array([[*NAMES, cell].index(cell) for cell in cells], jnp.int32)

    def reset(self, key):
        return jnp.int32(self.start)

    def step(self, key, cell, action):
        return self.leads[cell, action], jnp.bool_(False)

    def observe(self, cell):
        return jax.nn.one_hot(cell, len(self.labels))

    def label(self, cell):
        return self.labels[cell]

    def optimum(self, cell, dfa, horizon):
        """Optional: lets `eval` and `solve` show the shortest path's length beside the policy's."""
        table, never = jnp.asarray(dfa.table), 2**30

        def sweep(carry):
            steps, count, _ = carry
            after = steps[table[:, self.labels[self.leads]], self.leads]
            nearer = jnp.minimum(steps, 1 + after.min(-1))
            return nearer, count + 1, (nearer < steps).any()

        goals = jnp.where(dfa.accepting, 0, never)[:, None].repeat(len(self.labels), 1)
        found = jax.lax.while_loop(lambda c: c[2] & (c[1] < horizon), sweep, (goals, 0, True))
        steps = found[0][dfa.state, cell]
        return steps < never, steps
