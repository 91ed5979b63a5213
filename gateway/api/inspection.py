"""`surecall inspect`: what the model would see of a request."""

import sys
from contextlib import aclosing

from gateway.api import APIS, wire
from gateway.api.base import Api
from gateway.api.notes import Notes
from gateway.config import Config, ModelConfig
from gateway.errors import ModelNotFound, Unsupported
from gateway.prompt.checkpoint import Checkpoint
from gateway.service import images
from gateway.service.loading import base_of, load_files, load_selector
from gateway.service.models import Models
from gateway.service.starting import source_of
from gateway.turn.plan import Planner
from gateway.types import Request


def _read(body: bytes, api: Api | None) -> tuple[str, Request]:
    data = wire.decode(body)
    if isinstance(data, dict):
        data.setdefault("model", "gpt-4o")
        api = api or next((api for api in APIS if api.recognises(data)), None)
    translate = (api or APIS[-1]).translate
    assert translate
    return translate(data)


async def report(body: bytes, api: Api | None, model: str | None, config: Config) -> str:
    named, request = _read(body, api)
    models = Models(config)
    try:
        entry = models.resolve(model or named, task="chat")
    except ModelNotFound:
        entry = ModelConfig(name=model or named)
    files = load_files(entry, Checkpoint.load(source_of(base_of(entry, config))))
    if (prompter := files.prompter) is None:
        raise Unsupported(f"The model {entry.name!r} cannot chat.")
    request = await images.settled(request, prompter.sight is not None, (), config)
    # A prompt that is too long is the one most worth seeing, so the context counts only where it is fitted to.
    context = ((request.fit or entry.fit_context) and entry.context_length) or sys.maxsize
    async with aclosing(models.workers):
        planner = Planner(
            prompter, models.schemas, lambda: context, entry, config.limits.tools, load_selector(entry, config)
        )
        plan = await planner.plan(request)
    deferred = [f"{name}: {what}" for name, schema in plan.grammar.shape.tools for what in schema.deferred]
    deferred += [f"answer: {what}" for what in plan.grammar.shape.answer.deferred] if plan.grammar.shape.answer else []
    notes = Notes()
    notes.omitted.update(plan.omitted)
    notes.leave_out(plan.left_out)
    sections = {
        "Model": entry.name,
        "Format": "\n".join([prompter.summary, *(f"Passed over: {failure}" for failure in prompter.failures)]),
        f"Prompt ({plan.length} tokens)": files.checkpoint.tokenizer.decode(
            plan.prompt, clean_up_tokenization_spaces=False
        ),
        "Grammar": plan.grammar.lark.rstrip(),
        "Left out": notes.texts().get("omitted", "nothing"),
        "Left to the validator": "\n".join(deferred) or "nothing",
    }
    return "\n\n".join(f"== {title}\n{text}" for title, text in sections.items())
