"""The `dfarl` command. The commands themselves, and JAX, load after the arguments are parsed."""

__lazy_modules__ = ["dfarl.cli"]

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from dfarl.cli import commands
from dfarl.cli.arguments import build_parser
from dfarl.errors import DfarlError, DfarlWarning


def main(arguments: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(arguments)
    # Walking JAX's objects for cycles, above all at exit, takes a fifth of a short command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    printed, show_others = set[str](), warnings.showwarning

    def show(message: Any, category: type[Warning], *rest: Any, **more: Any) -> None:
        if category is not DfarlWarning:
            show_others(message, category, *rest, **more)
        elif str(message) not in printed:
            printed.add(str(message))
            print(f"dfarl: note: {message}", file=sys.stderr)

    try:
        with warnings.catch_warnings(action="always", category=DfarlWarning):
            warnings.showwarning = show
            getattr(commands, f"run_{args.command}")(args)
        sys.stdout.flush()
    except DfarlError as error:
        print(f"dfarl: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        print(f"dfarl: {str(interrupt) or 'interrupted'}", file=sys.stderr)
        return getattr(interrupt, "exit_code", 130)
    except BrokenPipeError:  # as in `dfarl show ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
