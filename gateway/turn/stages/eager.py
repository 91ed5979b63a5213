"""Sends a call's arguments as they are written, for clients that ask for it. Its closing brace waits for the check."""

from gateway.errors import ToolCallFailed
from gateway.turn.model import ChatModel
from gateway.turn.repair.repairer import failure
from gateway.turn.validation import CheckedJson, call_id
from gateway.types import Arguments, Call, Request, Tool
from grammars import CompiledSchema
from grammars.turn.spelling import Speller


def eager_tools(model: ChatModel, request: Request) -> set[str]:
    """Returns the tools whose arguments are streamed. A header wins over a tool, and that over the model."""

    def is_eager(tool: Tool) -> bool:
        settings = (request.stream_arguments, tool.eager, model.stream_arguments)
        return next(setting for setting in settings if setting is not None)

    return {tool.name for tool in request.tools if request.streamed and tool.kind == "function" and is_eager(tool)}


class EagerCall:
    """A call whose arguments are sent as they are written.

    What has been sent cannot be repaired. And clients complete partial JSON, so only an error can take it back.
    """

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
        if checked.problems:
            raise failure(checked)
        if not checked.json.startswith(sent):
            raise self.broken("can be read in another way than it was sent")
        return Call(self._id, self._tool, checked.json, sent=len(sent))

    def broken(self, why: str) -> ToolCallFailed:
        return ToolCallFailed(f"The model's call of {self._tool!r} {why}. Do not run it.", tool=self._tool)
