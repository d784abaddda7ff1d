"""Checks on the names that a file gives its states."""

from collections.abc import Iterable

from dfarl.errors import DfarlError


def reject_similar_names(names: Iterable[str]) -> None:
    """A mistyped target would otherwise become a dead state of its own."""
    seen: dict[str, str] = {}
    for name in names:
        other = seen.setdefault("".join(name.split()).casefold(), name)
        if other != name:
            raise DfarlError(
                f"the states {other!r} and {name!r} differ only in case or spacing; spell one "
                "state one way, or rename one if they are two"
            )
