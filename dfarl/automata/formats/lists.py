"""Lists of tasks: one a line, or a YAML list."""

__lazy_modules__ = ["yaml"]

import json
import re
from typing import Any

import yaml

from dfarl.errors import DfarlError

MAX_TASKS = 100_000  # in a list
MAX_YAML_DEPTH = 16

_COMMENT = re.compile(r"(^[ \t]*//|(^|(?<=\s))#).*", re.MULTILINE)
_YAML = re.compile(r"""\s*+(---\s*+)?(\w++:[^\S\n]*+\n\s*+)?(-\s|\[\s*+["'{\w!(])""")
# YAML would take the `!a` of `- !a U b` for a tag and drop it, and `re:` for a key.
_BARE_FORMULA = re.compile(r"^([ \t]*-[ \t]+)((?:[!~]|\[\]|re(?:gex)?:).*)", re.MULTILINE)


def strip_comments(text: str) -> str:
    return _COMMENT.sub("", text)


def is_yaml_list(text: str) -> bool:
    return bool(_YAML.match(strip_comments(text)))


def split_tasks(text: str) -> list[tuple[int, Any]]:
    """Each task, as text or as a JSON object, with the number of its line."""
    if not is_yaml_list(text):
        lines = enumerate(strip_comments(text).split("\n"), 1)
        return [(number, line.strip()) for number, line in lines if line.strip()]
    text = _BARE_FORMULA.sub(lambda m: m[1] + json.dumps(strip_comments(m[2]).strip()), text)
    text = "\n".join(line.rstrip(" \t") for line in text.split("\n"))
    loader = yaml.CBaseLoader(text)
    try:
        _check_yaml_size(text)
        node: Any = loader.get_single_node()
        if isinstance(node, yaml.MappingNode) and len(node.value) == 1:
            node = node.value[0][1]
        if not isinstance(node, yaml.SequenceNode):
            raise DfarlError("the YAML must be one list of tasks")
        for item in node.value:
            if not item.tag.startswith("tag:"):
                raise DfarlError(
                    f"line {item.start_mark.line + 1}: quote a task that starts with !"
                )
        return [(item.start_mark.line + 1, loader.construct_object(item)) for item in node.value]
    except yaml.YAMLError as error:
        raise DfarlError(f"invalid YAML: {' '.join(str(error).split())[:200]}") from None


def _check_yaml_size(text: str) -> None:
    """Stream the parser's events, so that a list past the limits is refused before it is built."""
    open_counts = [0]  # the items so far in each open collection
    for event in yaml.parse(text, yaml.CBaseLoader):
        open_counts[-1] += isinstance(event, yaml.NodeEvent)
        if isinstance(event, yaml.CollectionStartEvent):
            open_counts.append(0)
        elif isinstance(event, yaml.CollectionEndEvent):
            open_counts.pop()
        if open_counts[-1] > MAX_TASKS or len(open_counts) > MAX_YAML_DEPTH:
            raise DfarlError(
                f"a list holds at most {MAX_TASKS:,} tasks, nested at most {MAX_YAML_DEPTH} deep"
            )
