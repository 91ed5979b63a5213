"""What a reply says beside its content: what was left out, repaired, changed or rejected."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, NoReturn, TypeVar
from urllib.parse import quote

from gateway import exact_json
from gateway.api.replying.reply_types import ChangedValue, Noted, Notes, RejectedJson, ScoredJson, ValidCall
from gateway.errors import Rejected
from gateway.types import Call, Changes, Confidence, Handover, Omission, Repair, Usage

Entry = TypeVar("Entry", ChangedValue, RejectedJson, ScoredJson, ValidCall)

HEADER_PREFIX = "x-surecall-"
EXPLAIN_HEADER = HEADER_PREFIX + "explain"
NAMES = ("omitted", "repairs", "fallback")
_MAX_LISTED, _MAX_NAMED = 8, 3
_MAX_NAME = 100
"""The limits that keep a header well within the 4 kB that a proxy may allow."""


class ReplyReport:
    """The report on one request with so many `choices`. Its headers hold no values, and its `surecall` object does."""

    def __init__(
        self, omissions: Iterable[Omission] = (), choices: int = 1, handovers: Sequence[Handover] = ()
    ) -> None:
        self._omitted: Counter[str] = Counter()
        self._names: dict[str, list[str]] = {}
        self.repairs: list[Repair] = []
        self.handovers = handovers
        self.restored = 0
        """The number of messages whose reasoning the gateway put back into the prompt."""
        self.rejected: dict[int, Rejected] = {}
        """The error of each choice that was rejected."""
        self._choices = choices
        self._calls: defaultdict[int, list[Call]] = defaultdict(list)
        self._changes: defaultdict[int, list[ChangedValue]] = defaultdict(list)
        self._scores: defaultdict[int, list[ScoredJson]] = defaultdict(list)
        self.leave_out(omissions)

    def add_call(self, choice: int, call: Call) -> None:
        self._calls[choice].append(call)

    def add_changes(self, choice: int, event: Changes) -> None:
        """Records the changes to a choice's answer, or to the call that it adds next."""
        call = None if event.answer else len(self._calls[choice])
        self._changes[choice] += (
            ChangedValue(call=call, field=field, wrote=_value(wrote), sent=_value(sent), outcome=outcome)
            for field, wrote, sent, outcome in event.changes
        )

    def add_confidence(self, choice: int, event: Confidence) -> None:
        """Records the score of a choice's answer, of its next call that has none yet, or of what it withholds."""
        is_sent_call = event.tool is not None and event.withheld is None
        entry = ScoredJson(
            call=sum(entry["call"] is not None for entry in self._scores[choice]) if is_sent_call else None,
            tool=event.tool,
            score=event.score,
            fields={pointer: {"score": score, "source": source} for pointer, (score, source) in event.fields.items()},
        )
        if event.withheld is not None:
            entry["withheld"] = event.withheld
        self._scores[choice].append(entry)

    def leave_out(self, omissions: Iterable[Omission]) -> None:
        """Counts `omissions` by kind, and keeps the first few names of each kind."""
        for kind, name, _ in omissions:
            self._omitted[kind] += 1
            names = self._names.setdefault(kind, [])
            if name and name not in names and len(names) < _MAX_NAMED:
                names.append(name)

    def texts(self) -> Notes:
        """Returns the text of each header that is not empty."""
        texts: Notes = {}
        if self._omitted:
            texts["omitted"] = ", ".join(map(self._omission, self._omitted))
        if self.repairs:
            unlisted = Counter(repair.outcome for repair in self.repairs[_MAX_LISTED:])
            counts = (f"more={count}; outcome={outcome}" for outcome, count in unlisted.items())
            texts["repairs"] = ", ".join([*map(_describe, self.repairs[:_MAX_LISTED]), *counts])
        if self.handovers:
            texts["fallback"] = ", ".join(
                f"from={_escaped(source)}; to={_escaped(target)}; reason={reason}"
                for source, target, reason in self.handovers
            )
        return texts

    def headers(self) -> dict[str, str]:
        """Returns the report as `x-surecall-*` headers."""
        return {HEADER_PREFIX + name: str(text) for name, text in self.texts().items()}

    def fields(self, spent: Usage | None = None) -> Noted:
        """Returns the report as a field of a body or an event. `spent` is for an error, which has no other usage."""
        notes = self.texts()
        if self.restored:
            notes["restored_reasoning"] = self.restored
        if self._changes and (changes := self._listed(self._changes)):
            notes["changes"] = changes
        if self._scores:
            notes["confidence"] = self._listed(self._scores)
        if self.rejected:
            notes["rejected"] = self._listed({choice: [_rejected(error)] for choice, error in self.rejected.items()})
            if calls := self._listed({choice: self._valid_calls(choice) for choice in self.rejected}):
                notes["calls"] = calls
        if spent:
            notes["usage"] = {"prompt_tokens": spent.prompt, "completion_tokens": spent.completion}
        return {"surecall": notes} if notes else {}

    def _valid_calls(self, choice: int) -> list[ValidCall]:
        earlier = [ValidCall(id=call.id, tool=call.name, json=call.arguments) for call in self._calls[choice]]
        return earlier + [ValidCall(id=None, tool=tool, json=text) for tool, text in self.rejected[choice].later_calls]

    def _listed(self, by_choice: Mapping[int, list[Entry]]) -> list[Entry]:
        """Returns the entries in the order of their choices. Where there are several choices, each names its own."""
        entries: list[Entry] = []
        for choice in sorted(by_choice):
            for entry in by_choice[choice]:
                entries.append(entry.copy())
                if self._choices > 1:
                    entries[-1]["choice"] = choice
        return entries

    def _omission(self, kind: str) -> str:
        names = (f"name={_escaped(name)}" for name in self._names.get(kind, ()))
        return "; ".join([f"{kind}={self._omitted[kind]}", *names])


def _rejected(error: Rejected) -> RejectedJson:
    return {"tool": error.tool, "json": error.json, "message": str(error)}


def _value(text: str | None) -> Any:
    """Returns the value of JSON text. What the model wrote may be no JSON, and is then given as a string."""
    try:
        return None if text is None else json.loads(text, parse_float=exact_json.decimal, parse_constant=_no_constant)
    except (ValueError, RecursionError):
        return text


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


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
