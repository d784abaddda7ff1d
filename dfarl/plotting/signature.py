"""Recognising the images that dfarl wrote, by their metadata."""

import re

CREATOR = "dfarl"
# Each pattern is anchored to the way that Matplotlib or Pillow begins a file, so that a document
# which embeds such a picture, or an editor's copy of one, does not match.
_SIGNATURE = re.compile(
    rb"""\x89PNG .{29,64} tEXtSoftware\0 dfarl
    | GIF89a .{0,900} !\xfe\x05 dfarl
    | %PDF-1\.4\n%\xac\xdc\ \xab\xba\n (?!.*%%EOF.*%%EOF) .* /Creator\ \(dfarl\)
    | <\?xml [^>]*>\s* <!DOCTYPE .{0,900} <dc:title>dfarl</dc:title>""",
    re.DOTALL | re.VERBOSE,
)


def has_dfarl_signature(content: bytes) -> bool:
    return bool(_SIGNATURE.match(content))
