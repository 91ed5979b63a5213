"""What each route reads and answers. Routes read their bodies by hand, so their signatures do not tell."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from typing_extensions import TypedDict

from gateway.api import anthropic, gemini
from gateway.api.anthropic import reply_types as message_shapes
from gateway.api.anthropic.request import MessagesRequest
from gateway.api.gemini import reply_types as gemini_shapes
from gateway.api.gemini.request import CountRequest, GeminiRequest
from gateway.api.inspection import Inspection
from gateway.api.openai import chat, completions, pooling, responses
from gateway.api.openai.chat import reply_types as chat_shapes
from gateway.api.openai.chat.request import ChatRequest
from gateway.api.openai.completions import reply_types as completion_shapes
from gateway.api.openai.completions.request import CompletionRequest
from gateway.api.openai.pooling import reply_types as pooling_shapes
from gateway.api.openai.pooling.request import EmbeddingRequest, RerankRequest
from gateway.api.openai.responses import reply_types as response_shapes
from gateway.api.openai.responses.request import ResponsesRequest
from gateway.api.replying import reply_types
from gateway.server import playground, status
from gateway.server.playground.pasted import Reading
from gateway.server.reference import examples, headers


@dataclass(frozen=True)
class Operation:
    tag: str
    summary: str
    reply: Any
    """The type of its JSON. `str` stands for plain text."""
    request: Any = None
    """The model that parses its body."""
    example: Mapping[str, Any] | None = None
    event: Any = None
    """The type of each event's data, if it can stream."""
    about: str = ""
    parameters: Sequence[Mapping[str, Any]] = ()
    """Those beside the path's own."""
    reply_headers: Mapping[str, Any] = field(default_factory=dict)
    unready: bool = False
    """It gives the same reply with a 503, while models are not ready."""


State = Literal["loading", "ready", "down"]


class Live(TypedDict):
    live: bool


class Ready(TypedDict):
    ready: bool


class Health(Ready):
    models: list[State]


_NOTED = headers.REPAIRS | headers.OMITTED | headers.QUOTAS
_TURN: dict[str, Any] = {"parameters": headers.TURN_SETTINGS, "reply_headers": _NOTED}
_POOLED = headers.OMITTED | headers.QUOTAS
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

OPERATIONS: dict[Callable[..., Any], Operation] = {
    chat.create: Operation(
        "OpenAI",
        "Create a chat completion",
        chat_shapes.ChatCompletion,
        ChatRequest,
        examples.CHAT,
        chat_shapes.Event,
        **_TURN,
    ),
    responses.create: Operation(
        "OpenAI",
        "Create a response",
        response_shapes.Response,
        ResponsesRequest,
        examples.RESPONSES,
        response_shapes.Event,
        **_TURN,
    ),
    responses.compact: Operation(
        "OpenAI", "Summarize a conversation", response_shapes.Compacted, ResponsesRequest, examples.RESPONSES, **_TURN
    ),
    responses.retrieve: Operation("OpenAI", "Get a stored response", response_shapes.Response),
    responses.delete: Operation("OpenAI", "Delete a stored response", response_shapes.Deleted),
    completions.create: Operation(
        "OpenAI",
        "Continue a text",
        completion_shapes.TextCompletion,
        CompletionRequest,
        examples.COMPLETION,
        completion_shapes.Event,
        reply_headers=headers.QUOTAS,
    ),
    anthropic.create: Operation(
        "Anthropic",
        "Create a message",
        message_shapes.AnthropicMessage,
        MessagesRequest,
        examples.MESSAGES,
        message_shapes.Event,
        **_TURN,
    ),
    anthropic.count_tokens: Operation(
        "Anthropic",
        "Count a request's tokens",
        message_shapes.InputTokens,
        MessagesRequest,
        examples.MESSAGES,
        reply_headers=headers.QUOTAS,
    ),
    gemini.generate: Operation(
        "Gemini", "Generate content", gemini_shapes.GeminiResponse, GeminiRequest, examples.GEMINI, **_TURN
    ),
    gemini.stream_generate: Operation(
        "Gemini",
        "Generate content as a stream",
        list[gemini_shapes.Event],
        GeminiRequest,
        examples.GEMINI,
        gemini_shapes.Event,
        parameters=(_ALT, *headers.TURN_SETTINGS),
        reply_headers=_NOTED,
    ),
    gemini.count_tokens: Operation(
        "Gemini",
        "Count a request's tokens",
        gemini_shapes.TotalTokens,
        CountRequest,
        examples.GEMINI,
        about="The request may also stand inside `generateContentRequest`.",
        reply_headers=headers.QUOTAS,
    ),
    pooling.embed: Operation(
        "Retrieval",
        "Embed texts",
        pooling_shapes.Embeddings,
        EmbeddingRequest,
        examples.EMBEDDING,
        about="It needs a model with `task: embed`.",
        reply_headers=_POOLED,
    ),
    pooling.rerank: Operation(
        "Retrieval",
        "Rank documents for a query",
        pooling_shapes.Ranking,
        RerankRequest,
        examples.RERANK,
        about="It needs a model with `task: rerank`.",
        reply_headers=_POOLED,
    ),
    status.list_models: Operation(
        "Models",
        "List the models that this key may use",
        reply_types.OpenAIModels | message_shapes.AnthropicModels | gemini_shapes.GeminiModels,
        about=_BY_CLIENT,
    ),
    status.get_model: Operation(
        "Models",
        "Get a model by its name or an alias",
        reply_types.OpenAIModel | message_shapes.AnthropicModel | gemini_shapes.GeminiModel,
        about=_BY_CLIENT,
    ),
    status.health: Operation("Operations", "Whether every model is ready", Health, unready=True),
    status.ready: Operation("Operations", "Whether any model is ready", Ready, unready=True),
    status.live: Operation("Operations", "Whether the process answers", Live),
    status.metrics: Operation("Operations", "Metrics in Prometheus's format", str),
    playground.states: Operation("Playground", "The state of each model that this key may use", dict[str, State]),
    playground.inspect: Operation(
        "Playground",
        "Show the prompt and the grammar that a request gives",
        Inspection,
        ChatRequest,
        examples.CHAT,
        reply_headers=headers.QUOTAS,
    ),
    playground.tools: Operation(
        "Playground",
        "Read tools, and locate their problems",
        Reading,
        Any,
        examples.CHAT,
        about="It takes a tool, a list of tools, an MCP `tools/list` result or a whole request, in any API's shape.",
    ),
    playground.answer_schema: Operation(
        "Playground", "Locate the problems of an answer's JSON Schema", Reading, Any, examples.SCHEMA
    ),
}
"""By the function that serves the route, in the order of the page."""

ERRORS: dict[Callable[..., Any], Any] = {
    chat.API.error_body: reply_types.OpenAIError,
    anthropic.API.error_body: message_shapes.AnthropicError,
    gemini.API.error_body: gemini_shapes.GeminiError,
}
"""By the function that writes the error."""
