"""What each route reads and answers. Routes read their bodies by hand, so their signatures do not tell."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, Literal

from typing_extensions import TypedDict

from gateway.api import anthropic, gemini
from gateway.api.anthropic import reply_types as anthropic_types
from gateway.api.anthropic.request import MessagesRequest
from gateway.api.gemini import reply_types as gemini_types
from gateway.api.gemini.request import CountRequest, GeminiRequest
from gateway.api.inspection import Inspection
from gateway.api.openai import chat, completions, pooling, responses
from gateway.api.openai.chat.reply_types import ChatCompletion, ChatEvent
from gateway.api.openai.chat.request import ChatRequest
from gateway.api.openai.completions.reply_types import TextCompletion, TextEvent
from gateway.api.openai.completions.request import CompletionRequest
from gateway.api.openai.pooling.reply_types import Embeddings, Ranking
from gateway.api.openai.pooling.request import EmbeddingRequest, RerankRequest
from gateway.api.openai.responses.reply_types import Compacted, Deleted, Response, ResponsesEvent
from gateway.api.openai.responses.request import ResponsesRequest
from gateway.api.replying.reply_types import OpenAIModel, OpenAIModels
from gateway.server import playground, status
from gateway.server.playground.overview import Overview
from gateway.server.playground.pasted import Reading
from gateway.server.reference import examples, headers
from gateway.types import Task


@dataclass(frozen=True)
class Operation:
    """The entry of one route in the API reference."""

    tag: str
    summary: str
    _: KW_ONLY
    reply: Any
    """The type of its JSON. `str` stands for plain text."""
    request: Any = None
    """The model that parses its body."""
    example: object = None
    """The example of a body that no model parses. Those of the others are in `examples.BY_MODEL`."""
    event: Any = None
    """The type of each event's data, if it can stream."""
    about: str = ""
    task: Task = "chat"
    """What the model in its example must be able to do."""
    parameters: Sequence[Mapping[str, Any]] = ()
    """The parameters beside those in the path."""
    reply_headers: Mapping[str, Any] = field(default_factory=dict)
    unready: bool = False
    """Whether it gives the same reply with a 503 while models are not ready."""


State = Literal["loading", "ready", "down"]


class Live(TypedDict):
    """A sign that the process answers."""

    live: bool


class Ready(TypedDict):
    """A statement of whether the gateway is ready."""

    ready: bool


class Health(Ready):
    """The state of each model, and whether all are ready."""

    models: list[State]


_ALT = {
    "name": "alt",
    "in": "query",
    "description": "With `sse` the reply is server-sent events. Without it, the same chunks come as one JSON array.",
    "schema": {"type": "string", "enum": ["sse"]},
}
_BY_CLIENT = (
    "The reply has Gemini's shape under `/v1beta` or with `x-goog-api-key`, Anthropic's with `anthropic-version`, "
    "and otherwise OpenAI's."
)

_ModelList = OpenAIModels | anthropic_types.AnthropicModels | gemini_types.GeminiModels
_ModelCard = OpenAIModel | anthropic_types.AnthropicModel | gemini_types.GeminiModel
_REPORTED = headers.REPAIRS | headers.FALLBACK | headers.OMITTED | headers.QUOTAS
_turn = partial(Operation, parameters=headers.TURN_SETTINGS, reply_headers=_REPORTED)
_openai_turn = partial(_turn, "OpenAI")
_metered = partial(Operation, reply_headers=headers.QUOTAS)
_models = partial(Operation, "Models", about=_BY_CLIENT)
_pasted = partial(Operation, "Playground", request=Any, reply=Reading)


def _pooled(summary: str, task: Task, request: Any, reply: Any) -> Operation:
    """Returns the operation of a route that needs an embedder or a reranker."""
    about, sent = f"It needs a model with `task: {task}`.", headers.OMITTED | headers.QUOTAS
    return Operation("Retrieval", summary, request=request, reply=reply, about=about, task=task, reply_headers=sent)


OPERATIONS: dict[Callable[..., Any], Operation] = {
    chat.create: _openai_turn("Create a chat completion", request=ChatRequest, reply=ChatCompletion, event=ChatEvent),
    responses.create: _openai_turn("Create a response", request=ResponsesRequest, reply=Response, event=ResponsesEvent),
    responses.compact: _openai_turn("Summarize a conversation", request=ResponsesRequest, reply=Compacted),
    responses.retrieve: Operation("OpenAI", "Get a stored response", reply=Response),
    responses.delete: Operation("OpenAI", "Delete a stored response", reply=Deleted),
    completions.create: _metered(
        "OpenAI", "Continue a text", request=CompletionRequest, reply=TextCompletion, event=TextEvent, task="complete"
    ),
    anthropic.create: _turn(
        "Anthropic",
        "Create a message",
        request=MessagesRequest,
        reply=anthropic_types.AnthropicMessage,
        event=anthropic_types.AnthropicEvent,
    ),
    anthropic.count_tokens: _metered(
        "Anthropic", "Count a request's tokens", request=MessagesRequest, reply=anthropic_types.InputTokens
    ),
    gemini.generate: _turn("Gemini", "Generate content", request=GeminiRequest, reply=gemini_types.GeminiResponse),
    gemini.stream_generate: _turn(
        "Gemini",
        "Generate content as a stream",
        request=GeminiRequest,
        reply=list[gemini_types.GeminiEvent],
        event=gemini_types.GeminiEvent,
        parameters=(_ALT, *headers.TURN_SETTINGS),
    ),
    gemini.count_tokens: _metered(
        "Gemini",
        "Count a request's tokens",
        request=CountRequest,
        reply=gemini_types.TotalTokens,
        about="The request may also stand inside `generateContentRequest`.",
    ),
    pooling.embed: _pooled("Embed texts", task="embed", request=EmbeddingRequest, reply=Embeddings),
    pooling.rerank: _pooled("Rank documents for a query", task="rerank", request=RerankRequest, reply=Ranking),
    status.list_models: _models("List the models that this key may use", reply=_ModelList),
    status.get_model: _models("Get a model by its name or an alias", reply=_ModelCard),
    status.health: Operation("Operations", "Whether every model is ready", reply=Health, unready=True),
    status.ready: Operation("Operations", "Whether any model is ready", reply=Ready, unready=True),
    status.live: Operation("Operations", "Whether the process can work", reply=Live, unready=True),
    status.metrics: Operation("Operations", "Metrics in Prometheus's format", reply=str),
    playground.states: Operation("Playground", "The state of each model that this key may use", reply=Overview),
    playground.inspect: _metered(
        "Playground", "Show the prompt and the grammar that a request gives", request=ChatRequest, reply=Inspection
    ),
    playground.as_chat_body: Operation(
        "Playground", "Write a request as Chat Completions, for a case", request=ChatRequest, reply=dict[str, Any]
    ),
    playground.tools: _pasted(
        "Read tools, and locate their problems",
        example=examples.BY_MODEL["ChatRequest"],
        about="It takes a request of any chat API, or only its `tools`.",
    ),
    playground.answer_schema: _pasted("Locate the problems of an answer's JSON Schema", example=examples.SCHEMA),
}
"""The description of each route, by the function that serves it, in the order of the page."""
