"""A digest of Python objects, through the user's code, its closures and the globals that it reads.

It is the same in every process of one Python version, and it ignores comments and file locations.
"""

import functools
import hashlib
import os
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

MAX_DEPTH = 12
_LIBRARY_PATHS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
)


def hash_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def digest_object(root: Any) -> str:
    """Return a hash of what `root` holds and does. A library's code counts by its name alone."""
    digests: dict[int, tuple[Any, str]] = {}  # holds each object, so that no id is reused

    def visit(value: Any, depth: int) -> str:
        if isinstance(value, bool | int | float | complex | bytes | np.generic | None):
            return repr(value)
        if id(value) not in digests and depth:
            digests[id(value)] = value, "cycle"
            is_unordered = isinstance(value, set | frozenset)
            text, children = _split_object(value)
            parts = [visit(child, depth - 1) for child in children]
            text = repr([text, sorted(parts) if is_unordered else parts])
            digests[id(value)] = value, hash_bytes(text.encode())
        return digests[id(value)][1] if depth else "too deep"

    return visit(root, MAX_DEPTH)


def _split_object(value: Any) -> tuple[Any, list[Any]]:
    """Return an object's own data, and the objects that it refers to."""
    match value:
        case str() | os.PathLike():
            return "" if os.path.isabs(value) else os.fspath(value), []
        case np.ndarray() | jax.Array() if getattr(value.dtype, "kind", "O") != "O":
            return (value.shape, hashlib.sha256(np.asarray(value).tobytes()).hexdigest()), []
        case range() | slice():
            return repr(value), []
        case Mapping():
            return "mapping", [part for pair in value.items() for part in pair]
        case list() | tuple() | set() | frozenset():
            return type(value).__name__, list(value)
        case functools.partial():
            return "partial", [value.func, value.args, value.keywords]
        case types.MethodType():
            return "method", [value.__func__, value.__self__]
        case property():
            return "property", [value.fget]
        case types.CodeType():
            return (value.co_code, value.co_names), list(value.co_consts)
        case types.ModuleType():
            return "module", []
        case types.FunctionType() if _is_user_file(value.__code__.co_filename):
            defaults = [value.__defaults__, value.__kwdefaults__]
            return "function", [value.__code__, *defaults, *_find_free_values(value)]
        case type() if _is_user_module(sys.modules.get(value.__module__)):
            members = [item for name, item in vars(value).items() if _is_behaviour(name, item)]
            return "class", [*members, *value.__bases__]
        case type() | types.FunctionType() | types.BuiltinFunctionType():
            return value.__qualname__, []
    return "object", [
        type(value),
        getattr(value, "__dict__", {}),
        getattr(value, "__wrapped__", None),
    ]


def _is_behaviour(name: str, member: Any) -> bool:
    return isinstance(member, types.FunctionType) or not name.startswith(("__", "_abc_"))


def _find_free_values(function: types.FunctionType) -> Iterator[Any]:
    """Yield the values of its closure, of the globals that it names, and of their modules' too."""
    names = list(_find_names(function.__code__))
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # the variable is not bound yet
            continue
    for value in (function.__globals__[name] for name in names if name in function.__globals__):
        if isinstance(value, types.ModuleType) and _is_user_module(value):
            yield from (vars(value)[name] for name in names if name in vars(value))
        else:
            yield value


def _find_names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _find_names(constant)


def _is_user_module(module: types.ModuleType | None) -> bool:
    is_main = getattr(module, "__name__", "__main__") == "__main__"
    return is_main or _is_user_file(getattr(module, "__file__", None) or _LIBRARY_PATHS[0])


def _is_user_file(path: str) -> bool:
    return not path.startswith((*_LIBRARY_PATHS, "<frozen")) and "site-packages" not in path
