"""Lays a long conversation's prompt out so that it starts as the one before it did, and stays in the engine's cache.

Templates write the tools, the answer's schema and the date at the very start, so any change to them would make the
engine compute the whole history again. Here the start stays, and a note says what is new, at the place where it arose:

    tools: search, read                     as in the conversation's first prompt
    user, call, result, ..., call, result
    note: the definition of `deploy`        which that last call found
    call, result
    note: only `read` may be called         for this reply alone

`memory` recalls the layout of the prompt before, and `notes` has the words.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from gateway.prompt.layout import notes
from gateway.types import Message, Request, Tool

_LONG_HISTORY = 2000
"""The characters, or about 500 tokens, from which a history is worth keeping. A note steers a model less well."""
_MESSAGE_MARKUP, _CALL_MARKUP = 40, 80
"""About how many characters a template adds to a message, and to a call."""


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The places in a prompt of all that is not the conversation itself. It names tools, and holds no client's text."""

    first: tuple[str, ...]
    """The tools that the prompt starts with, in order."""
    late: tuple[tuple[str, int], ...] = ()
    """The other tools, each with the number of messages before its definition."""
    answer: int | None = None
    """The hash of the answer's format, if the prompt starts with that."""
    now: datetime
    """The time that the template is told."""

    @property
    def tools(self) -> list[str]:
        return [*self.first, *(name for name, _ in self.late)]


def plain(request: Request, shown: Sequence[Tool]) -> Layout:
    """Returns the layout that the model was trained on, with everything at the start."""
    return Layout(first=tuple(tool.name for tool in shown), answer=_answer_hash(request), now=datetime.now())


def has_long_history(messages: Sequence[Message]) -> bool:
    """Returns whether much precedes the model's latest message, which an engine has therefore computed before."""
    size = 0
    for message in messages:
        size += _MESSAGE_MARKUP + len(message.text) + sum(_CALL_MARKUP + len(c.arguments) for c in message.calls)
        if size >= _LONG_HISTORY and message.role == "assistant":
            return True
    return False


def guessed(request: Request, tools: Sequence[Tool]) -> Layout:
    """Returns the likely layout of a tool loop that another process has served so far, with `tools` on offer."""
    found_at: dict[str, int] = {}
    for index, message in reversed(list(enumerate(request.messages, 1))):
        found_at |= dict.fromkeys(message.found_tools, index)
    arose = {t.name: _place_of_tools(request.messages, found_at.get(t.name, 0)) for t in tools if t.is_found}
    late = {name: at for name, at in arose.items() if has_long_history(request.messages[:at])}
    first = tuple(tool.name for tool in tools if tool.name not in late)
    return Layout(first=first, late=tuple(late.items()), now=datetime.now())


def continued(earlier: Layout, request: Request, shown: Sequence[Tool]) -> Layout:
    """Returns `earlier` with the tools of `shown` that it lacks, and without what the request no longer holds."""
    offered, known = {tool.name for tool in request.tools}, set(earlier.tools)
    end = _place_of_tools(request.messages, len(request.messages))
    new = ((tool.name, end) for tool in shown if tool.name not in known)
    return Layout(
        first=tuple(name for name in earlier.first if name in offered),
        late=(*(entry for entry in earlier.late if entry[0] in offered), *new),
        answer=earlier.answer if earlier.answer == _answer_hash(request) else None,
        now=earlier.now,
    )


def laid_out(
    layout: Layout, request: Request, callable_: Collection[str], shows_date: bool
) -> tuple[Request, list[Tool]]:
    """Returns the request with its notes, and the tools that its prompt starts with."""
    tools = {tool.name: tool for tool in request.tools}
    brought: dict[int, list[Tool]] = {}
    for name, at in layout.late:
        brought.setdefault(at, []).append(tools[name])
    messages, answer = list(request.messages), request.answer
    for at in sorted(brought, reverse=True):
        messages.insert(at, Message("system", notes.new_tools(brought[at], not _is_user_at(request.messages, at))))

    last = []
    allowed = [name for name in layout.tools if name in callable_]
    if shows_date and (today := datetime.now().date()) != layout.now.date():
        last.append(notes.new_date(today))
    if len(allowed) < len(layout.tools) and request.choice.mode != "named":
        last.append(notes.only_tools(allowed))
    if answer and layout.answer is None:
        last.append(notes.late_answer_format(answer, bool(allowed), request.messages[-1].role == "tool"))
        answer = replace(answer, is_in_messages=True)
    note = "\n".join(filter(None, last))
    request = replace(request, messages=tuple(messages), answer=answer, now=layout.now, note=note)
    return request, [tools[name] for name in layout.first]


def _place_of_tools(messages: Sequence[Message], start: int) -> int:
    """Returns the place for tools that arose at `start`: before the model's next message, and any question for it."""
    at = next((at for at in range(start, len(messages)) if messages[at].role == "assistant"), len(messages))
    while at and messages[at - 1].role in ("user", "system"):
        at -= 1
    return at


def _is_user_at(messages: Sequence[Message], at: int) -> bool:
    return at < len(messages) and messages[at].role == "user"


def _answer_hash(request: Request) -> int | None:
    return hash(notes.answer_format(request.answer, False)) if request.answer else None
