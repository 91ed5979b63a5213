"""Reads a reply that is nothing but calls of offered tools, written without the model's own markup.

    {"name": "get_weather", "arguments": {"city": "Oslo"}}      bare, in a list, in a fence or in a tag
    [get_weather(city="Oslo")]
    <function=get_weather>{"city": "Oslo"}</function>

To the grammar these are text. So reading fails as soon as the reply is anything else, and it is then sent as text.
"""

import json
import re
from collections.abc import Collection

from grammars.turn.read.scanner import SPACE, Reading, Scanner, Unreadable
from grammars.turn.read.values import ValueReader
from grammars.turn.syntax import ModelSyntax

Call = tuple[str, str]
"""A tool's name, and its arguments as JSON."""

_PUNCTUATION = re.compile(rb"[ \t\r\n\[\],;]*")
_WORD = re.compile(rb"[A-Za-z0-9_.-]*")
_FENCE, _FUNCTION = b"```", b"<function="
_LANGUAGES = (b"", b"json", b"xml", b"python", b"tool_code", b"tool_call")
_TAGS = ("tool_call", "tool_calls", "tools", "function", "function_call", "function-call", "json")
_AROUND = (_FENCE, b"functools", *(f"<{slash}{tag}>".encode() for tag in _TAGS for slash in ("", "/")))
_NAMES, _ARGUMENTS = ("name", "tool_name", "tool"), ("arguments", "parameters", "args", "input")


class UnmarkedReader:
    """A reader of calls of `tools` in any of the spellings above."""

    def __init__(self, scanner: Scanner, syntax: ModelSyntax, tools: Collection[str]) -> None:
        format_ = syntax.format
        markers = [*format_.markers, *(closer for _, closer in format_.wrappers if closer)]
        self._around = {*_AROUND, *map(syntax.vocabulary.spell, markers)} - {_FUNCTION}
        self._scanner = scanner
        self._tools = tools
        self._values = ValueReader()
        self._is_code = False
        """Whether `f(x=1)` is a program here, as it is in a fence unless the fence or a bracket says otherwise."""

    def read(self) -> Reading[list[Call]]:
        """Returns the calls, and raises `Unreadable` unless all the rest of the turn is calls."""
        calls = []
        while start := (yield from self._skip()):
            name, arguments = yield from self._object() if start == b"{" else self._named()
            if not isinstance(_parsed(arguments), dict):
                raise Unreadable
            calls.append((name, arguments))
        if not calls:
            raise Unreadable
        return calls

    def _skip(self) -> Reading[bytes]:
        """Takes what stands around and between calls, and returns the next byte."""
        scanner = self._scanner
        while True:
            if b"[" in (yield from scanner.run(_PUNCTUATION)):
                self._is_code = False
            if (found := (yield from scanner.choose(self._around))) is None:
                return (yield from scanner.peek())
            if found == _FENCE:
                language = (yield from scanner.run(_WORD)).lower()
                if language not in _LANGUAGES:
                    raise Unreadable
                self._is_code = not language.startswith(b"tool")

    def _object(self) -> Reading[Call]:
        scanner, name, arguments = self._scanner, None, None
        yield from scanner.expect(b"{")
        while True:
            key = _parsed((yield from self._spaced_value()))
            yield from scanner.expect(b":")
            yield from scanner.run(SPACE)
            if key == "function" and (yield from scanner.peek()) == b"{":
                name, arguments = yield from self._object()
            elif key in (*_NAMES, "function") and name is None:
                name = self._offered(_parsed((yield from self._spaced_value())))
            elif key in _ARGUMENTS and arguments is None:
                arguments = yield from self._spaced_value()
                arguments = str(_parsed(arguments)) if arguments.startswith('"') else arguments
            elif key not in ("id", "type") or ((yield from self._spaced_value()) != '"function"' and key == "type"):
                raise Unreadable
            yield from scanner.run(SPACE)
            if (yield from scanner.expect(b",", b"}")) == b"}":
                break
        if name is None or arguments is None:
            raise Unreadable
        return name, arguments

    def _named(self) -> Reading[Call]:
        scanner = self._scanner
        if (yield from scanner.choose([_FUNCTION])):
            name = self._offered((yield from scanner.run(_WORD)).decode())
            yield from scanner.expect(b">")
            return name, (yield from self._spaced_value())
        heads = [] if self._is_code else [f"{name}(".encode() for name in self._tools]
        name, members = (yield from scanner.expect(*heads))[:-1].decode(), []
        yield from scanner.run(SPACE)
        while not (yield from scanner.choose([b")"])):
            key = (yield from scanner.run(_WORD)).decode()
            yield from scanner.run(SPACE)
            yield from scanner.expect(b"=")
            members.append(f'"{key}": {(yield from self._spaced_value())}')
            if (yield from scanner.peek()) != b")":
                yield from scanner.expect(b",")
                yield from scanner.run(SPACE)
        return name, "{" + ", ".join(members) + "}"

    def _spaced_value(self) -> Reading[str]:
        yield from self._scanner.run(SPACE)
        try:
            value = yield from self._values.value(self._scanner)
        except ValueError:  # a control token, or an escape of no character
            raise Unreadable from None
        yield from self._scanner.run(SPACE)
        return value

    def _offered(self, name: object) -> str:
        if not (isinstance(name, str) and name in self._tools):
            raise Unreadable
        return name


def _parsed(text: str) -> object:
    try:
        value = json.loads(text, parse_constant=_no_constant)
        json.dumps(value, ensure_ascii=False).encode()  # refuses half a surrogate pair
    except (ValueError, RecursionError):
        raise Unreadable from None
    return value


def _no_constant(word: str) -> None:
    raise Unreadable
