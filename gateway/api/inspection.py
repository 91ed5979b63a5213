"""What the model would see of a request, for `surecall inspect` and the playground."""

import sys
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from typing import Any

from gateway.api import APIS, wire
from gateway.api.base import Api
from gateway.api.replying.report import ReplyReport
from gateway.config import Config, ModelConfig
from gateway.errors import ContextLengthExceeded, ModelNotFound, Unsupported
from gateway.prompt.checkpoint import Checkpoint
from gateway.service import images
from gateway.service.context import RequestContext
from gateway.service.models.engines import ModelFiles, source_of
from gateway.service.models.loading import base_of, load_files, load_selector
from gateway.service.models.registry import ModelRegistry
from gateway.turn.plan import Plan, Planner
from gateway.types import Request

_EXCESS_TOKENS = 250_000
"""How far past the context a running gateway still shows a prompt. Tokenizing takes 500 bytes for each token."""


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """The prompt and the grammar that a request gives, and what they leave out."""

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


def recognised(data: dict[str, Any]) -> Api:
    """Returns the API that a body's fields tell of."""
    return next((api for api in APIS if api.recognises(data)), APIS[-1])


def translate(data: Any, api: Api | None = None) -> tuple[str, Request]:
    """Returns the model that a body names, and its request. Without `api`, the body's fields tell which it is."""
    if isinstance(data, dict):
        data.setdefault("model", "gpt-4o")
        api = api or recognised(data)
    read = (api or APIS[-1]).translate
    assert read
    return read(data)


async def report(body: bytes, api: Api | None, model: str | None, config: Config) -> str:
    """Returns the text that `surecall inspect` prints. It needs no running gateway, and loads only the tokenizer."""
    named, request = translate(wire.decode_request(body), api)
    models = ModelRegistry(config)
    try:
        entry = models.resolve(model or named, task="chat")[0]
    except ModelNotFound:
        entry = ModelConfig(name=model or named)
    files = load_files(entry, Checkpoint.load(source_of(base_of(entry, config))))
    if (prompter := files.prompter) is None:
        raise Unsupported(f"The model {entry.name!r} cannot chat.")
    request = await images.load_images(request, prompter.vision is not None, (), config)
    # A prompt that is too long is the one most worth seeing, so the context counts only where it is fitted to.
    is_fitted = request.fit or entry.fit_context
    context = (entry.context_length or sys.maxsize) if is_fitted else sys.maxsize
    async with aclosing(models.workers):
        selector = load_selector(entry, config)
        planner = Planner(prompter, models.schemas, lambda: context, entry, config.limits.tools, selector)
        return str(_inspection(entry.name, files, await planner.plan(request)))


async def of_served(context: RequestContext, name: str, request: Request) -> Inspection:
    """Returns the inspection of a request on a running gateway, as the caller's key may ask it."""
    served = await context.admit_chat(name, request)
    model, request = await context.prepare_chat(served, request)
    planner, config = model.planner, served.model_config
    try:
        return _inspection(config.name, served.files, await planner.plan(request))
    except ContextLengthExceeded as error:
        longest, most_tools = error.limit + _EXCESS_TOKENS, context.service.config.limits.tools
        # A planner without the selector would show tools that the model never gets.
        if error.tokens < longest and not config.select_tools:
            unfitted = config.model_copy(update={"fit_context": False})
            roomy = Planner(planner.prompter, planner.schemas, lambda: longest, unfitted, most_tools)
            with suppress(ContextLengthExceeded):
                return _inspection(config.name, served.files, await roomy.plan(replace(request, fit=False)))
        raise


def _inspection(model: str, files: ModelFiles, plan: Plan) -> Inspection:
    prompter, spec = files.prompter, plan.grammar.spec
    assert prompter
    validator_only = [f"{name}: {what}" for name, schema in spec.tools for what in schema.deferred]
    validator_only += [f"answer: {what}" for what in spec.answer.deferred] if spec.answer else []
    return Inspection(
        model=model,
        format="\n".join([prompter.summary, *(f"Passed over: {failure}" for failure in prompter.failures)]),
        prompt=str(files.checkpoint.tokenizer.decode(plan.prompt, clean_up_tokenization_spaces=False)),
        prompt_tokens=plan.length,
        grammar=(plan.withholding or plan).grammar.lark.rstrip(),
        callable_tools=[name for name, _ in spec.tools],
        left_out=ReplyReport(plan.omissions).texts().get("omitted", ""),
        left_to_validator=validator_only,
    )
