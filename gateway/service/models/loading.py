"""Loads one model's files, and puts it together around its engine."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from gateway.config import Config, ModelConfig
from gateway.engines.base import ModelSource
from gateway.engines.supervisor import Supervisor
from gateway.prompt.checkpoint import Checkpoint
from gateway.prompt.prompter import Prompter
from gateway.prompt.selection import Encode, Selector, load_encoder
from gateway.prompt.tokenizer import PromptTokenizer
from gateway.schemas.cache import Schemas
from gateway.service.models import engines
from gateway.tasks.completion import Completer
from gateway.tasks.pooling import Pooler
from gateway.turn.model import Model
from gateway.turn.plan import Planner
from grammars.vocabulary import Vocabulary

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelFiles:
    """All that is read of a model before its weights. It has as much of the rest as its task needs."""

    checkpoint: Checkpoint
    prompter: Prompter | None = None
    vocabulary: Vocabulary | None = None


@dataclass(frozen=True)
class Served:
    """A model with a running engine. It has the parts that its tasks need."""

    config: ModelConfig
    engine: Supervisor[Any, Any]
    files: ModelFiles
    chat: Model | None = None
    completer: Completer | None = None
    pooler: Pooler | None = None

    @property
    def context_length(self) -> int:
        return _context(self.config, self.engine)


def base_of(config: ModelConfig, everyone: Config) -> ModelConfig:
    """The model whose files and engine `config` uses."""
    return next((other for other in everyone.models if other.name == config.base), config)


def embedder(name: str, everyone: Config) -> ModelConfig | None:
    return next((other for other in everyone.models if (other.name, other.task) == (name, "embed")), None)


def load_files(config: ModelConfig, checkpoint: Checkpoint | None = None) -> ModelFiles:
    checkpoint = checkpoint or Checkpoint.load(engines.source_of(config))
    if config.task != "chat":
        return ModelFiles(checkpoint, vocabulary=checkpoint.vocabulary() if config.task == "complete" else None)
    template = config.chat_template.read_text("utf-8-sig") if config.chat_template else None
    prompter = Prompter(checkpoint, config.format, template)
    log.info("Call format of %s: %s", config.name, prompter.summary)
    for failure in prompter.failures:
        log.warning("A call format of %s was passed over: %s", config.name, failure)
    return ModelFiles(checkpoint, prompter, prompter.vocabulary)


def load_selector(
    config: ModelConfig, everyone: Config, served: Callable[[str], Encode] | None = None
) -> Selector | None:
    """Where its model is one of those in `everyone`, `served` gives the way to ask that."""
    if not (selection := config.select_tools):
        return None
    own = embedder(selection.model, everyone)
    if own and served:
        return Selector(selection, served(own.name))
    source = engines.source_of(own) if own else ModelSource(selection.model, None, config.trust_remote_code)
    return Selector(selection, load_encoder(source))


def start_engine(config: ModelConfig, everyone: Config, files: ModelFiles) -> Supervisor[Any, Any]:
    stall, arguments = everyone.limits.engine_stall_seconds, (config, everyone.models, files.checkpoint)
    if speech := files.prompter or files.vocabulary:
        return Supervisor(config.name, partial(engines.start, *arguments, speech), stall)
    return Supervisor(config.name, partial(engines.start_pooling, *arguments), stall)


async def assemble(
    config: ModelConfig,
    everyone: Config,
    files: ModelFiles,
    engine: Supervisor[Any, Any],
    schemas: Schemas,
    served: Callable[[str], Encode],
) -> Served:
    checkpoint, prompter = files.checkpoint, files.prompter
    if files.vocabulary is None:
        return Served(config, engine, files, pooler=Pooler(config.name, checkpoint, engine))
    context, sampling = partial(_context, config, engine), config.sampling.over(checkpoint.sampling)
    adapter, chat = config.name if config.base else None, None
    if prompter:
        selector = await asyncio.to_thread(load_selector, config, everyone, served)
        planner = Planner(prompter, schemas, context, config, everyone.limits.tools, selector)
        settings = config.repairs, config.out_of_bounds, config.max_calls_per_turn, config.stream_arguments
        chat, tokenizer = Model(config.name, planner, engine, sampling, *settings, adapter), prompter.tokenizer
    else:
        tokenizer = await asyncio.to_thread(
            PromptTokenizer, checkpoint.tokenizer.backend_tokenizer, files.vocabulary.controls
        )
    return Served(
        config,
        engine,
        files,
        chat,
        Completer(config.name, checkpoint, files.vocabulary, tokenizer, engine, context, sampling, adapter),
    )


def _context(config: ModelConfig, engine: Supervisor[Any, Any]) -> int:
    """A restarted engine may have another."""
    return min(engine.context_length, config.context_length or engine.context_length)
