"""The Lark rules of one schema as they are collected, and the contract of what writes them."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Protocol

from grammars.schema.limits import MAX_INDENT
from grammars.schema.shapes import Term

_SPACE = rf"( |\r?\n[ \t]{{0,{MAX_INDENT}}})?"
PUNCTUATION = {
    "OPEN_OBJECT": rf"/\{{{_SPACE}/",
    "CLOSE_OBJECT": rf"/{_SPACE}\}}/",
    "OPEN_ARRAY": rf"/\[{_SPACE}/",
    "CLOSE_ARRAY": rf"/{_SPACE}\]/",
    "COMMA": f"/,{_SPACE}/",
    "COLON": "/: ?/",
}


class Rules:
    """Rule names start with `prefix` and terminals are named by content, so the rules of many schemas can be joined."""

    def __init__(self, prefix: str, value: Callable[[Term], str], live: Set[Term]) -> None:
        self.written = dict(PUNCTUATION)
        self.value = value
        """The symbol for a term, which must be among `live`: those that some value satisfies."""
        self.live = live
        self._prefix = prefix
        self._count = 0

    def name(self) -> str:
        self._count += 1
        return f"{self._prefix}_{self._count}"

    def add(self, body: str) -> str:
        name = self.name()
        self.written[name] = body
        return name

    def define_with_state(self, name: str, options: Iterable[tuple[str, str | None]]) -> None:
        """A rule that takes a 64-bit parameter, `_`. Each option has its condition, if any."""
        self.written[f"{name}::_"] = "\n    | ".join(f"{body} %if {test}" if test else body for body, test in options)

    def terminal(self, body: str) -> str:
        if body.startswith(("%json", '"-" %json')):  # Lark takes this only as a rule
            return self.add(body)
        name = "T_" + hashlib.sha256(body.encode()).hexdigest()[:20].upper()
        self.written[name] = body
        return name


def depth(root: str, rules: Mapping[str, str], prefix: str) -> int:
    """How deep a walk that visits each rule once, in the order of its mentions, goes."""
    mentions = re.compile(rf"{prefix}_\d+").findall
    seen, deepest, path = set(), 0, [iter([root])]
    while path:
        if (name := next(path[-1], None)) is None:
            path.pop()
        elif name not in seen:
            seen.add(name)
            path.append(iter(mentions(rules.get(name) or rules.get(f"{name}::_", ""))))
            deepest = max(deepest, len(path))
    return deepest


class Layout(Protocol):
    """How to write one shape."""

    deferred: list[str]

    @property
    def parts(self) -> Iterable[Term]:
        """Every term that `write` may use."""

    def viable(self, live: Set[Term]) -> bool:
        """Whether a whole value can be written from the `live` terms alone."""

    def write(self, rules: Rules) -> str: ...
