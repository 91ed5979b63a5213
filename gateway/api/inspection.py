"""What the model would see of a request, and why a call was repaired: for `surecall inspect` and the playground."""

import json
import sys
from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import asdict, dataclass, field
from typing import Any

from starlette.types import Message

from gateway.api import APIS, wire
from gateway.api.base import Api
from gateway.api.replying.report import HEADER_PREFIX, ReplyReport
from gateway.config import Config, ModelConfig
from gateway.errors import ContextLengthExceeded, ModelNotFound, Unsupported
from gateway.prompt.checkpoint import Checkpoint
from gateway.service import images
from gateway.service.context import RequestContext
from gateway.service.models.engines import source_of
from gateway.service.models.loading import ModelFiles, base_of, load_files, load_selector
from gateway.service.models.registry import Models
from gateway.turn.plan import Plan, Planner
from gateway.types import Event, Repair, Request

EXPLAIN_HEADER = HEADER_PREFIX + "explain"


@dataclass(frozen=True)
class Inspection:
    model: str
    format: str
    prompt: str
    prompt_tokens: int
    grammar: str
    callable_tools: list[str]
    left_out: str
    left_to_validator: list[str]

    def __str__(self) -> str:
        sections = {
            "Model": self.model,
            "Format": self.format,
            f"Prompt ({self.prompt_tokens} tokens)": self.prompt,
            "Grammar": self.grammar,
            "Left out": self.left_out or "nothing",
            "Left to the validator": "\n".join(self.left_to_validator) or "nothing",
        }
        return "\n\n".join(f"== {title}\n{text}" for title, text in sections.items())


def translate(data: Any, api: Api | None = None) -> tuple[str, Request]:
    """The model that a body names, and its request. Without `api`, the body's fields tell which it is written for."""
    if isinstance(data, dict):
        data.setdefault("model", "gpt-4o")
        api = api or next((api for api in APIS if api.recognises(data)), None)
    read = (api or APIS[-1]).translate
    assert read
    return read(data)


async def report(body: bytes, api: Api | None, model: str | None, config: Config) -> str:
    """With no gateway running. Only the tokenizer is loaded."""
    named, request = translate(wire.decode(body), api)
    models = Models(config)
    try:
        entry = models.resolve(model or named, task="chat")
    except ModelNotFound:
        entry = ModelConfig(name=model or named)
    files = load_files(entry, Checkpoint.load(source_of(base_of(entry, config))))
    if (prompter := files.prompter) is None:
        raise Unsupported(f"The model {entry.name!r} cannot chat.")
    request = await images.load_images(request, prompter.vision is not None, (), config)
    # A prompt that is too long is the one most worth seeing, so the context counts only where it is fitted to.
    context = ((request.fit or entry.fit_context) and entry.context_length) or sys.maxsize
    async with aclosing(models.workers):
        planner = Planner(
            prompter, models.schemas, lambda: context, entry, config.limits.tools, load_selector(entry, config)
        )
        return str(_inspection(entry.name, files, await planner.plan(request)))


async def of_served(context: RequestContext, name: str, request: Request) -> Inspection:
    """On a running gateway, as the caller's key may ask it."""
    served = await context.admit(name, "chat")
    assert served.chat
    planner, request = served.chat.planner, await context.prepare(served, request)
    try:
        plan = await planner.plan(request)
    except ContextLengthExceeded:
        if served.config.select_tools:  # a planner without the selector would show tools that the model never gets
            raise
        most_tools = context.service.config.limits.tools
        unbounded = Planner(planner.prompter, planner.schemas, lambda: sys.maxsize, served.config, most_tools)
        plan = await unbounded.plan(request)
    return _inspection(served.config.name, served.files, plan)


def _inspection(model: str, files: ModelFiles, plan: Plan) -> Inspection:
    prompter, shape = files.prompter, plan.grammar.spec
    assert prompter
    deferred = [f"{name}: {what}" for name, schema in shape.tools for what in schema.deferred]
    deferred += [f"answer: {what}" for what in shape.answer.deferred] if shape.answer else []
    return Inspection(
        model=model,
        format="\n".join([prompter.summary, *(f"Passed over: {failure}" for failure in prompter.failures)]),
        prompt=str(files.checkpoint.tokenizer.decode(plan.prompt, clean_up_tokenization_spaces=False)),
        prompt_tokens=plan.length,
        grammar=plan.grammar.lark.rstrip(),
        callable_tools=[name for name, _ in shape.tools],
        left_out=ReplyReport(plan.omissions).texts().get("omitted", ""),
        left_to_validator=deferred,
    )


@dataclass
class Explaining(RequestContext):
    """An exchange whose event stream tells of each repair in full, with the value that a header may not quote.

    It does so in comments, `: repair {...}`, which every API's clients pass over.
    """

    _unsent: list[Repair] = field(default_factory=list)
    _is_event_stream: bool = False

    @staticmethod
    def is_asked(headers: Mapping[str, str]) -> bool:
        return headers.get(EXPLAIN_HEADER, "").lower() in ("true", "on", "1")

    async def record(self, event: Event) -> None:
        await super().record(event)
        if isinstance(event, Repair):
            self._unsent.append(event)

    def annotated(self, message: Message) -> Message:
        """Each part of a stream's body holds whole events, so a comment may go before it."""
        if message["type"] == "http.response.start":
            self._is_event_stream = dict(message["headers"]).get(b"content-type", b"").startswith(b"text/event-stream")
        elif self._is_event_stream and self._unsent:
            comments = "".join(f": repair {json.dumps(asdict(repair))}\n\n" for repair in self._unsent)
            self._unsent.clear()
            return {**message, "body": comments.encode() + message["body"]}
        return message
