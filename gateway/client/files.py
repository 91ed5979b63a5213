"""Reads text files as people save them: with or without a byte order mark, and with any line ends."""

import codecs
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn, TextIO

from gateway import exact_json
from gateway.client.errors import CommandError
from grammars.schema.validator import unique_keys

MAX_LINE = 2**27
"""The most characters in a line, which is four times what a gateway takes by default."""


def open_text(path: Path) -> TextIO:
    """Opens a file of UTF-8, or of the UTF-16 that PowerShell writes. `checked` finds the bytes that are neither."""
    if not path.is_file():
        raise CommandError(f"{path} is not a file")
    with path.open("rb") as file:
        is_wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return path.open(encoding="utf-16" if is_wide else "utf-8-sig", errors="surrogateescape")


def checked(text: str) -> str:
    """Returns text from `open_text`. Raises `ValueError` if it stands for bytes that are not UTF-8."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("it is not UTF-8") from None
    return text


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yields each line that is not blank, with its number."""
    with open_text(path) as file:
        try:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
                if len(line) == MAX_LINE:
                    raise CommandError(f"{path}, line {number}: it has more than {MAX_LINE:,} characters")
                if line := line.lstrip("\ufeff").strip():  # files that were joined have a mark in the middle
                    yield number, line
        except UnicodeError:
            raise CommandError(f"{path} starts as UTF-16, and does not go on so") from None


def parse_json(text: str) -> Any:
    """Returns the value of JSON text, with every digit. Raises `ValueError` where reading would lose anything."""
    try:
        return json.loads(
            checked(text), parse_float=exact_json.decimal, parse_constant=_no_constant, object_pairs_hook=unique_keys
        )
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text else ""
        raise ValueError(f"it is not JSON ({error.msg}: {line}column {error.colno})") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")
