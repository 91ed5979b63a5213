"""Text as words, for comparing what a model wrote with what the conversation says."""

import re
import unicodedata

_WORD = re.compile(r"[a-z]+|[0-9]+|[^_\W]")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


def fold(text: str) -> str:
    """Returns `text` without letter case or accents."""
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text)).casefold()


def words(text: str) -> list[str]:
    """Returns the folded words and numbers of `text`. In a script other than Latin, each character counts as one."""
    return _WORD.findall(fold(text))


def phrase(text: str) -> str:
    """Returns the words of `text` with a space around each, so that `in` finds only whole words."""
    return f" {' '.join(words(text))} "


def name_words(name: str) -> list[str]:
    """Returns the words of an identifier, such as `maxResults` or `max_results`."""
    return words(_CAMEL_HUMP.sub(" ", name))
