"""Writing the files that `--out` names, without destroying anyone's work."""

from pathlib import Path

from dfarl.errors import DfarlError
from dfarl.files import write_files
from dfarl.plotting.signature import has_dfarl_signature

MAX_PICTURE_BYTES = 2**26


def write_output(path: Path, content: bytes, force: bool) -> None:
    """Replace only a picture that dfarl wrote or a file of the same content, unless `force`."""
    if not force and path.is_file():
        try:
            with open(path, "rb") as file:
                old = file.read(len(content) + MAX_PICTURE_BYTES)
        except OSError as error:
            raise DfarlError(f"cannot read {path}: {error.strerror}") from None
        if old not in (b"", content) and not has_dfarl_signature(old):
            raise DfarlError(
                f"{path} already exists with other contents; pass --force to replace it"
            )
    write_files({path: content})
