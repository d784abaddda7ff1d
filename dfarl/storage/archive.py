"""Pytrees of arrays as .npz files, keyed by each leaf's path. Nothing is pickled."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dfarl.errors import DfarlError
from dfarl.storage.migrations import get_stored_name
from dfarl.trees import flatten_with_paths, unwrap_keys

type Arrays = Mapping[str, np.ndarray]


def unflatten(arrays: Arrays, example: Any, optional: tuple[str, ...] = ()) -> Any:
    """Return a tree like `example` from `arrays`, each of which has one more axis in front.

    Random keys come as raw data. A missing array whose name has an `optional` prefix is zeros.
    """
    example = jax.eval_shape(unwrap_keys, example)
    expected, leaves = _flatten_by_stored_name(example), []
    members = next((len(arrays[name]) for name in expected if name in arrays), 0)
    for name, leaf in expected.items():
        found = arrays.get(name)
        if found is None and name.startswith(optional):
            found = np.zeros((members, *leaf.shape), leaf.dtype)
        # A run stored in 64-bit mode opens without it, and vice versa.
        # Release 0.2 stored a Box of large integers as int32, where it is now float32.
        kinds = "fiu" if "/observation" in name and leaf.dtype.kind == "f" else leaf.dtype.kind
        if found is None or found.shape[1:] != leaf.shape or found.dtype.kind not in kinds:
            raise DfarlError(f"the stored array {name} does not match the settings and the world")
        leaves.append(found.astype(leaf.dtype, copy=False))
    return jax.tree.unflatten(jax.tree.structure(example), leaves)


def _flatten_by_stored_name(tree: Any) -> dict[str, Any]:
    return {get_stored_name(path): leaf for path, leaf in flatten_with_paths(tree).items()}


def to_bytes(tree: Any) -> bytes:
    """Return the archive. Only arrays of bytes are compressed, since floats gain little."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compresslevel=1) as archive:
        for name, array in _flatten_by_stored_name(tree).items():
            array = np.asarray(array)
            is_bytes = array.dtype == np.uint8
            archive.compression = zipfile.ZIP_DEFLATED if is_bytes else zipfile.ZIP_STORED
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)
    return file.getvalue()


def read(path: Path, prefixes: tuple[str, ...] = ("",)) -> dict[str, np.ndarray]:
    """Return the arrays whose names have one of the `prefixes`, checked against their checksums."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return {name: archive[name] for name in archive if name.startswith(prefixes)}
    except (
        OSError,
        ValueError,
        EOFError,
        NotImplementedError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise DfarlError(
            f"{path} is corrupt or unreadable ({error}). Nothing was changed; restore it from a "
            "copy, or train into a new directory"
        ) from None
