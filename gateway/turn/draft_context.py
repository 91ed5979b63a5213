"""Picks the parts of a conversation from which the engine drafts a turn's values."""

from collections.abc import Sequence

from gateway.types import Message
from grammars.drafting.hints import DraftContext

_SAID, _EARLIER = 4000, 4000
"""Characters. Whatever is longer is still found in the prompt, once a value has begun."""
_LATEST = 8


def draft_context(messages: Sequence[Message]) -> DraftContext:
    """Returns the last user message and the latest calls and results, each cut to a few pages."""
    said = next((message.text for message in reversed(messages) if message.role == "user"), "")
    if len(said) > _SAID:  # what is asked stands before a long text, or after it
        said = f"{said[: _SAID // 2]}\n{said[-_SAID // 2 :]}"
    earlier, last_tool = [], ""
    for message in messages[-_LATEST:]:
        earlier += [call.arguments[: _EARLIER // 2] for call in message.calls]
        if message.calls:
            last_tool = message.calls[-1].name
        elif message.role == "tool" and message.text.startswith(("{", "[")):
            earlier.append(message.text[: _EARLIER // 2])
        elif message.role != "tool":
            last_tool = ""
    return DraftContext(said, "\n".join(earlier)[-_EARLIER:], last_tool)
