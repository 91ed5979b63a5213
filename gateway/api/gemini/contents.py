"""Gemini's contents, as a conversation."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, AliasGenerator, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel

from gateway.api.parsing.content import Content
from gateway.api.wire import WireModel
from gateway.errors import InvalidRequest
from gateway.types import Call, Message, Omission

LISTED = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
"""Google's server takes one entry in place of a list."""
_NOT_CONTENT = ("thoughtSignature", "mediaResolution", "partMetadata", "videoMetadata")


class Proto(WireModel):
    """Each field has a name in camel case and one in snake case."""

    model_config = ConfigDict(
        alias_generator=AliasGenerator(validation_alias=lambda name: AliasChoices(to_camel(name), name))
    )


class Blob(Proto):
    mime_type: str = ""
    data: str | None = None
    file_uri: str | None = None

    def part(self) -> dict[str, Any]:
        """In the shape that `Content` reads."""
        kind = self.mime_type.lower().partition("/")[0]
        if kind not in ("image", "audio", "video"):
            return {"type": "file", "data": self.data}
        return {"type": kind, "url": self.file_uri if self.data is None else self.data}


class FunctionCall(Proto):
    id: str = ""
    name: str
    args: dict[str, Any] = Field(default_factory=dict)


class FunctionResponse(Proto):
    id: str = ""
    name: str = ""
    response: Any = None
    parts: list["Part"] = Field(default_factory=list)


class Part(Proto):
    text: str | None = None
    thought: bool = False
    inline_data: Blob | None = None
    file_data: Blob | None = None
    function_call: FunctionCall | None = None
    function_response: FunctionResponse | None = None

    def add_to(self, content: Content, param: str) -> None:
        if self.text is not None:
            (content.thoughts if self.thought else content.texts).append(self.text)
        for blob in filter(None, (self.inline_data, self.file_data)):
            content.add(blob.part(), param)
        content.omitted += (Omission("parts", name) for name in self.extra if to_camel(name) not in _NOT_CONTENT)


Parts = Annotated[list[Annotated[Part, BeforeValidator(lambda p: {"text": p} if isinstance(p, str) else p)]], LISTED]


class Turn(Proto):
    role: Annotated[
        Literal["user", "model", "function", "tool", "system", ""],
        BeforeValidator(lambda r: r.lower() if isinstance(r, str) else r),
    ] = ""
    parts: Parts = Field(default_factory=list)


def conversation(turns: Sequence[Turn]) -> Iterator[Message]:
    """Clients keep each chunk of a stream as a turn, so the model's turns in a row are one message."""
    waiting: defaultdict[str, deque[str]] = defaultdict(deque)
    for _, run in groupby(enumerate(turns), lambda entry: "model" if entry[1].role == "model" else entry[0]):
        numbered = list(run)
        parts = [(p, f"contents[{n}].parts[{i}]") for n, turn in numbered for i, p in enumerate(turn.parts)]
        if numbered[0][1].role == "model":
            waiting.clear()
            yield from _reply(parts, waiting)
        else:
            yield from _asked(parts, numbered[0][1].role == "system", waiting)


def _reply(parts: list[tuple[Part, str]], waiting: defaultdict[str, deque[str]]) -> Iterator[Message]:
    content, calls = Content(), []
    for part, param in parts:
        part.add_to(content, param)
        if call := part.function_call:
            calls.append(
                Call(
                    call.id or "call_" + "_".join(re.findall(r"\d+", param)),
                    call.name,
                    json.dumps(call.args, ensure_ascii=False),
                )
            )
            waiting[call.name].append(calls[-1].id)
    content.texts, content.thoughts = ["".join(content.texts)], ["".join(content.thoughts)]
    yield content.message("assistant", tuple(calls))
    yield from (_result(p.function_response, param, waiting) for p, param in parts if p.function_response)


def _asked(parts: list[tuple[Part, str]], is_system: bool, waiting: defaultdict[str, deque[str]]) -> Iterator[Message]:
    content, has_results = Content(), False
    for part, param in parts:
        if part.function_call:
            raise InvalidRequest(f"{param}: only the model's turn can hold calls.", param)
        if part.function_response:
            has_results = True
            yield _result(part.function_response, param, waiting)
        part.add_to(content, param)
    if content != Content() or not has_results:
        yield content.message("system" if is_system else "user")


def _result(result: FunctionResponse, param: str, waiting: defaultdict[str, deque[str]]) -> Message:
    """Without an id, it answers the first call of its name that has no result yet."""
    content, ids = Content(), waiting[result.name]
    if result.response is not None:
        content.texts.append(json.dumps(result.response, ensure_ascii=False))
    for index, part in enumerate(result.parts):
        part.add_to(content, f"{param}.functionResponse.parts[{index}]")
    if result.id in ids:
        ids.remove(result.id)
        return content.message("tool", call_id=result.id, name=result.name)
    return content.message("tool", call_id=ids.popleft() if ids else result.id or None, name=result.name or None)
