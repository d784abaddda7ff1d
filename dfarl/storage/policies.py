"""The policies stored in a directory: a run's, one saved from Python, or one that ships."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from dfarl.config import worlds
from dfarl.config.build import build_part, describe_policy_settings, get_policy_settings
from dfarl.config.flags import KINDS
from dfarl.config.parts import get_defaults, get_factory
from dfarl.config.schema import PartConfig, Parts, RunConfig, RunOptions, freeze_lists
from dfarl.errors import DfarlError, emit_warning, prefix_errors, require_integer
from dfarl.files import File, write_files
from dfarl.networks.protocol import Combiner, Encoder, Head
from dfarl.policies.parameters import init_params
from dfarl.policies.policy import Policy
from dfarl.storage import archive, checkpoints
from dfarl.storage.resuming import fill_missing_options
from dfarl.storage.run_directory import CONFIG, WEIGHTS, encode_config, load_run, read_config
from dfarl.trees import index_tree, wrap_keys_like
from dfarl.worlds.protocol import World, WorldState

PRETRAINED_DIRECTORY = Path(__file__).parent.parent / "pretrained"
DEFAULT_POLICY = "planner"
# The world settings and the evaluation tasks of the shipped policies that train on others.
_SHIPPED_DEFAULTS: dict[Path, tuple[dict[str, Any], PartConfig]] = {
    PRETRAINED_DIRECTORY / "planner": (
        {"size": 7, "letters": 12, "copies": 2, "walls": 0.0, "horizon": 20},
        PartConfig("broad", {"num_states": 26}),
    ),
    PRETRAINED_DIRECTORY / "model-free": (
        {"horizon": 20},
        PartConfig("broad", {"num_states": 34, "grouped": 0.9}),
    ),
}


class Member(NamedTuple):
    """One seed of one setting. `fixed_start_state` is its start in training, or None."""

    settings: dict[str, Any]
    policy: Policy
    fixed_start_state: WorldState | None
    diverged: bool


class StoredRun(NamedTuple):
    directory: Path
    config: RunConfig
    members: list[Member]


def resolve_run_directory(run: File | None, world: Any = None) -> Path:
    """`run` if it exists, else the shipped policy of that name, or with none of that world."""
    if run is None:
        name = DEFAULT_POLICY if world in (None, "grid") else world
        if name not in [path.name for path in PRETRAINED_DIRECTORY.iterdir()]:
            raise DfarlError(
                f"no policy ships for the world {world}; train one, and name its directory"
            )
        return PRETRAINED_DIRECTORY / str(name)
    ships = not Path(run).exists() and str(run) in [
        path.name for path in PRETRAINED_DIRECTORY.iterdir()
    ]
    return PRETRAINED_DIRECTORY / run if ships else Path(run)


def open_run(
    run: File | None,
    world: Any = None,
    encoder: Encoder | None = None,
    head: Head | None = None,
    combiner: Combiner | None = None,
) -> StoredRun:
    directory = resolve_run_directory(run, world)
    config = fill_missing_options(read_config(directory))
    with prefix_errors(directory):
        arrays, built = _read_weights(directory), worlds.build_world(config, world)
        parts = (
            built,
            _build_network("encoder", config.parts.encoder, built, encoder),
            _build_network("head", config.parts.head, built, head),
        )
        combiner = _build_network("combiner", config.parts.combiner, built, combiner)

    history = get_policy_settings(config, built)["history"]

    def example() -> dict[str, Any]:
        key = jax.random.key(0)
        home = built.reset(key) if config.options.get("learner.fixed_start") else None
        return {
            "params": init_params(key, *parts, history, combiner),
            "home": home,
            "diverged": np.False_,
        }

    shapes = jax.eval_shape(example)
    with prefix_errors(directory / WEIGHTS):
        weights = wrap_keys_like(archive.unflatten(arrays, shapes), shapes)
    world_settings, tasks = _SHIPPED_DEFAULTS.get(directory, ({}, config.parts.tasks))
    members = []
    for index, settings in enumerate(config.members[: len(weights["diverged"])]):
        own, fields = index_tree(weights, index), get_policy_settings(config, built, **settings)
        policy = Policy(
            own["params"], world=built, encoder=parts[1], head=parts[2], combiner=combiner, **fields
        )
        policy = policy.in_world(**world_settings)
        members.append(Member(settings, policy, own["home"], bool(own["diverged"])))
    _warn_if_unfinished(directory, config, len(members))
    config = dataclasses.replace(config, parts=dataclasses.replace(config.parts, tasks=tasks))
    return StoredRun(directory, config, members)


def _build_network(part: str, config: PartConfig, world: World, given: Any) -> Any:
    if given is None and config.kind == "custom":
        raise DfarlError(f"this policy has a {part} of your own; pass it to load_policy as {part}=")
    return given or build_part(part, config, world)


def _read_weights(directory: Path) -> archive.Arrays:
    if (directory / WEIGHTS).exists():
        return archive.read(directory / WEIGHTS)
    slices = {
        first: part for first, part in checkpoints.read_progress(directory).items() if part.step
    }
    if not slices:
        raise DfarlError("there are no trained weights yet; run the training command again")
    return checkpoints.merge_weights(slices)


def _warn_if_unfinished(directory: Path, config: RunConfig, members: int) -> None:
    steps = []
    with contextlib.suppress(DfarlError):  # the weights open whatever has become of the metrics
        steps = [row["step"] for row in load_run(directory).last_rows if not row.get("diverged")]
    if members < len(config.members) or min(steps, default=config.steps) < config.steps:
        emit_warning(
            f"{directory} is unfinished: {members} of {len(config.members)} members have weights, "
            f"after at least {min(steps, default=0):,} of {config.steps:,} steps"
        )


def get_member(stored: StoredRun, member: int) -> Member:
    require_integer("member", member, 0, len(stored.members) - 1)
    if stored.members[member].diverged:
        finite = [str(index) for index, other in enumerate(stored.members) if not other.diverged]
        advice = (
            f"choose member {' or '.join(finite[:3])}"
            if finite
            else "train with a lower learning_rate"
        )
        raise DfarlError(
            f"member {member} of {stored.directory} diverged, so it has no policy; {advice}"
        )
    return stored.members[member]


def load_policy(
    folder: File | None = None,
    member: int = 0,
    *,
    world: Any = None,
    encoder: Encoder | None = None,
    head: Head | None = None,
    combiner: Combiner | None = None,
) -> Policy:
    """A stored policy, or one that ships with dfarl.

    Args:
        folder: a run, a directory of `save_policy`, or a shipped policy's name. The default is the
            planner, or the policy that ships for `world`.
        member: counts the run's seeds from zero, in the order of `Config.members`.
        world: a world of your own, or its name, if dfarl asks for it.
        encoder: likewise, for a Flax module of your own.
        head: likewise.
        combiner: likewise.
    """
    return jax.device_put(
        get_member(open_run(folder, world, encoder, head, combiner), member).policy
    )


def save_policy(policy: Policy, folder: File) -> None:
    """Store a policy in a new directory, for `load_policy`, `dfarl eval` and `dfarl solve`."""
    folder, world = Path(folder), policy.training_world or policy.world
    if folder.is_file() or any(folder.glob("*")):
        raise DfarlError(f"{folder} already exists; save to a new directory")
    if np.ndim(policy.temperature):
        raise DfarlError("this is a batch of policies; save each to a directory of its own")
    name, _, held = worlds.resolve_source(world)
    parts = Parts(
        world=PartConfig(name, freeze_lists(held | {"horizon": policy.horizon})),
        tasks=PartConfig("none", {}),
        encoder=_describe_network("encoder", policy.encoder, world),
        combiner=_describe_network("combiner", policy.combiner, world),
        head=_describe_network("head", policy.head, world),
        relabeler=PartConfig("none", {}),
        learner=describe_policy_settings(policy),
        run=RunOptions(),
    )
    interface = worlds.describe_interface(world, name, given=True)
    config = RunConfig(parts, interface=interface, origin="saved")
    weights = {
        "params": index_tree(jax.device_get(policy.params), None),
        "diverged": np.zeros(1, bool),
    }
    write_files(
        {folder / WEIGHTS: archive.to_bytes(weights), folder / CONFIG: encode_config(config)}
    )
    worlds.register_world(config, world, is_object=True)


def _describe_network(part: str, module: Any, world: World) -> PartConfig:
    """Return the configuration that rebuilds `module`, or the kind "custom" if there is none."""
    if module is None:
        return PartConfig("none", {})
    for kind in (kind for kind in KINDS[part] if type(module) is get_factory(part, kind)):
        config = PartConfig(
            kind, {name: getattr(module, name) for name in get_defaults(part, kind)}
        )
        if build_part(part, config, world) == module:
            return config
    return PartConfig("custom", {})
