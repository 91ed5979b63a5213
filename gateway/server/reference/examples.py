"""A request for each route, for the reader to try. The default configuration has aliases for their models."""

_ASK = "What is the weather in Paris?"
_TOOL = {"name": "get_weather", "description": "Get the current weather in a city."}
_MESSAGES = [{"role": "user", "content": _ASK}]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_FUNCTION = _TOOL | {"parameters": SCHEMA}
_GEMINI = {
    "contents": [{"role": "user", "parts": [{"text": _ASK}]}],
    "tools": [{"functionDeclarations": [_TOOL | {"parametersJsonSchema": SCHEMA}]}],
}

BY_MODEL = {
    "ChatRequest": {"model": "gpt-4o", "messages": _MESSAGES, "tools": [{"type": "function", "function": _FUNCTION}]},
    "ResponsesRequest": {"model": "gpt-4o", "input": _ASK, "tools": [{"type": "function", **_FUNCTION}]},
    "MessagesRequest": {
        "model": "claude-sonnet-4-5",
        "max_tokens": 256,
        "messages": _MESSAGES,
        "tools": [_TOOL | {"input_schema": SCHEMA}],
    },
    "GeminiRequest": _GEMINI,
    "CountRequest": _GEMINI,
    "CompletionRequest": {"model": "gpt-4o", "prompt": "The capital of France is", "max_tokens": 16},
    # The default configuration has no model for these two.
    "EmbeddingRequest": {"model": "sentence-transformers/all-MiniLM-L6-v2", "input": [_ASK]},
    "RerankRequest": {
        "model": "cross-encoder/ms-marco-MiniLM-L6-v2",
        "query": _ASK,
        "documents": ["It is raining in Paris.", "Bread needs yeast."],
    },
}
"""The example of a body, by the name of the pydantic model that parses it."""

_MODEL = {"description": "A model's name, its source or an alias.", "example": "gpt-4o"}
IN_PATH = {"model": _MODEL, "name": _MODEL, "response_id": {"description": "The `id` of a stored response."}}
"""The description and the example of each parameter in a path."""
