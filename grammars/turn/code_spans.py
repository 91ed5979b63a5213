"""Code spans and fences, in which text may quote markup. The grammar and the reader both follow this table.

    Write `<tool_call>` first.           a span: text
    I ran `ls                            a span that holds no markup ends with its line
    <tool_call>...                       so this is a call

Code that holds markup runs to its closer. If the turn ends first, with calls that follow other code, the model
only forgot that closer.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Code:
    """One way to mark code in Markdown: an inline span, or else a fence."""

    opener: str
    closers: tuple[str, ...]
    is_span: bool


def _fence(mark: str) -> Code:
    """Returns the fence that `mark` opens.

    Code itself may hold the mark, as in `split("```")`, so only one that ends a word closes a fence.
    To ask that it start a line would change the lexer's state on every line, and each change costs a new mask.
    """
    return Code(mark, tuple(mark + after for after in " \r\n.,"), is_span=False)


CODES = (Code("`", ("`",), True), Code("``", ("``",), True), _fence("```"), _fence("````"), _fence("~~~"))
OPENINGS = ("`", "~~~")
"""The marks with which every opener starts."""
