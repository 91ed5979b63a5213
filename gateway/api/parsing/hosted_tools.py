"""The types of tool that only a vendor's servers or models can run. Any other unknown type is the client's mistake."""

import re

from gateway.errors import InvalidRequest

_DATE = re.compile(r"_(\d{8}|\d{4}_\d\d_\d\d)\Z")
_KINDS = {
    # OpenAI's
    *("web_search", "web_search_preview", "file_search", "code_interpreter", "image_generation", "mcp", "clock"),
    *("computer", "computer_use", "computer_use_preview", "programmatic_tool_calling", "tool_search", "video_read"),
    # Anthropic's
    *("web_fetch", "code_execution", "advisor", "wait", "mcp_toolset", "browser_toolset", "computer_toolset"),
    *("tool_search_tool_bm25", "tool_search_tool_regex"),
    # Google's, where each is a field of a tool
    *("google_search", "google_search_retrieval", "google_maps", "url_context", "retrieval", "mcp_servers"),
    *("enterprise_web_search", "parallel_ai_search", "exa_ai_search"),
    # xAI's, Groq's, Mistral's, Moonshot's and Alibaba's
    *("x_search", "live_search", "browser_search", "web_search_premium", "document_library", "builtin_function"),
    "web_extractor",
}
_SCHEMA_TYPES = ("object", "array", "string", "number", "integer", "boolean")


def undated(kind: str) -> str:
    """Returns a tool's type without its version's date, as in `bash_20250124` or `web_search_2025_08_26`."""
    return _DATE.sub("", kind)


def is_hosted(kind: str) -> bool:
    return undated(kind) in _KINDS or kind.startswith("openrouter:")


def checked(kind: object, param: str, own: str = "function") -> str:
    """Returns the type of the tool at `param` if it is a hosted tool's, and refuses it otherwise.

    `own` is the API's type for a tool that the client runs.
    """
    if isinstance(kind, str) and is_hosted(kind):
        return kind
    if kind in _SCHEMA_TYPES:
        problem = f"{param} is a bare schema. A tool has a `name`, and holds its schema in a field of its own."
    else:
        problem = f"{param}.type: this API has no tool of type {kind!r:.60}. For one that you run, send `{own}`."
    raise InvalidRequest(problem, f"{param}.type")
