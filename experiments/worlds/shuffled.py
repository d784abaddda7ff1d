"""LetterWorld as its peers see it: nothing says which channel shows which letter."""

import numpy as np

import dfarl


class Shuffled(dfarl.GridWorld):
    """A grid that overrides `observe` declares neither its channels nor that it is a torus."""

    def observe(self, state):
        view = super().observe(state)
        return view[..., np.random.default_rng(0).permutation(view.shape[-1])]
