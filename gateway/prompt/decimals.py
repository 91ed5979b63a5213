"""Carries a decimal through a chat template with all its digits.

A template would write it as a float, which holds only 17. So an integer that encodes its text stands in for it.
"""

import re
import secrets

_MARK = str(10**30 + secrets.randbelow(10**30))
_STAND_IN = re.compile(rf"{_MARK}(\d+?){_MARK}")
_LONGEST = 1000
"""The longest decimal whose stand-in Python still writes as text."""


def carried(text: str) -> float | int:
    """Returns a JSON decimal as a float, or as a stand-in if a float would change how it is written."""
    if repr(value := float(text)) == text or len(text) > _LONGEST:
        return value
    return int(f"{_MARK}{int.from_bytes(text.encode())}{_MARK}")


def restored(rendered: str) -> str:
    """Returns a template's text with each stand-in replaced by its decimal."""
    return _STAND_IN.sub(_decimal, rendered) if _MARK in rendered else rendered


def _decimal(stand_in: re.Match[str]) -> str:
    return int(stand_in[1]).to_bytes(_LONGEST).lstrip(b"\0").decode()
