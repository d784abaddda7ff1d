"""Turning Ctrl-C and SIGTERM into a request to save and stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


class Interrupted(KeyboardInterrupt):
    """Training stopped on a signal, after saving."""

    def __init__(self, number: int) -> None:
        super().__init__("stopped and saved; run the same command again to resume")
        self.exit_code = 128 + number


@contextlib.contextmanager
def defer_signals() -> Iterator[list[int]]:
    """Collect the signals' numbers in a list. A second Ctrl-C interrupts at once."""
    received: list[int] = []

    def record_signal(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    main = threading.current_thread() is threading.main_thread()
    before = {n: signal.signal(n, record_signal) for n in (signal.SIGINT, signal.SIGTERM) if main}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
