"""Parses the Lark that a client gives for a custom tool. Only plain rules and terminals get through."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from grammars.schema import SchemaError
from grammars.schema.normalize import regex

MAX_CHARACTERS = 100_000
_MAX_NESTING = 20

_TOKEN = re.compile(
    r"""(?P<skip>[ \t\r]+|(?://|\#)[^\n]*|\n\s*(?=\|))
      | (?P<string>"(?:[^"\\\n]|\\.)*"i?)
      | (?P<regex>/(?:[^/\\\n]|\\.)+/[a-z]*)
      | (?P<count>\{\s*\d*\s*(?:,\s*\d*\s*)?\}|~\s*\d+(?:\s*\.\.\s*\d+)?)
      | (?P<name>%?[A-Za-z_]\w*(?:\.\w+)*)
      | ->|\.\.|[\s\S]""",
    re.VERBOSE,
)
_FLOAT = r"\d+[eE][+-]?\d+|(\d+\.\d*|\.\d+)([eE][+-]?\d+)?"
_COMMON = {
    **{"DIGIT": r"\d", "HEXDIGIT": "[a-fA-F0-9]", "INT": r"\d+", "SIGNED_INT": r"[+-]?\d+"},
    **{"DECIMAL": r"\d+\.\d*|\.\d+", "FLOAT": _FLOAT, "SIGNED_FLOAT": f"[+-]?({_FLOAT})"},
    **{"NUMBER": rf"{_FLOAT}|\d+", "SIGNED_NUMBER": rf"[+-]?({_FLOAT}|\d+)", "ESCAPED_STRING": r'"([^"\\]|\\.)*"'},
    **{"LCASE_LETTER": "[a-z]", "UCASE_LETTER": "[A-Z]", "LETTER": "[a-zA-Z]", "WORD": "[a-zA-Z]+"},
    **{"CNAME": r"[_a-zA-Z]\w*", "WS_INLINE": r"[ \t]+", "WS": r"[ \t\f\r\n]+", "CR": r"\r", "LF": r"\n"},
    **{"NEWLINE": r"(\r?\n)+", "SH_COMMENT": r"#[^\n]*", "CPP_COMMENT": r"//[^\n]*", "SQL_COMMENT": r"--[^\n]*"},
    "C_COMMENT": r"/\*[^*]*\*+([^/*][^*]*\*+)*/",
}


@dataclass(frozen=True)
class Pattern:
    """A regular expression. Literal strings and imported terminals become these too."""

    source: str


@dataclass(frozen=True)
class Choice:
    """A choice among sequences of expressions."""

    options: tuple[tuple["Expression", ...], ...]


@dataclass(frozen=True)
class Repetition:
    """An expression under a quantifier. `most` is None where there is no upper bound."""

    item: "Expression"
    least: int
    most: int | None


Expression = Pattern | Choice | Repetition | str
"""The body of a definition, or a part of one. A `str` is the name of another definition."""


@dataclass
class ParsedGrammar:
    """A client's grammar: its rules and terminals by name, and what `%ignore` allows between terminals."""

    definitions: dict[str, Expression] = field(default_factory=dict)
    ignored: list[Expression] = field(default_factory=list)


def parse(syntax: str, definition: str) -> ParsedGrammar:
    """Parses `definition`, whose `syntax` is `lark` or `regex`. Raises `SchemaError` for what is not allowed."""
    if len(definition) > MAX_CHARACTERS:
        raise SchemaError(f"the grammar is longer than {MAX_CHARACTERS:,} characters")
    try:
        return ParsedGrammar({"start": _pattern(definition)}) if syntax == "regex" else _Parser(definition).run()
    except regex.PatternError as error:
        raise SchemaError(f"not a usable regular expression: {error}") from None


def leaves(expression: Expression) -> Iterator[Pattern | str]:
    """Yields the patterns and the names in `expression`."""
    match expression:
        case Choice(options):
            yield from (leaf for option in options for item in option for leaf in leaves(item))
        case Repetition(item):
            yield from leaves(item)
        case _:
            yield expression


def names(*expressions: Expression) -> set[str]:
    """Returns the names of the definitions that `expressions` use directly."""
    return {leaf for expression in expressions for leaf in leaves(expression) if isinstance(leaf, str)}


def _pattern(source: str, flags: str = "") -> Pattern:
    regex.parse(source)
    return Pattern(f"(?{flags}:{source})")


def _escaped(text: str) -> str:
    return "".join(char if char.isalnum() else f"\\u{{{ord(char):x}}}" for char in text)


class _Parser:
    """A recursive-descent parser for the subset of Lark that a client may use."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._tokens = [token for token in _TOKEN.finditer(source + "\n") if token.lastgroup != "skip"]
        self._at = 0
        self._parsed = ParsedGrammar()

    def run(self) -> ParsedGrammar:
        while self._at < len(self._tokens):
            if self._skip("%import"):
                self._import()
            elif self._skip("%ignore"):
                self._parsed.ignored.append(self._choice(0))
            elif self._peek() != "\n":
                self._skip("?", "!")
                name = self._name()
                self._expect(":")
                self._define(name, self._choice(0))
            self._expect("\n")
        defined = self._parsed.definitions
        if undefined := names("start", *defined.values(), *self._parsed.ignored) - defined.keys():
            raise SchemaError(f"the grammar does not define `{min(undefined)}`")
        return self._parsed

    def _error(self, problem: str) -> SchemaError:
        at = self._tokens[min(self._at, len(self._tokens) - 1)].start()
        return SchemaError(f"line {self._source.count(chr(10), 0, at) + 1} of the grammar: {problem}")

    def _peek(self) -> str:
        return self._tokens[self._at][0]

    def _skip(self, *texts: str) -> bool:
        found = self._peek() in texts
        self._at += found
        return found

    def _expect(self, text: str) -> None:
        if not self._skip(text):
            raise self._error(f"{self._peek()!r:.40} is not allowed here")

    def _take(self, kind: str) -> str | None:
        if self._tokens[self._at].lastgroup != kind:
            return None
        self._at += 1
        return self._tokens[self._at - 1][0]

    def _name(self) -> str:
        if not self._peek().isidentifier():
            raise self._error(f"{self._peek()!r:.40} is not allowed here")
        return self._take("name") or ""

    def _define(self, name: str, body: Expression) -> None:
        if self._parsed.definitions.setdefault(name, body) is not body:
            raise self._error(f"`{name}` is defined twice")

    def _import(self) -> None:
        module, _, name = (self._take("name") or "").partition(".")
        alias = self._name() if self._skip("->") else name
        wanted = {alias: name}
        if not name and self._skip("("):
            wanted = {}
            while not self._skip(")"):
                name = self._name()
                wanted[name] = name
                self._skip(",")
        for alias, name in wanted.items():
            if module != "common" or name not in _COMMON:
                raise self._error("only Lark's `common` terminals can be imported")
            self._define(alias, _pattern(_COMMON[name]))

    def _choice(self, depth: int) -> Choice:
        if depth > _MAX_NESTING:
            raise self._error(f"groups are nested more than {_MAX_NESTING} deep")
        options: list[list[Expression]] = [[]]
        while self._peek() not in ("\n", ")", "]"):
            if self._skip("|"):
                options.append([])
            elif self._skip("->"):
                self._name()
            else:
                options[-1].append(self._repeated(self._atom(depth)))
        return Choice(tuple(map(tuple, options)))

    def _repeated(self, item: Expression) -> Expression:
        for sign, least, most in (("?", 0, 1), ("*", 0, None), ("+", 1, None)):
            if self._skip(sign):
                return Repetition(item, least, most)
        if (count := self._take("count")) is None:
            return item
        bounds = re.split(r",|\.\.", re.sub(r"[\s{}~]", "", count))
        if any(len(bound) > 5 for bound in bounds) or (bounds[-1] and int(bounds[-1]) < int(bounds[0] or 0)):
            raise self._error(f"{count} is too large or counts backwards")
        return Repetition(item, int(bounds[0] or 0), int(bounds[-1]) if bounds[-1] else None)

    def _atom(self, depth: int) -> Expression:
        for opening, closing in ("()", "[]"):
            if self._skip(opening):
                inner = self._choice(depth + 1)
                self._expect(closing)
                return inner if opening == "(" else Repetition(inner, 0, 1)
        if found := self._take("regex"):
            source, _, flags = found[1:].rpartition("/")
            return _pattern(source, flags)
        if found := self._take("string"):
            text = self._string(found)
            if self._skip(".."):
                return _pattern(f"[{text}-{self._string(self._take('string') or '')}]")
            return _pattern(text, "i" if found.endswith("i") else "")
        return self._name()

    def _string(self, token: str) -> str:
        try:
            return _escaped(ast.literal_eval(token.removesuffix("i")))
        except (SyntaxError, ValueError):
            raise self._error(f"{token!r:.40} is not a string") from None
