"""Reads raw text between plain-text tags, by the rule that `grammars.schema.emit.tags` writes its grammar by."""

import re
from collections.abc import Collection

from grammars.schema.emit.tags import KEY_ENDS
from grammars.schema.notation import Tags
from grammars.turn.pieces import Doubt
from grammars.turn.read.scanner import Reading, Scanner, Unreadable
from grammars.vocabulary import CONTROL

_KEY = re.compile(f"[^{KEY_ENDS}]*".encode())


class TagReader:
    """A reader of one call's tags. `names` holds every key that the tool lists, and None if it takes others too."""

    def __init__(self, tags: Tags, close: bytes, names: Collection[str | None]) -> None:
        self.doubt: Doubt | None = None
        self._tags = tags
        self._names = names
        self._tag = tags.separator.strip()
        self._close = close.removeprefix(tags.close.encode()) if tags.close_control else close.strip()
        self._controls = [CONTROL] if tags.close_control else []
        self._openers = {markup.rstrip().encode(): markup for markup in (tags.before_value, tags.before_string)}
        self._heads = {
            name.encode() + opener: (name, opener) for name in names if name is not None for opener in self._openers
        }

    def key(self, scanner: Scanner) -> Reading[tuple[str, str]]:
        """Returns the next key, and the markup that opens its value as the template has it."""
        if head := (yield from scanner.choose(self._heads)):
            key, opener = self._heads[head]
        else:
            key, opener = yield from scanner.text_until(self._openers)
        yield from scanner.choose([self._openers[opener].encode().removeprefix(opener)])
        return key, self._openers[opener]

    def closer(self, scanner: Scanner) -> Reading[None]:
        """Takes the tag that closes a value, if it comes next."""
        yield from scanner.choose([self._tags.closer.encode(), self._tags.closer.lstrip().encode()])

    def text(
        self, scanner: Scanner, key: str, written: Collection[str], takes_strings: bool
    ) -> Reading[tuple[str, bool]]:
        """Returns the raw value of `key`, and whether another argument follows it. Only a string can hold a tag."""
        start, tag = scanner.at, self._tag.encode()
        while (stop := (yield from scanner.until([tag, self._close, *self._controls], len))) == tag:
            after_tag = scanner.at
            head = yield from scanner.choose(self._heads)
            following = self._heads[head][0] if head else None
            if takes_strings and following is None and None not in self._names:
                yield from scanner.run(_KEY)
                yield from scanner.expect((yield from scanner.peek()))
            elif not takes_strings or following not in written:
                scanner.at = after_tag
                return self._before_tag(scanner.data[start : after_tag - len(tag)].decode(), key, following), True
        end = scanner.at - len(stop or b"")
        if stop == CONTROL:  # the next call starts before this one is quite closed
            scanner.at, stop = end, None
        return self._before_close(scanner.data[start:end].decode(), key, stop), False

    def _before_tag(self, text: str, key: str, following: str | None) -> str:
        if (closed := self._closed(text)) is not None:
            return self._checked(closed, key)
        line_end = self._tags.separator.removesuffix(self._tags.separator.lstrip())
        if following is None or (text and not text.endswith(line_end)):
            reason = f"it is not clear where {key!r} ends. Close each value, and write one that holds such tags last"
            self.doubt = Doubt(reason)
        return self._checked(text.removesuffix(line_end), key)

    def _before_close(self, text: str, key: str, stop: bytes | None) -> str:
        """Returns the last value of a call. Without a `stop`, the model ended its turn or its call early."""
        close = self._tags.close
        if stop is None or self._tags.close_control:
            last = close.strip() if stop else self._tags.first_closing_tag
            if last and text.rstrip().endswith(last):
                text = text.rstrip().removesuffix(last)
            elif stop is None:
                raise Unreadable
        closed = self._closed(text)
        return self._checked(text.removesuffix(close.removesuffix(close.lstrip())) if closed is None else closed, key)

    def _closed(self, text: str) -> str | None:
        """Returns `text` without the closer that ends it, if one does."""
        closer = self._tags.closer
        if not (text := text.rstrip()).endswith(closer.strip()):
            return None
        return text.removesuffix(closer if text.endswith(closer) else closer.strip())

    def _checked(self, value: str, key: str) -> str:
        """Returns `value`, and notes any doubt about where it ends.

        A closer that matches no tag in the value, with markup after it, may have been meant as the value's end.
        """
        closer, depth = re.escape(self._tags.closer.strip()), 0
        markup = "|".join(map(re.escape, filter(None, (self._tag, self._tags.first_closing_tag))))
        for found in re.finditer(rf"{closer}(?=(\s*(?:{markup}))?)|{re.escape(self._tag)}", value):
            if found[0] == self._tag:
                depth += 1
            elif depth:
                depth -= 1
            elif found[1] and not self.doubt:
                reason = (
                    f"a tag after {key!r} names no other parameter of this tool. Leave it out. "
                    f"Only if it is part of the value of {key!r}, write the same call again"
                )
                self.doubt = Doubt(reason, quoted=found[1].strip())
        self.doubt = self.doubt or self._odd_closer(value, key)
        return value

    def _odd_closer(self, value: str, key: str) -> Doubt | None:
        """Returns a doubt if `value` ends in a closer that closes no tag of its own.

        Models double a closer, or misspell it as in `</parameter1>`.
        """
        stem = self._tags.closer.strip().removesuffix(">")
        last_line = value.rstrip().rpartition("\n")[2]
        found = re.search(rf"{re.escape(stem)}[\w/-]{{0,30}}>\Z", last_line)
        if not found or stem.replace("/", "") in value:
            return None
        reason = (
            f"{key!r} ends in the stray tag {found[0]}. Leave it out. "
            "Only if it is part of the value, write the same call again"
        )
        return Doubt(reason, quoted=found[0])
