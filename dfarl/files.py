"""Reading users' text files, and writing files so that a crash never leaves half of one."""

import contextlib
import csv
import io
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dfarl.errors import DfarlError

MAX_BYTES = 16 * 2**20
type File = str | os.PathLike[str]


def read_text(path: File, max_bytes: int = MAX_BYTES) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(max_bytes + 1)
    except OSError as error:
        raise DfarlError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise DfarlError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    if len(text) > max_bytes:
        raise DfarlError(f"{path} is larger than the limit of {max_bytes >> 20} MB")
    if not text.strip():
        raise DfarlError(f"{path} is empty")
    return text


def parse_json(text: str) -> Any:
    """Like `json.loads`, but a repeated key is an error instead of a silent overwrite."""

    def reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result = {}
        for key, value in pairs:
            if key in result:
                raise DfarlError(f"duplicate key {key!r}")
            result[key] = value
        return result

    try:
        return json.loads(text, object_pairs_hook=reject_duplicate_keys)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text else ""
        raise DfarlError(f"invalid JSON at {line}column {error.colno}: {error.msg}") from None
    except RecursionError:
        raise DfarlError("the JSON is nested too deeply") from None
    except ValueError as error:
        raise DfarlError(str(error)) from None


def write_files(contents: Mapping[Path, bytes | Iterable[bytes]]) -> None:
    """Write all the files, or none: they are renamed into place, in order, once all are on disk."""
    partials = {path: path.with_name(f".{path.name}.partial") for path in contents}
    try:
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(partials[path], "wb") as file:
                file.writelines([content] if isinstance(content, bytes) else content)
                file.flush()
                os.fsync(file.fileno())
        for path, partial in partials.items():
            os.replace(partial, path)
    except OSError as error:
        raise DfarlError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        for partial in partials.values():
            with contextlib.suppress(OSError):
                partial.unlink()


def encode_csv(rows: Sequence[Mapping[str, Any]]) -> bytes:
    """A table in which a missing value is an empty cell, and no text is a spreadsheet formula."""

    def escape_cell(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value

    text = io.StringIO()
    columns = dict.fromkeys(name for row in rows for name in row)
    writer = csv.DictWriter(text, list(columns), lineterminator="\n")
    writer.writerow({name: escape_cell(name) for name in columns})
    writer.writerows({name: escape_cell(value) for name, value in row.items()} for row in rows)
    return text.getvalue().encode()
