"""The properties of labels that are measured on random walks, and the parts that they select."""

import numpy as np
import pytest

import dfarl
from dfarl.worlds.measurements import find_letter_layout
from experiments.worlds import flattened


def sample_features(letter_count=4):
    """Return two unrelated features, then each letter's offset, then each letter's distance."""
    random = np.random.default_rng(0)
    offsets = random.uniform(-1, 1, (20_000, letter_count))
    is_near = np.abs(offsets) < 0.05
    symbols = np.column_stack([is_near, np.ones(len(offsets))]).argmax(1)
    return np.hstack([random.normal(size=(len(offsets), 2)), offsets, np.abs(offsets)]), symbols


def test_each_letter_is_given_the_features_that_show_it():
    features, symbols = sample_features()
    assert find_letter_layout(features, symbols, 4) == ((2, 6), (3, 7), (4, 8), (5, 9))


def test_no_layout_is_found_unless_the_letters_are_shown_alike():
    features, symbols = sample_features()
    assert find_letter_layout(features[:, :-1], symbols, 4) is None
    assert find_letter_layout(features[:, [0, 1, 6, 3, 4, 5, 2, 7, 8, 9]], symbols, 4) is None
    assert find_letter_layout(features, np.roll(symbols, 1), 4) is None
    assert find_letter_layout(features[:200], symbols[:200], 4) is None


@pytest.mark.integration
@pytest.mark.parametrize(
    ("name", "head", "hold"),
    [
        ("warehouse", "skills", 4),
        ("point-zones", "grounded", 8),
        ("spheres", "attention", 4),
        ("conveyor", "landmark", 1),
    ],
)
def test_a_flat_version_of_a_world_gets_the_same_settings(name, head, hold):
    make_world = getattr(flattened, f"make_{name.replace('-', '_')}")
    shipped, flat = (dfarl.preset("general", world=world) for world in (name, make_world))
    assert (flat.head, flat.hold) == (head, hold)
    differing = {key for key, value in shipped.options.items() if flat.options[key] != value}
    assert differing <= {"world.kind", "head.declared", "head.layout"}
