"""Sends a call's arguments as they are written, for clients that ask for it. Its closing brace waits for the check."""

import secrets

from gateway.errors import ToolCallFailed
from gateway.turn.repair.check import CheckedJson
from gateway.turn.repair.repairer import failure
from gateway.types import Arguments, Call
from grammars import CompiledSchema
from grammars.turn.spelling import Speller


def call_id() -> str:
    return f"call_{secrets.token_hex(12)}"


class EagerCall:
    """What has been sent cannot be repaired. And clients complete partial JSON, so only an error can take it back."""

    def __init__(self, tool: str, schema: CompiledSchema) -> None:
        self._id = call_id()
        self._tool = tool
        self._speller = Speller(schema.outline, eager=True)
        self._sent: list[str] = []

    @property
    def has_begun(self) -> bool:
        return bool(self._sent)

    def feed(self, text: str) -> Arguments | None:
        piece = "".join(part.text for part in self._speller.feed(text) if not (part.faulty or part.last))
        if not piece:
            return None
        self._sent.append(piece)
        return Arguments(self._id, self._tool, piece)

    def finish(self, checked: CheckedJson) -> Call:
        sent = "".join(self._sent)
        if checked.problem:
            raise failure(checked)
        if not checked.json.startswith(sent):
            raise self.broken("can be read in another way than it was sent")
        return Call(self._id, self._tool, checked.json, sent=len(sent))

    def broken(self, why: str) -> ToolCallFailed:
        return ToolCallFailed(f"The model's call of {self._tool!r} {why}. Do not run it.", tool=self._tool)
