"""A turn's Lark rules as they are collected."""

from grammars import lark
from grammars.formats import ANY_HOLE, GAP, HOLES, NAME
from grammars.vocabulary import Vocabulary


class Lexemes:
    """A collection of Lark rules and terminals, each named once.

    llguidance's lexer is greedy and never backtracks. So text that runs up to a marker shares a terminal with it.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.rules: dict[str, str] = {}
        self._vocabulary = vocabulary
        self._names: dict[tuple[str, str], str] = {}

    def terminal(self, body: str) -> str:
        """Returns the name of the terminal with this body, which it adds if it is new."""
        return self._named("TEXT", body)

    def rule(self, body: str) -> str:
        """Returns the name of the rule with this body, which it adds if it is new."""
        return self._named("part", body)

    def shortest(self, body: str) -> str:
        """Returns the name of a terminal that ends at its first match."""
        return self._named("shortest", self.terminal(body), "[lazy]")

    def until(self, text: str | None, markup: str) -> str:
        """Returns the Lark for optional `text`, then `markup`."""
        if text is None:
            return self.markup(markup)
        lead, rest = self._vocabulary.split_text(markup)
        head = self.terminal(f"({text})? {lark.literal(lead)}") if lead else self.terminal(text) + "?"
        return f"{head} {self.markup(rest)}"

    def markup(self, markup: str, name: str = '""') -> str:
        """Returns the Lark for `markup`, with the Lark `name` in the place of a tool's name.

        The name is one terminal with the text around it, and so is never searched for control tokens.
        """
        written = []
        for piece in self._vocabulary.pieces(markup):
            if isinstance(piece, int):
                written.append(lark.tokens([piece]))
            elif piece == GAP:  # a terminal may not be empty
                written.append(self.terminal(f"{spelled(piece)} & /(?s:.+)/") + "?")
            else:
                written.append(self.terminal(spelled(piece, name)))
        return " ".join(written) or '""'

    def _named(self, kind: str, body: str, attribute: str = "") -> str:
        if (kind, body) not in self._names:
            name = self._names[kind, body] = f"{kind}_{len(self._names)}"
            self.rules[name + attribute] = body
        return self._names[kind, body]


def spelled(text: str, name: str = '""') -> str:
    """Returns the Lark for markup that holds no control token, as part of a terminal."""
    parts = filter(None, ANY_HOLE.split(text))
    return " ".join(name if p == NAME else f"/{HOLES[p]}/" if p in HOLES else lark.literal(p) for p in parts)
