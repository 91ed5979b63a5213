"""`surecall inspect`: what the model would see of a request."""

import sys
from contextlib import aclosing

from gateway.api import wire
from gateway.api.chat.request import ChatRequest
from gateway.config import Config, ModelConfig
from gateway.errors import ModelNotFound
from gateway.model import Models, load_prompter
from gateway.plan import Planner


async def report(body: bytes, model: str | None, config: Config) -> str:
    parsed = wire.parse(ChatRequest, body)
    models = Models(config.models)
    try:
        entry = models.resolve(model or parsed.model)
    except ModelNotFound:
        entry = ModelConfig(name=model or parsed.model)
    checkpoint, prompter = load_prompter(entry)
    async with aclosing(models.workers):
        # No context limit: a prompt that is too long is the one most worth seeing.
        plan = await Planner(prompter, models.schemas, sys.maxsize, entry.max_calls_per_turn).plan(parsed.neutral(""))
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
