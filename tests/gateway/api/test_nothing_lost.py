"""A word in any place of a request that can hold text must reach the prompt, or be reported or refused.

The same sweep for embeddings and reranking is in `openai/test_pooling.py`, which has their models.
"""

import json
from base64 import b64encode
from random import Random

import pytest

from tests.support import wire

W = "$word"
FILE = "$file"
"""The word in base64."""
SCHEMA = {"type": "object", "properties": {"a": {"type": "string", "description": W}}}
SCHEMAS = [SCHEMA, {"properties": {W: {}}}, {"properties": {"a": {"enum": [W, "b"]}}}, {"type": "object", "title": W}]

PARTS = [
    *({"type": kind, "text": W} for kind in ("text", "input_text", "output_text", "reasoning", "novel")),
    W,
    {"type": "refusal", "refusal": W},
    {"type": "thinking", "thinking": W},
    {"type": "thinking", "thinking": [{"type": "text", "text": W}]},
    {"type": "redacted_thinking", "data": W},
    {"type": "novel", "content": [{"type": "text", "text": W}]},
    {"type": "novel", "payload": W},
    {"words": W},
    {"type": "image_url", "image_url": {"url": W}},
    {"type": "input_audio", "input_audio": {"data": W}},
    {"type": "file", "file": {"file_data": f"data:text/plain;base64,{FILE}"}},
    {"type": "file", "file": {"filename": W, "file_data": "YQ=="}},
    {"type": "input_file", "file_data": FILE},
    {"type": "input_file", "file_url": W},
    {"type": "document", "source": {"type": "text", "data": W}},
    {"type": "document", "source": {"type": "content", "content": [{"type": "text", "text": W}]}},
    {"type": "document", "source": {"type": "base64", "media_type": "text/csv", "data": FILE}},
    {"type": "document", "title": W, "source": {"type": "text", "data": "a"}},
    {"type": "document", "context": W, "source": {"type": "text", "data": "a"}},
    {"type": "search_result", "title": W, "source": "a", "content": []},
    {"type": "search_result", "title": "a", "source": "a", "content": [{"type": "text", "text": W}]},
    {"type": "server_tool_use", "name": "web_search", "input": {"query": W}},
    {"type": "web_search_tool_result", "content": [{"type": "web_search_result", "title": W}]},
]
RESULTS = [W, {"a": W}, {W: 1}, [{"a": W}], [{"type": "text", "text": "a", "by": W}], *([part] for part in PARTS)]
RESULTS += [[{"type": "text", "text": "a"}, {"a": W}]]
FIELDS = [
    {"system": W},
    {"system": [{"type": "text", "text": "a"}, {"type": "text", "text": W}]},
    {"instructions": W},
    {"documents": [{"text": W}]},
    {"prompt": {"id": "a", "variables": {"a": W}}},
    {"mcp_servers": [{"name": W}]},
    {"guided_regex": f"{W}|Fine."},
    {"guided_choice": [W, "Fine."]},
    {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "description": W}}},
    {"text": {"format": {"type": "json_schema", "description": W, "schema": {"type": "object"}}}},
    *(
        {"response_format": {"type": "json_object", key: schema}}
        for key in ("schema", "other")
        for schema in SCHEMAS[:3]
    ),
]
TOOLS = [
    *({"name": "f", key: W} for key in ("name", "description")),
    *({"name": "f", key: schema} for key in ("parameters", "input_schema", "arguments") for schema in SCHEMAS[:3]),
    {"name": "f", "parameters": SCHEMAS[3]},
    {"name": "f", "input_examples": [{"a": W}]},
    {"name": "f", "output_schema": SCHEMA},
    {"name": "f", "description": W, "defer_loading": True},
    {"name": "f", "description": W, "parameters": {"$ref": "#/no"}},
    {"type": "custom", "name": "f", "description": W},
    {"type": "namespace", "name": "n", "description": W, "tools": [{"name": "f"}]},
    {"type": "mcp", "server_description": W},
    {"type": "funtion", "name": "f", "description": W},
    SCHEMA,
]
ENTRIES = {
    "chat": [
        *({"role": role, "name": W, "content": "a"} for role in ("user", "assistant", "system")),
        *({"role": "assistant", "content": "a", key: W} for key in ("refusal", "reasoning", "reasoning_content")),
        {"role": "assistant", "reasoning_details": [{"type": "reasoning.text", "text": W}]},
        {"role": "assistant", "audio": {"id": W}},
        {"role": "assistant", "function_call": {"name": "f", "arguments": W}},
        {"role": "assistant", "tool_calls": [{"id": "a", "custom": {"name": "f", "input": W}}]},
        {"role": "user", "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": W}}]},
        {"role": "function", "name": "f", "content": W},
        {"role": "developer", "content": W},
    ],
    "messages": [
        {"role": "user", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {"a": W}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "none", "content": W, "is_error": True}]},
        {"role": "system", "content": [{"type": "tool_addition", "tool": {"definition": {"name": W}}}]},
    ],
    "responses": [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": W}]},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": W}]},
        {"type": "reasoning", "summary": [], "encrypted_content": W},
        {"type": "agent_message", "author": W, "recipient": "a", "content": []},
        {"type": "agent_message", "author": "a", "recipient": "b", "content": [{"type": "input_text", "text": W}]},
        {"type": "custom_tool_call", "call_id": "a", "name": "f", "input": W},
        {"type": "custom_tool_call_output", "call_id": "a", "output": W},
        {"type": "shell_call", "call_id": "a", "action": {"commands": [W]}},
        {"type": "shell_call_output", "call_id": "a", "output": [{"stdout": "", "stderr": W}]},
        {"type": "local_shell_call", "call_id": "a", "action": {"type": "exec", "command": [W], "env": {}}},
        {"type": "local_shell_call_output", "id": "a", "output": W},
        {"type": "apply_patch_call", "call_id": "a", "operation": {"type": "delete_file", "path": W}},
        {"type": "apply_patch_call_output", "call_id": "a", "status": "failed", "output": W},
        {"type": "tool_search_call", "call_id": "a", "arguments": {"query": W}},
        *(
            {"type": kind, "tools": [{"name": "g", "description": W}]}
            for kind in ("tool_search_output", "additional_tools")
        ),
        {"type": "configuration_update", "tools": {"add": [{"name": W}]}},
        {"type": "mcp_call", "arguments": W, "output": "a"},
        {"type": "web_search_call", "action": {"query": W}},
        {"type": "compaction", "encrypted_content": W},
        {"type": "novel", "text": W},
        {"type": "novel", "payload": W},
    ],
    "gemini": [
        {"parts": W},
        {"parts": {"text": W}},
        *({"role": role, "parts": [{"text": W}]} for role in ("function", "tool", "USER")),
        *({"role": role, key: W} for role in ("user", "model") for key in ("text", "content")),
    ],
}

