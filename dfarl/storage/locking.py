"""The lock that gives a run directory one writer."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from dfarl.errors import DfarlError

LOCK = ".lock"


@contextlib.contextmanager
def acquire_run_lock(directory: Path) -> Iterator[None]:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(directory / LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise DfarlError(
            f"another process is already training in {directory}. If none is, this filesystem has "
            f"no flock and a killed run left its lock behind: delete {directory / LOCK}"
        ) from None
    except NotImplementedError:
        raise DfarlError(
            f"{directory} is on a filesystem that has no flock; upgrade filelock"
        ) from None
    except OSError as error:
        raise DfarlError(f"cannot write {directory}: {error.strerror}") from None
    with lock:
        yield
