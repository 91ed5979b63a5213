"""What a reply says beside its content: what was repaired, and what was left out."""

from collections import Counter
from collections.abc import Iterable, Mapping
from urllib.parse import quote

from gateway.types import Omission, Repair

HEADER_PREFIX = "x-surecall-"
NAMES = ("omitted", "repairs")
_MAX_LISTED, _MAX_NAMED = 8, 3
_MAX_NAME = 100
"""These keep a header well within the 4 kB that a proxy may allow."""


class ReplyReport:
    def __init__(self, omissions: Iterable[Omission] = ()) -> None:
        self._omitted: Counter[str] = Counter()
        self._names: dict[str, list[str]] = {}
        self.repairs: list[Repair] = []
        self.leave_out(omissions)

    def leave_out(self, omissions: Iterable[Omission]) -> None:
        for kind, name, _ in omissions:
            self._omitted[kind] += 1
            names = self._names.setdefault(kind, [])
            if name and name not in names and len(names) < _MAX_NAMED:
                names.append(name)

    def texts(self) -> dict[str, str]:
        """By name, those that have something to say."""
        repairs = list(map(_describe, self.repairs[:_MAX_LISTED]))
        if unlisted := Counter(repair.outcome for repair in self.repairs[_MAX_LISTED:]):
            repairs += (f"more={count}; outcome={outcome}" for outcome, count in unlisted.items())
        entries = {"omitted": list(map(self._omission, self._omitted)), "repairs": repairs}
        return {name: ", ".join(entries[name]) for name in NAMES if entries[name]}

    def headers(self) -> dict[str, str]:
        return {HEADER_PREFIX + name: text for name, text in self.texts().items()}

    def _omission(self, kind: str) -> str:
        names = (f"name={_escaped(name)}" for name in self._names.get(kind, ()))
        return "; ".join([f"{kind}={self._omitted[kind]}", *names])


def final_event_fields(texts: Mapping[str, str]) -> dict[str, object]:
    """The field of a stream's last event, since its headers left too early."""
    return {"surecall": dict(texts)} if texts else {}


def _describe(repair: Repair) -> str:
    """It quotes no value, since proxies log headers."""
    parts = ["answer" if repair.tool is None else f"tool={_escaped(repair.tool)}"]
    if repair.field:
        parts.append(f"field={_escaped(repair.field)}")
    return "; ".join([*parts, f"outcome={repair.outcome}", f"tries={repair.tries}"])


def _escaped(text: str) -> str:
    while len(escaped := quote(text[:_MAX_NAME])) > _MAX_NAME:
        text = text[:_MAX_NAME][:-1]
    return escaped
