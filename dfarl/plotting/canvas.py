"""Figures that need no display and touch none of pyplot's global state."""

import io
from pathlib import Path

from matplotlib.figure import Figure

from dfarl.errors import DfarlError
from dfarl.plotting.signature import CREATOR

IMAGE_SUFFIXES = (".png", ".svg", ".pdf")


def check_suffix(path: Path, *suffixes: str) -> None:
    if path.suffix.lower() not in suffixes:
        raise DfarlError(f"cannot write {path}: the name must end in {' or '.join(suffixes)}")


def escape_math(text: str) -> str:
    """`text` as Matplotlib must be given it to draw no mathematics."""
    return text.replace("$", r"\$")


def encode_figure(figure: Figure, path: Path) -> bytes:
    """Return the figure in the format that the name of `path` asks for."""
    check_suffix(path, *IMAGE_SUFFIXES)
    file = io.BytesIO()
    suffix = path.suffix[1:].lower()
    figure.savefig(
        file, format=suffix, metadata={"Software" if suffix == "png" else "Creator": CREATOR}
    )
    return file.getvalue()
