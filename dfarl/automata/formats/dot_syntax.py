"""The Graphviz DOT language, parsed into nodes and edges with their attributes.

pydot takes a millisecond an edge, which is a minute for a table of 4,096 states.
"""

import dataclasses
import html
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from dfarl.errors import DfarlError, emit_warning

MAX_NESTING = 32
MAX_EDGES = 250_000

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_LEXEME = re.compile(
    rf"""(?:\s+|//[^\n]*|\#[^\n]*|/\*.*?\*/)*+
    (?: (?P<word> [^\W\d]\w* | -?(?:\.\d+|\d+(?:\.\d*)?) )
      | (?P<quoted> {_QUOTED}(?:\s*\+\s*{_QUOTED})* )
      | (?P<html> <(?:[^<>]|<[^<>]*>)*+> )
      | (?P<sign> ->|.|$ ) )""",
    re.DOTALL | re.VERBOSE,
)
_KEYWORDS = {"strict", "graph", "digraph", "subgraph", "node", "edge"}

type Attributes = dict[str, str]


class Edge(NamedTuple):
    source: str
    target: str
    attributes: Attributes
    offset: int  # its offset in the text


class Graph(NamedTuple):
    """Nodes in order of first mention, every edge, and the graph's own attributes and name."""

    nodes: dict[str, Attributes]
    edges: list[Edge]
    attributes: Attributes
    name: str


@dataclasses.dataclass
class _Scope:
    """A graph or subgraph. It keeps its nodes and defaults, since it can be opened again."""

    parent: "_Scope | None" = None
    own: dict[str, Attributes] = dataclasses.field(default_factory=dict)
    members: dict[str, None] = dataclasses.field(default_factory=dict)
    children: dict[str, "_Scope"] = dataclasses.field(default_factory=dict)

    def chain(self) -> Iterator["_Scope"]:
        """The scopes from the outermost to this one."""
        yield from self.parent.chain() if self.parent else ()
        yield self

    def get_defaults(self, kind: str) -> Attributes:
        return {k: v for scope in self.chain() for k, v in scope.own.get(kind, {}).items()}


def parse_dot(text: str) -> Graph:
    if text.count("->") > MAX_EDGES:
        raise _make_edge_limit_error()
    return _Parser(text).parse_graph()


def get_line_number(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.lexemes = text, _LEXEME.finditer(text)
        self.nodes: dict[str, Attributes] = {}
        self.edges: dict[object, Edge] = {}
        self.kind, self.value, self.offset, self.strict = "", "", 0, False
        self.consume()

    def consume(self) -> str:
        """The current lexeme's text. `kind` then is the next one's: "name", or its own text."""
        taken, lexeme = self.value, next(self.lexemes, None)
        group = (lexeme and lexeme.lastgroup) or "sign"
        value, self.offset = (lexeme[group], lexeme.start(group)) if lexeme else ("", self.offset)
        self.kind = value if group == "sign" else "name"
        if group == "word" and value.lower() in _KEYWORDS:
            self.kind = value.lower()
        elif group == "quoted":
            value = "".join(part[1:-1] for part in re.findall(_QUOTED, value, re.DOTALL))
            value = value.replace("\\\n", "").replace('\\"', '"')
        elif group == "html":
            broken = re.sub(r"<br\b[^>]*>", r"\\n", value[1:-1], flags=re.IGNORECASE)
            value = html.unescape(re.sub(r"<[^>]*>", "", broken))
        self.value = value
        return taken

    def skip(self, *kinds: str) -> bool:
        found = self.kind in kinds
        if found:
            self.consume()
        return found

    def expect(self, *kinds: str) -> str:
        if self.kind in kinds:
            return self.consume()
        if not self.kind:
            raise DfarlError("the DOT text ends too soon; is it truncated?")
        line = get_line_number(self.text, self.offset)
        shown = self.text.split("\n")[line - 1].strip()
        raise DfarlError(f"line {line}: invalid DOT: {shown[:80]}")

    def parse_graph(self) -> Graph:
        self.strict, root = self.skip("strict"), _Scope()
        self.expect("digraph", "graph")
        name = self.consume() if self.kind == "name" else ""
        self.parse_block(root, 0)
        self.skip(";")
        self.expect("")
        return Graph(self.nodes, list(self.edges.values()), root.own.get("graph", {}), name)

    def parse_block(self, scope: _Scope, depth: int) -> None:
        if depth > MAX_NESTING:
            raise DfarlError(f"subgraphs are nested deeper than the limit of {MAX_NESTING}")
        self.expect("{")
        while not self.skip("}"):
            if self.kind in ("node", "edge", "graph"):
                scope.own.setdefault(self.consume().lower(), {}).update(self.attributes())
            elif not self.skip(";"):
                self.parse_statement(scope, depth)

    def parse_statement(self, scope: _Scope, depth: int) -> None:
        offset, ends, listed = self.offset, [], self.kind == "name"
        while True:
            if self.kind != "name":
                ends.append(self.parse_subgraph(scope, depth))
            else:
                name = self.consume()
                if not ends and self.skip("="):
                    scope.own.setdefault("graph", {})[name] = self.expect("name")
                    return
                ends.append(self.parse_node_list(name, scope))
            if not self.skip("->"):
                break
        own = self.attributes()
        if len(ends) == 1 and listed:
            for name in ends[0]:
                self.nodes[name].update(own)
        elif len(ends) == 1 and own:
            emit_warning(
                "Graphviz ignores the attributes in `{a b} [...]`; write `a, b [...]` to set them"
            )
        for sources, targets in itertools.pairwise(ends):
            if len(self.edges) + len(sources) * len(targets) > MAX_EDGES:
                raise _make_edge_limit_error()
            defaults = scope.get_defaults("edge")
            for pair in itertools.product(sources, targets):
                # In a strict graph, a repeated edge changes the first instead of adding one.
                key = pair if self.strict else (*pair, own["key"]) if "key" in own else object()
                edge = self.edges.setdefault(key, Edge(*pair, dict(defaults), offset))
                edge.attributes.update(own)

    def parse_subgraph(self, scope: _Scope, depth: int) -> dict[str, None]:
        inner = _Scope(scope)
        if self.skip("subgraph") and self.kind == "name":
            inner = scope.children.setdefault(self.consume(), inner)
        if self.kind == "{" or not inner.members:
            self.parse_block(inner, depth + 1)
        return inner.members

    def parse_node_list(self, name: str, scope: _Scope) -> dict[str, None]:
        names = {name: None}
        while self.kind in (",", ":"):
            is_port, word = self.consume() == ":", self.expect("name")
            names |= {} if is_port else {word: None}
        for name in names:
            if name not in self.nodes:
                self.nodes[name] = scope.get_defaults("node")
        if scope.parent:
            for enclosing in scope.chain():
                enclosing.members |= names
        return names

    def attributes(self) -> Attributes:
        found = {}
        while self.skip("["):
            while not self.skip("]"):
                name = self.expect("name")
                self.expect("=")
                found[name] = self.expect("name")
                self.skip(",", ";")
        return found


def _make_edge_limit_error() -> DfarlError:
    return DfarlError(f"there are more edges than the limit of {MAX_EDGES:,}")
