"""What a reply says beside its content: what was repaired, and what was left out."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from urllib.parse import quote

from gateway.api.replying.reply_types import Noted, Notes
from gateway.types import Omission, Repair

HEADER_PREFIX = "x-surecall-"
EXPLAIN_HEADER = HEADER_PREFIX + "explain"
NAMES = ("omitted", "repairs")
_MAX_LISTED, _MAX_NAMED = 8, 3
_MAX_NAME = 100
"""The limits that keep a header well within the 4 kB that a proxy may allow."""


class ReplyReport:
    """The omissions and repairs of one request, which its reply lists in headers."""

    def __init__(self, omissions: Iterable[Omission] = ()) -> None:
        self._omitted: Counter[str] = Counter()
        self._names: dict[str, list[str]] = {}
        self.repairs: list[Repair] = []
        self.leave_out(omissions)

    def leave_out(self, omissions: Iterable[Omission]) -> None:
        """Counts `omissions` by kind, and keeps the first few names of each kind."""
        for kind, name, _ in omissions:
            self._omitted[kind] += 1
            names = self._names.setdefault(kind, [])
            if name and name not in names and len(names) < _MAX_NAMED:
                names.append(name)

    def texts(self) -> Notes:
        """Returns the text of each part of the report that is not empty."""
        texts: Notes = {}
        if self._omitted:
            texts["omitted"] = ", ".join(map(self._omission, self._omitted))
        if self.repairs:
            unlisted = Counter(repair.outcome for repair in self.repairs[_MAX_LISTED:])
            counts = (f"more={count}; outcome={outcome}" for outcome, count in unlisted.items())
            texts["repairs"] = ", ".join([*map(_describe, self.repairs[:_MAX_LISTED]), *counts])
        return texts

    def headers(self) -> dict[str, str]:
        """Returns the report as `x-surecall-*` headers."""
        return {HEADER_PREFIX + name: str(text) for name, text in self.texts().items()}

    def final_event_fields(self) -> Noted:
        """Returns the report as a field of a stream's last event, since the stream's headers left too early."""
        texts = self.texts()
        return {"surecall": texts} if texts else {}

    def _omission(self, kind: str) -> str:
        names = (f"name={_escaped(name)}" for name in self._names.get(kind, ()))
        return "; ".join([f"{kind}={self._omitted[kind]}", *names])


def repair_comments(repair: Repair, request_headers: Mapping[str, str]) -> list[str]:
    """Returns the event stream's comment that explains `repair` in full, if the request asks for that.

    It has the value that a header may not quote, and every API's clients pass over comments.
    """
    is_asked = request_headers.get(EXPLAIN_HEADER, "").lower() in ("true", "on", "1")
    return [f": repair {json.dumps(asdict(repair))}\n\n"] if is_asked else []


def _describe(repair: Repair) -> str:
    """Returns a repair's entry in the header. It quotes no value, since proxies log headers."""
    parts = ["answer" if repair.tool is None else f"tool={_escaped(repair.tool)}"]
    if repair.field:
        parts.append(f"field={_escaped(repair.field)}")
    return "; ".join([*parts, f"outcome={repair.outcome}", f"tries={repair.tries}"])


def _escaped(text: str) -> str:
    while len(escaped := quote(text[:_MAX_NAME])) > _MAX_NAME:
        text = text[:_MAX_NAME][:-1]
    return escaped
