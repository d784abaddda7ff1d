"""The identity of a user's world: a digest of all that determines its behaviour."""

import functools
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dfarl.trees import to_host
from dfarl.worlds.actions import get_action_space
from dfarl.worlds.checks import check_user_world
from dfarl.worlds.code_digest import hash_bytes
from dfarl.worlds.identity import record_behaviour
from dfarl.worlds.protocol import SupportsDigest, World

BEHAVIOUR = "behaviour"


def describe_behaviour(world: World) -> dict[str, str]:
    """Return the digest, under a key that names the software on which it depends.

    Two digests can be compared only if their keys are equal.
    """
    if isinstance(world, SupportsDigest):
        software, digest = world.digest_behaviour()
    else:
        software, digest = f"jax {jax.__version__}", _digest_program(world)
    record_behaviour(world, digest)
    versions = sys.version_info[:2], software, jax.config.jax_enable_x64, _digest_own_worlds()
    return {f"{BEHAVIOUR} {hash_bytes(repr(versions).encode())[:8]}": digest}


def _digest_program(world: World) -> str:
    """Hash the traced methods, which hold every constant that they use, wherever it came from."""
    check_user_world(world)
    actions = get_action_space(world)

    def run_methods(key: jax.Array, state: Any, choice: jax.Array) -> Any:
        stepped = world.step(key, state, actions.decode(choice))
        return world.reset(key), stepped, world.observe(state), world.label(state)

    key = jax.eval_shape(jax.random.key, 0)
    state = jax.eval_shape(lambda key: world.reset(key), key)
    with jax.default_matmul_precision("highest"):
        traced = jax.jit(run_methods).trace(key, state, np.zeros(actions.shape[:-1], np.int32))
        text = traced.lower(lowering_platforms=("cpu",)).as_text()
    constants = [leaf.tobytes() for leaf in to_host(list(traced.jaxpr.consts))]
    return hash_bytes(b"".join([text.encode(), *constants]))


@functools.cache
def _digest_own_worlds() -> str:
    """A user's world may build on dfarl's, whose programs change from release to release."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hash_bytes(b"".join(path.read_bytes() for path in sources))
