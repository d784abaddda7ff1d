"""A JAX world that is seen only as pixels, with its goals in new cells each episode."""

import jax
import jax.numpy as jnp
import numpy as np

SIDE, CELL_PIXELS = 8, 8
MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)], np.int32)


class PixelRoom:
    """An 8x8 room as a 64x64 RGB image. The state is the cells of red, green and the blue agent."""

    alphabet, num_actions, horizon = ("red", "green"), len(MOVES), 60

    def reset(self, key):
        indices = jax.random.permutation(key, SIDE**2)[:3].astype(jnp.int32)
        return jnp.stack(jnp.divmod(indices, SIDE), -1)

    def step(self, key, cells, action):
        agent = jnp.clip(cells[2] + jnp.asarray(MOVES)[action], 0, SIDE - 1)
        return cells.at[2].set(agent), jnp.bool_(False)

    def observe(self, cells):
        pixel_cells = np.arange(SIDE * CELL_PIXELS)[:, None] // CELL_PIXELS
        in_row, in_column = pixel_cells == cells[:, 0], pixel_cells == cells[:, 1]
        return 255 * (in_row[:, None] & in_column).astype(jnp.uint8)

    def label(self, cells):
        return (cells == cells[2]).all(1).argmax()  # the agent's own row is the blank
