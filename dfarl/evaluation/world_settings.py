"""Applying a map file or changed settings to the world of a stored policy."""

from typing import Any

from dfarl.errors import DfarlError, prefix_errors
from dfarl.files import File, read_text
from dfarl.storage.policies import Member
from dfarl.trees import index_tree
from dfarl.worlds.protocol import SupportsStartCheck, World, WorldState
from dfarl.worlds.records import read_start


def read_map_start(world: World, path: File, settings: dict[str, Any]) -> tuple[World, WorldState]:
    """Return the variant of `world` that a map file describes, and its start."""
    lines = read_text(path).split("\n")
    with prefix_errors(path):
        variant, start = read_start(world, {"map": lines})
        require_settings_met(world, settings, variant, index_tree(start, None))
    return variant, start


def require_settings_met(
    world: World, settings: dict[str, Any], variant: World, starts: WorldState
) -> None:
    """Refuse the user's `settings` of `world` that the given `starts` would silently replace."""
    if settings and isinstance(world, SupportsStartCheck):
        for name in settings.keys() & world.find_unmet_settings(variant, starts):
            raise DfarlError(
                f"the map does not have {name} {settings[name]}; leave {name} out, since the map "
                "fixes it"
            )


def apply_world_settings(
    member: Member, settings: dict[str, Any], uses_fixed_start: bool
) -> Member:
    """Return `member` with `settings` changed. Its fixed start is valid only without a change."""
    policy = member.policy.in_world(**settings)
    changes = [
        k for k in settings if k != "horizon" and settings[k] != getattr(member.policy.world, k)
    ]
    if uses_fixed_start and member.fixed_start_state is not None and changes:
        raise DfarlError(
            f"this policy trained on one fixed map, whose {changes[0]} cannot change; to try it on "
            "others, use `dfarl eval --maps random`"
        )
    return member._replace(policy=policy)
