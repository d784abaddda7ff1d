"""Problems that the user can fix, and checks that raise them."""

import contextlib
import math
import numbers
import warnings
from collections.abc import Collection, Iterator


class DfarlError(ValueError):
    """Bad input, or a run that cannot go on. The message names the cause."""


class StateLimitError(DfarlError):
    """An automaton has more states than a limit allows."""

    def __init__(self, limit: int, subject: str = "the automaton grows") -> None:
        super().__init__(f"{subject} past the limit of {limit:,} states")


class DfarlWarning(UserWarning):
    """Input that has a meaning, though perhaps not the one intended."""


def emit_warning(message: str) -> None:
    warnings.warn(message, DfarlWarning, stacklevel=2)


@contextlib.contextmanager
def prefix_errors(where: object) -> Iterator[None]:
    """Put `where` in front of the message of any `DfarlError` raised inside."""
    try:
        yield
    except DfarlError as error:
        error.args = (f"{where}: {error}",)
        raise


def require_integer(name: str, value: object, low: int, high: int) -> None:
    """Refuse a `value` that is not a whole number from `low` to `high`."""
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not (whole and low <= value <= high):  # type: ignore[operator]
        raise DfarlError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}")


def require_number(name: str, value: object, high: float = math.inf, *, zero: bool = False) -> None:
    """Refuse a `value` that is not a positive float32 of at most `high`, or zero if allowed."""
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (real and (0 < value <= min(high, 3e38) or (zero and value == 0))):  # type: ignore[operator]
        bounds = ("at least 0" if zero else "above 0") + f" and at most {high:g}" * (high < 3e38)
        raise DfarlError(f"{name} must be a number {bounds}, not {value!r}")


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in tuple(choices):
        raise DfarlError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")
