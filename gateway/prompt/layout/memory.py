"""Recalls the layout of a conversation's previous prompt, by the messages that this prompt held."""

from collections.abc import Iterable, Iterator, Sequence

from cachetools import TTLCache

from gateway.prompt.layout import Layout
from gateway.types import Message, Request

_SECONDS = 3600
"""How long a layout is kept. By then an engine has as a rule dropped the prompt too."""
_CHARACTERS = 16 * 2**20
_ENTRY_CHARACTERS, _NAME_CHARACTERS = 600, 60
"""What the fixed memory of a layout counts for, and that of a tool's name in it."""
_VARIANTS = 3
"""The layouts to keep for the same messages, which an agent may also send with other tools, as for a title."""


class LayoutMemory:
    """The layouts of one model's recent prompts, for each client apart. To lose one costs only time."""

    def __init__(self) -> None:
        self._layouts: TTLCache[int, list[Layout]] = TTLCache(_CHARACTERS, _SECONDS, getsizeof=_size)

    def recall(self, request: Request) -> Layout | None:
        """Returns the layout of the latest request that this one continues with a reply."""
        replied = zip(history_hashes(request.client, request.messages), request.messages, strict=False)
        keys = [key for key, following in replied if following.role == "assistant"]
        variants = next(filter(None, map(self._layouts.get, reversed(keys))), [])
        offered = {tool.name for tool in request.tools}
        return max(variants, key=lambda layout: (offered.issuperset(layout.tools), len(layout.tools)), default=None)

    def remember(self, request: Request, layout: Layout) -> None:
        *_, key = history_hashes(request.client, request.messages)
        others = (other for other in self._layouts.get(key, ()) if other.tools != layout.tools)
        if _size(variants := [layout, *others][:_VARIANTS]) <= _CHARACTERS:
            self._layouts[key] = variants


def history_hashes(client: str, messages: Iterable[Message]) -> Iterator[int]:
    """Yields a hash of the client with none of its messages, with the first, and so on up to all of them."""
    yield (key := hash(client))
    for message in messages:
        yield (key := hash((key, message.role, _lasting_parts(message))))


def _lasting_parts(message: Message) -> Sequence[str]:
    """Returns what a message holds again in later requests. An image's mark in its text is new each time."""
    return ("" if message.pictures else message.text, *(call.arguments for call in message.calls))


def _size(layouts: Iterable[Layout]) -> int:
    return sum(_ENTRY_CHARACTERS + sum(_NAME_CHARACTERS + len(name) for name in layout.tools) for layout in layouts)
