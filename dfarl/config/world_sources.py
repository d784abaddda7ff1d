"""Worlds by name, and which of a user's own worlds a run directory may ask to have imported."""

import contextlib
import functools
import hashlib
import importlib
import importlib.util
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import platformdirs

from dfarl.config.flags import KINDS
from dfarl.errors import DfarlError
from dfarl.worlds.identity import WORLD_MODULE_PREFIX

_TRUSTED_IN_PROCESS: set[Path] = set()  # serves where the state directory cannot be written


def is_user_defined(name: str) -> bool:
    return name not in KINDS["world"]


def qualify_name(name: str) -> str:
    """`name`, such that it means the same from any directory."""
    if not is_user_defined(name):
        return name
    source, _, attribute = name.rpartition(":")
    if not source or not attribute:
        built_in = ", ".join(kind for kind in KINDS["world"] if kind != "map")
        raise DfarlError(f"a world is one of {built_in}, FILE.py:NAME or MODULE:NAME, not {name!r}")
    return f"{Path(source).expanduser().resolve()}:{attribute}" if source.endswith(".py") else name


def load_world_source(name: str) -> Any:
    """Import and return the world, class or function of `name`. This runs its code."""
    source, _, attribute = KINDS["world"].get(name, name).rpartition(":")
    if source.endswith(".py"):
        if not os.path.isfile(source):
            raise DfarlError(f"there is no file {source}; name the world's file with --world")
        found = _run_file(source, Path(source).read_bytes())
    elif _find_module_origin(source) is None:
        raise DfarlError(f"there is no module {source}; for a file, write FILE.py:{attribute}")
    else:
        try:
            found = importlib.import_module(source)
        except ModuleNotFoundError as error:
            if not f"{source}.".startswith(f"{error.name}."):
                raise
            raise DfarlError(f"there is no module {source}") from None
    try:
        return functools.reduce(getattr, attribute.split("."), found)
    except AttributeError:
        raise DfarlError(f"{source} has no {attribute}") from None


def _run_file(path: str, code: bytes) -> Any:
    """Run the file anew each time, since it may read data files that have changed."""
    name = WORLD_MODULE_PREFIX + hashlib.sha256(path.encode()).hexdigest()[:12]
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if os.path.dirname(path) not in sys.path:  # as for a script, its neighbours can be imported
        sys.path.append(os.path.dirname(path))
    exec(compile(code, path, "exec"), vars(module))  # cached bytecode can miss a quick edit
    return module


def _find_module_origin(module: str) -> str | None:
    """Return where a module's top package would be imported from, found without importing it."""
    top = module.partition(".")[0]
    if not top.isidentifier() or top == "__main__":
        return None
    if os.getcwd() not in sys.path and importlib.util.find_spec(top) is None:
        sys.path.append(os.getcwd())  # as `python -m` has it
        importlib.invalidate_caches()
    spec = importlib.util.find_spec(top)
    return (spec.origin or str(list(spec.submodule_search_locations or ()))) if spec else None


def get_class_name(kind: type) -> str:
    """The name by which a class could be loaded. A script is never loaded, since that runs it."""
    module, path = kind.__module__, getattr(sys.modules.get(kind.__module__), "__file__", None)
    for name, target in KINDS["world"].items():
        if target == f"{module}:{kind.__qualname__}":
            return name
    in_file = path and module != "__main__" and "." not in module and "__init__" not in path
    return qualify_name(f"{path if in_file else module}:{kind.__qualname__}")


def trust_world_source(name: str, options: Mapping[str, Any]) -> None:
    """Note that this user has named this world here."""
    if is_user_defined(name):
        _TRUSTED_IN_PROCESS.add(_get_marker_path(name, options))
        with contextlib.suppress(OSError):  # then the world just has to be named each time
            _get_marker_path(name, options).parent.mkdir(0o700, parents=True, exist_ok=True)
            _get_marker_path(name, options).write_text(name + "\n")


def is_trusted_source(name: str, options: Mapping[str, Any]) -> bool:
    if not is_user_defined(name):
        return True
    return (mark := _get_marker_path(name, options)) in _TRUSTED_IN_PROCESS or os.path.exists(mark)


def _get_marker_path(name: str, options: Mapping[str, Any]) -> Path:
    """Return the file that marks a source as trusted. `options` count, as they may name code."""
    source = name.rpartition(":")[0]
    location = qualify_name(name) if source.endswith(".py") else _find_module_origin(source)
    arguments = {key: value for key, value in options.items() if key != "horizon"}
    digest = hashlib.sha256(json.dumps([name, location, arguments], sort_keys=True).encode())
    return platformdirs.user_state_path("dfarl") / "worlds" / digest.hexdigest()
