"""Has the model summarize a conversation, so that its client can go on from the summary."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast, get_args

from gateway.api.openai.responses import summary
from gateway.api.openai.responses.reply_types import Compacted, CompactionItem, InputImage, InputText, KeptMessage
from gateway.api.openai.responses.request import ResponsesRequest
from gateway.api.openai.responses.response import CUT_SHORT, ResponsesEncoder
from gateway.errors import AnswerFailed
from gateway.prompt.images import MARK
from gateway.types import End, Event, Message, Request, Text, ToolChoice, ToolOmissionKind

_ASK = (
    "Stop working, and write a summary from which you could go on if all of the above were lost. Give what was asked "
    "and under which rules, what has been done and found, with exact names, paths and values, and what is left to do."
)
_CUT = "\n[The summary was cut short here.]"


def summary_request(request: Request) -> Request:
    """Returns the request that asks for a summary of `request`'s conversation.

    A conversation is compacted when it fills the context, so it may have to be fitted first.
    """
    # As a user's message it would be the latest turn, and fitting could drop all the work before it.
    messages = (*request.messages, Message("system", _ASK))
    omitted = tuple(omission for omission in request.omitted if omission.kind not in get_args(ToolOmissionKind))
    # With its tools and its effort, the prompt starts as the conversation's last one did, which the engine has cached.
    return Request(
        messages,
        request.tools,
        ToolChoice("none"),
        max_tokens=request.max_tokens,
        sampling=request.sampling,
        effort=request.effort,
        thinking_budget=0,
        template_variables=request.template_variables,
        store=request.store,
        fit=True,
        omitted=omitted,
    )


def kept_messages(messages: list[Message]) -> list[Message]:
    """Returns the messages that stay beside the summary, word for word: what people wrote, but no earlier summary."""
    return [m for m in messages if m.role in ("user", "system") and not m.text.startswith(summary.LEAD)]


class CompactionEncoder(ResponsesEncoder):
    """The `Encoder` of a response whose one item is the summary."""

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
            yield from self._start_item({**self._head("cmp"), "type": "compaction", "encrypted_content": content})
            yield self._stop_item(status="completed")
            yield from super().add(choice, replace(event, reason="stop"))
            if event.reason == "length":
                self._response["incomplete_details"] = CUT_SHORT


class CompactedEncoder(CompactionEncoder):
    """The `Encoder` of `/v1/responses/compact`, whose reply is the whole history to go on from."""

    def __init__(self, body: ResponsesRequest, request: Request, history: list[Message]) -> None:
        super().__init__(body, request)
        self._kept = kept_messages(history)

    def whole(self) -> Compacted:
        messages: list[KeptMessage] = [
            {
                "id": f"msg_{self._serial}_k{index}",
                "type": "message",
                "status": "completed",
                "role": "user" if message.role == "user" else "developer",
                "content": _parts(message),
            }
            for index, message in enumerate(self._kept)
        ]
        return {
            "id": self._response["id"],
            "object": "response.compaction",
            "created_at": self._response["created_at"],
            "usage": self._response["usage"],
            "incomplete_details": self._response["incomplete_details"],
            "output": [*messages, *cast(list[CompactionItem], self._output)],
        }


def _parts(message: Message) -> list[InputText | InputImage]:
    images = {ref.mark: InputImage(type="input_image", image_url=ref.source, detail="auto") for ref in message.pictures}
    pieces = [piece.strip("\n") for piece in MARK.split(message.text) if piece.strip()] if images else [message.text]
    return [images.get(piece) or InputText(type="input_text", text=piece) for piece in pieces]