# Gemini shares no part, field or tool with the other APIs.
GEMINI_PARTS = [
    W,
    {"text": W},
    {"text": W, "thought": True},
    {"text": W, "thoughtSignature": "a"},
    {"inlineData": {"mimeType": "text/plain", "data": FILE}},
    {"inline_data": {"mime_type": "text/csv", "data": FILE}},
    {"inlineData": {"mimeType": "audio/wav", "data": FILE}},
    {"fileData": {"mimeType": "application/pdf", "fileUri": W}},
    {"fileData": {"mimeType": "image/png", "fileUri": W}},
    {"executableCode": {"language": "PYTHON", "code": W}},
    {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": W}},
    {"functionCall": {"name": "f", "args": {"a": W}}},
    {"functionResponse": {"name": "f", "response": {"a": W}}},
    {"novel": W},
]
GEMINI_FIELDS = [
    {"systemInstruction": W},
    {"system_instruction": {"parts": [{"text": "a"}, {"text": W}]}},
    {"systemInstruction": {"text": W}},
    *({"systemInstruction": {"parts": [part]}} for part in GEMINI_PARTS),
    {"cachedContent": W},
    {"generationConfig": {"responseMimeType": "text/x.enum", "responseSchema": {"enum": [W, "Fine."]}}},
    *(
        {"generationConfig": {"responseMimeType": "application/json", key: schema}}
        for key in ("responseSchema", "responseJsonSchema")
        for schema in SCHEMAS[:3]
    ),
]
DECLARATIONS = [
    *({"name": "f", key: W} for key in ("name", "description")),
    *({"name": "f", key: schema} for key in ("parameters", "parametersJsonSchema") for schema in SCHEMAS),
    *({"name": "f", key: SCHEMA} for key in ("response", "responseJsonSchema", "input_schema", "arguments")),
    {"name": "f", "description": W, "parameters": {"ref": "#/no"}},
]
GEMINI_TOOLS = [*({"functionDeclarations": [one]} for one in DECLARATIONS), {"fileSearch": {"metadataFilter": W}}]


def surroundings(api, random):
    """Ordinary entries, of which none is ever reported."""
    turns = [[wire.message(api, "user", "Hi.")], [wire.message(api, "assistant", "Hello.")]]
    turns.append(wire.exchange(api, "c", "f", {}, "Done."))
    return [entry for _ in range(random.randrange(3)) for entry in random.choice(turns)]


def requests(api, random):
    parts, fields, tools, other = PARTS, FIELDS, TOOLS, {"name": "other"}
    results = RESULTS
    insertions = [[entry] for entry in ENTRIES[api]]
    if api == "gemini":
        parts, fields, tools, other = GEMINI_PARTS, GEMINI_FIELDS, GEMINI_TOOLS, {"functionDeclarations": other}
        results = [result for result in RESULTS if FILE not in str(result)]  # shown as JSON, so still in base64
        insertions += [[{"parts": [{"functionResponse": {"name": "f", "parts": [part]}}]}] for part in parts[1:]]
    insertions += [[wire.message(api, role, [part])] for part in parts for role in ("user", "assistant", "system")]
    insertions += [wire.exchange(api, "x", "f", {}, result) for result in results]
    insertions += [wire.exchange(api, "x", *call, "a") for call in ((W, {}), ("f", {"a": W}), ("f", {W: [1]}))]
    for entries in insertions:
        body = wire.body(api)
        wire.history(api, body).extend([*surroundings(api, random), *entries, *surroundings(api, random)])
        yield body
    yield from (wire.body(api) | field for field in fields)
    yield from (wire.body(api) | {"tools": random.sample([tool, other], 2)} for tool in tools)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("api", wire.APIS)
def test_every_word_reaches_the_model_or_is_reported_or_refused(model, api, seed):
    random, fates = Random(seed), []
    for body in requests(api, random):
        word = f"w{random.getrandbits(40):x}"
        text = json.dumps(body).replace(W, word).replace(FILE, b64encode(word.encode()).decode())
        model.say(lambda prompt: '{"a": "b"}' if "JSON" in prompt.partition("Go.")[0][:150] else "Fine.")
        reply = model.http.post(wire.path(api, body), content=text)
        assert reply.status_code in (200, 400), (text, reply.text)
        seen = reply.status_code == 200 and word in model.prompt(0)
        assert seen or reply.status_code == 400 or "x-surecall-omitted" in reply.headers, text
        fates.append("seen" if seen else "refused" if reply.status_code == 400 else "reported")
    assert fates.count("seen") > fates.count("reported") > fates.count("refused") > 0


@pytest.mark.parametrize("api", wire.APIS)
def test_an_ordinary_request_reports_nothing(model, api):
    random = Random(0)
    for _ in range(10):
        body = wire.body(api)
        wire.history(api, body).extend(surroundings(api, random))
        assert "x-surecall-omitted" not in model.http.post(wire.path(api, body), json=body).headers


COMPLETION_FIELDS = [
    *({name: W} for name in ("prompt", "suffix", "input", "input_prefix", "input_suffix", "prompt_embeds")),
    *({name: [{"role": "user", "content": W}]} for name in ("messages", "input", "contents")),
    *({name: [{"name": W}]} for name in ("tools", "functions")),
    {"prompt": ["a", W]},
    {"input_extra": [{"text": W}]},
    {"chat_template": W},
    {"chat_template_kwargs": {"a": W}},
    {"tool_choice": {"type": "function", "function": {"name": W}}},
    {"previous_response_id": W},
    *FIELDS,
]


def test_every_word_of_a_completion_reaches_the_model_or_is_refused(model):
    statuses = set()
    for fields in COMPLETION_FIELDS:
        model.say("Fine.")
        reply = model.http.post("/v1/completions", json={"model": "gpt-4o", "prompt": "a"} | fields)
        assert reply.status_code == 400 or any(W in model.prompt(n) for n in range(len(model.jobs))), fields
        statuses.add(reply.status_code)
    assert statuses == {200, 400}


@pytest.mark.parametrize(
    ("name", "asks", "asks_nothing"),
    [
        ("verbosity", "low", "medium"),
        ("text", {"verbosity": "low"}, {}),
        ("reasoning_effort", "high", "none"),
        ("reasoning", {"effort": "low"}, {"enabled": False}),
        ("thinking", {"type": "enabled", "budget_tokens": 9}, {"type": "disabled"}),
        ("enable_thinking", True, False),
        ("thinking_budget", 9, -1),
        ("include_reasoning", False, True),
        ("tool_choice", "required", "none"),
        ("web_search_options", {}, None),
        ("skip_special_tokens", False, True),
    ],
)
def test_a_completion_refuses_a_setting_that_it_cannot_follow(model, name, asks, asks_nothing):
    body = {"model": "gpt-4o", "prompt": "a"}
    assert model.http.post("/v1/completions", json=body | {name: asks}).json()["error"]["param"] == name
    assert model.http.post("/v1/completions", json=body | {name: asks_nothing}).status_code == 200
