"""Reads bytes that are still arriving. Each reading method is a generator that yields until it has enough."""

import re
from collections.abc import Callable, Collection, Generator
from typing import TypeVar

T = TypeVar("T")
Reading = Generator[None, None, T]

SPACE = re.compile(rb"[ \t\r\n]*")


class Unreadable(Exception):
    """The bytes are not what the format has at this point."""


class Scanner:
    """A cursor, `at`, in bytes that grow until they have `ended`."""

    def __init__(self, data: bytes = b"", ended: bool = False) -> None:
        self.data = bytearray(data)
        self.at = 0
        self.ended = ended

    def peek(self) -> Reading[bytes]:
        """Returns the next byte, or nothing at the end."""
        while self.at == len(self.data) and not self.ended:
            yield
        return bytes(self.data[self.at : self.at + 1])

    def only_space_follows(self) -> Reading[bool]:
        """Returns whether all the rest is space, without taking it."""
        start = self.at
        yield from self.run(SPACE)
        end, self.at = self.at, start
        return end == len(self.data)

    def choose(self, options: Collection[bytes]) -> Reading[bytes | None]:
        """Takes the longest of `options` that comes next."""
        longest = max(map(len, options), default=0)
        while True:
            rest = bytes(self.data[self.at : self.at + longest])
            options = [option for option in options if option.startswith(rest) or rest.startswith(option)]
            if self.ended or all(len(option) <= len(rest) for option in options):
                found = max((option for option in options if rest.startswith(option)), key=len, default=None)
                self.at += len(found or b"")
                return found
            yield

    def expect(self, *options: bytes) -> Reading[bytes]:
        """Takes the longest of `options` that comes next, and raises `Unreadable` if none does."""
        if (found := (yield from self.choose(options))) is None:
            raise Unreadable
        return found

    def run(self, pattern: re.Pattern[bytes]) -> Reading[bytes]:
        """Takes all that `pattern`, a repeated class of bytes, matches."""
        start = self.at
        while True:
            if found := pattern.match(self.data, self.at):
                self.at = found.end()
            if self.at < len(self.data) or self.ended:
                return bytes(self.data[start : self.at])
            yield

    def match(self, pattern: re.Pattern[bytes]) -> Reading[re.Match[bytes] | None]:
        """Waits for `pattern`, where the grammar allows only it or the turn's end. The first match counts."""
        while not (found := pattern.match(bytes(self.data[self.at :]))):
            if self.ended:
                return None
            yield
        self.at += found.end()
        return found

    def until(self, stops: Collection[bytes], emit: Callable[[bytes], object]) -> Reading[bytes | None]:
        """Takes the first of `stops`, or everything if none comes. What precedes it goes to `emit` as it arrives."""
        starts = re.compile(b"|".join(sorted({re.escape(stop[:1]) for stop in stops})) or b"(?!)")
        while True:
            end, stop = self._first(stops, starts)
            if end > self.at:
                emit(bytes(self.data[self.at : end]))
            self.at = end + len(stop or b"")
            if stop or self.ended:
                return stop
            yield

    def _first(self, stops: Collection[bytes], starts: re.Pattern[bytes]) -> tuple[int, bytes | None]:
        """Returns where the first of `stops` begins, and the longest there. Without one, how far none can begin."""
        data, at = self.data, self.at
        while found := starts.search(data, at):
            at, left = found.start(), len(data) - found.start()
            if not self.ended and any(len(stop) > left and stop.startswith(data[at:]) for stop in stops):
                return at, None
            if whole := [stop for stop in stops if data.startswith(stop, at)]:
                return at, max(whole, key=len)
            at += 1
        return len(data), None

    def text_until(self, stops: Collection[bytes]) -> Reading[tuple[str, bytes]]:
        """Returns the text before the first of `stops`, which must come, and that stop."""
        text = bytearray()
        if (stop := (yield from self.until(stops, text.extend))) is None:
            raise Unreadable
        return text.decode(), stop
