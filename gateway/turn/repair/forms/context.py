"""What the rules need to know of a conversation. Each part is worked out once, when it is first needed."""

import re
from functools import cached_property

from gateway.turn.repair.forms.amounts import Amount, amounts
from gateway.turn.repair.forms.words import fold, phrase

_ZONE_OF_A_TIME = re.compile(
    r"(?i)(?:\d ?[ap]m|\d:\d\d|zone\W{1,3}(?:is |of )?) ?\(?"
    r"(?:(?:(?:UTC|GMT) ?|(?<=:\d\d)(?=[+-]\d\d:))([+-]\d\d?)(?::?(\d\d))?|UTC|GMT|([a-z]+/[a-z_/-]+))"
)


class Context:
    """A conversation's text, with the amounts, years and time zones that it names."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def phrase(self) -> str:
        return phrase(self.text)

    @cached_property
    def amounts(self) -> list[Amount]:
        """Each distinct amount."""
        return list({(amount.value, amount.unit): amount for amount in amounts(fold(self.text))}.values())

    @cached_property
    def years(self) -> set[int]:
        return set(map(int, re.findall(r"(?<!\d)(?:19|20)\d\d(?!\d)", self.text)))

    @cached_property
    def zones(self) -> set[tuple[str, str, str]]:
        """The zones that follow a time or the word "zone": an offset's hours and minutes, or else an IANA name."""
        return set(_ZONE_OF_A_TIME.findall(self.text))
