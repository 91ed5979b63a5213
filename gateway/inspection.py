"""`surecall inspect`: what the model would see of a request."""

import re
import sys
from contextlib import aclosing
from typing import Literal

from gateway.api import wire
from gateway.api.chat.request import ChatRequest
from gateway.api.messages.request import MessagesRequest
from gateway.api.responses.items import conversation
from gateway.api.responses.request import ResponsesRequest
from gateway.config import Config, ModelConfig
from gateway.errors import ModelNotFound
from gateway.model import Models, load_prompter, load_selector
from gateway.plan import Planner
from gateway.types import Request

Api = Literal["chat", "messages", "responses"]


def _read(body: bytes, api: Api | None) -> tuple[str, Request]:
    data = wire.decode(body)
    if isinstance(data, dict):
        data.setdefault("model", "gpt-4o")
        anthropic = "system" in data or re.search(rb'"(input_schema|tool_use_id)"', body)
        api = api or ("responses" if "messages" not in data else "messages" if anthropic else "chat")
    if api == "responses":
        responses = wire.validate(ResponsesRequest, data)
        return responses.model, responses.neutral(conversation(responses.items()))
    parsed = wire.validate(MessagesRequest, data) if api == "messages" else wire.validate(ChatRequest, data)
    return parsed.model, parsed.neutral()


async def report(body: bytes, api: Api | None, model: str | None, config: Config) -> str:
    named, request = _read(body, api)
    models = Models(config)
    try:
        entry = models.resolve(model or named)
    except ModelNotFound:
        entry = ModelConfig(name=model or named)
    checkpoint, prompter = load_prompter(entry)
    # A prompt that is too long is the one most worth seeing, so the context counts only where it is fitted to.
    context = ((request.fit or entry.fit_context) and entry.context_length) or sys.maxsize
    async with aclosing(models.workers):
        planner = Planner(prompter, models.schemas, lambda: context, entry, config.limits.tools, load_selector(entry))
        plan = await planner.plan(request)
    deferred = [f"{name}: {what}" for name, schema in plan.grammar.shape.tools for what in schema.deferred]
    deferred += [f"answer: {what}" for what in plan.grammar.shape.answer.deferred] if plan.grammar.shape.answer else []
    sections = {
        "Model": entry.name,
        "Format": prompter.summary,
        f"Prompt ({len(plan.prompt)} tokens)": checkpoint.tokenizer.decode(
            plan.prompt, clean_up_tokenization_spaces=False
        ),
        "Grammar": plan.grammar.lark.rstrip(),
        "Left to the validator": "\n".join(deferred) or "nothing",
    }
    return "\n\n".join(f"== {title}\n{text}" for title, text in sections.items())
