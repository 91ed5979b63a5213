"""Has the model summarize a conversation, so that its client can go on from the summary."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, get_args

from gateway.api.openai.responses import summary
from gateway.api.openai.responses.request import ResponsesRequest
from gateway.api.openai.responses.response import ResponsesEncoder
from gateway.errors import AnswerFailed
from gateway.prompt.images import MARK
from gateway.types import End, Event, Message, Request, Text, ToolOmissionKind

_ASK = (
    "Stop working, and write a summary from which you could go on if all of the above were lost. Give what was asked "
    "and under which rules, what has been done and found, with exact names, paths and values, and what is left to do."
)
_CUT = "\n[The summary was cut short here.]"


def asking_for_summary(request: Request) -> Request:
    """A conversation is compacted when it fills the context, so it may have to be fitted first."""
    # As a user's message it would be the latest turn, and fitting could drop all the work before it.
    messages = (*request.messages, Message("system", _ASK))
    omitted = tuple(omission for omission in request.omitted if omission.kind not in get_args(ToolOmissionKind))
    return Request(
        messages, max_tokens=request.max_tokens, sampling=request.sampling, effort="none", fit=True, omitted=omitted
    )


def kept(messages: list[Message]) -> list[Message]:
    """What people wrote stays beside the summary, word for word. An earlier summary does not."""
    return [m for m in messages if m.role in ("user", "system") and not m.text.startswith(summary.LEAD)]


class CompactionEncoder(ResponsesEncoder):
    """A response whose one item is the summary."""

    def __init__(self, body: ResponsesRequest, request: Request) -> None:
        super().__init__(body, request)
        self._summary: list[str] = []

    def add(self, choice: int, event: Event) -> Iterator[str]:
        if isinstance(event, Text):
            self._summary.append(event.text)
        elif isinstance(event, End):
            if not (text := "".join(self._summary).strip()):
                raise AnswerFailed("The model wrote no summary, so the conversation was not compacted.")
            content = summary.pack(text + (_CUT if event.reason == "length" else ""))
            yield from self._start_item("cmp", type="compaction", encrypted_content=content)
            yield self._stop_item(status="completed")
            yield from super().add(choice, replace(event, reason="stop"))
            if event.reason == "length":
                self._response["incomplete_details"] = {"reason": "max_output_tokens"}


class CompactedEncoder(CompactionEncoder):
    """The reply of `/v1/responses/compact`: the whole history to go on from."""

    def __init__(self, body: ResponsesRequest, request: Request, history: list[Message]) -> None:
        super().__init__(body, request)
        self._kept = kept(history)

    def whole(self) -> dict[str, Any]:
        response = super().whole()
        messages = [
            {
                "id": f"msg_{self._serial}_k{index}",
                "type": "message",
                "status": "completed",
                "role": "user" if message.role == "user" else "developer",
                "content": _parts(message),
            }
            for index, message in enumerate(self._kept)
        ]
        fields = {name: response[name] for name in ("id", "created_at", "usage", "incomplete_details")}
        return fields | {"object": "response.compaction", "output": messages + response["output"]}


def _parts(message: Message) -> list[dict[str, str]]:
    images = {p.mark: {"type": "input_image", "image_url": p.source, "detail": "auto"} for p in message.pictures}
    pieces = [piece.strip("\n") for piece in MARK.split(message.text) if piece.strip()] if images else [message.text]
    return [images.get(piece) or {"type": "input_text", "text": piece} for piece in pieces]
