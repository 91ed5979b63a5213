"""Model-written requests for the speed run: plain chats, an agent's ten turns, and JSON answers of 20 fields."""

import json

from gateway.client.completion import Body

CHATS = (
    *("Explain how a heat pump works.", "Write a story about a lighthouse keeper.", "How do I plan a garden?"),
    *("Write a Python function that merges two lists.", "Why is the sky blue?", "Give me tips for sleeping better."),
    *("What causes inflation?", "Summarize the plot of Hamlet.", "How do I boil an egg?", "What is a black hole?"),
    *("Write a short cover letter for a baker.", "Show me a C program that prints a multiplication table."),
)

_CACHE = """import time


class Cache:
    def __init__(self, size=128):
        self.size = size
        self.entries = {}

    def put(self, key, value, seconds=60):
        if len(self.entries) >= self.size:
            del self.entries[next(iter(self.entries))]
        self.entries[key] = (value, time.time() + seconds)

    def get(self, key):
        value, deadline = self.entries[key]
        return value if time.time() < deadline else None
"""
_SETTINGS = "[server]\nhost = localhost\nport = 8080\nworkers = 2\n\n[cache]\nsize = 128\nseconds = 60\n"
_TOOLS = {
    "read_file": ("Returns a file's text.", "path"),
    "edit_file": ("Replaces old_string with new_string in a file.", "path", "old_string", "new_string"),
    "write_file": ("Creates a file.", "path", "content"),
    "bash": ("Runs a command.", "command"),
}


def _edit(old: str, before: str, after: str, path: str = "app/cache.py") -> tuple[str, list[str], str]:
    return "edit_file", [path, old, old.replace(before, after)], "Edited."


_TURNS = {
    "Show me app/cache.py.": ("read_file", ["app/cache.py"], _CACHE),
    "In the constructor's signature, make the default size 512.": _edit("def __init__(self, size=128):", "128", "512"),
    "In the line that stores an entry, use time.monotonic.": _edit(
        "self.entries[key] = (value, time.time() + seconds)", "time.time", "time.monotonic"
    ),
    "Do the same in the line that returns the value.": _edit(
        "return value if time.time() < deadline else None", "time.time", "time.monotonic"
    ),
    "Edit get so that a missing key gives None.": _edit(
        "value, deadline = self.entries[key]", "[key]", ".get(key, (None, 0))"
    ),
    "Now read app/settings.ini.": ("read_file", ["app/settings.ini"], _SETTINGS),
    "Edit the cache section so that its size is 512.": _edit("[cache]\nsize = 128", "128", "512", "app/settings.ini"),
    "Write a copy of the settings to app/production.ini, with 8 workers.": (
        "write_file",
        ["app/production.ini", _SETTINGS.replace("workers = 2", "workers = 8")],
        "Written.",
    ),
    "Write the whole Cache class, as it first was, to app/old_cache.py.": (
        "write_file",
        ["app/old_cache.py", _CACHE],
        "Written.",
    ),
    "Run pytest on tests/test_cache.py.": ("bash", ["pytest tests/test_cache.py"], "4 passed"),
}


def function_tool(name: str, description: str, *keys: str) -> Body:
    return {"type": "function", "function": {"name": name, "description": description, "parameters": _object([*keys])}}


def agent_turns(mark: str) -> list[Body]:
    """The history holds fixed calls, not the model's own, so that every side is asked the same."""
    tools = [function_tool(name, *described) for name, described in _TOOLS.items()]
    history: list[Body] = []
    bodies = []
    for number, (asked, (name, values, result)) in enumerate(_TURNS.items()):
        history.append({"role": "user", "content": asked if number else f"{mark} {asked}"})
        bodies.append({"messages": [*history], "tools": tools, "tool_choice": "auto", "max_tokens": 300})
        call = {"name": name, "arguments": json.dumps(dict(zip(_TOOLS[name][1:], values, strict=True)))}
        history.append(
            {"role": "assistant", "tool_calls": [{"id": f"c{number}", "type": "function", "function": call}]}
        )
        history.append({"role": "tool", "tool_call_id": f"c{number}", "content": result})
    return bodies


_FIELDS = (
    *("title", "property_type", "street", "city", "country", "price", "currency", "bedrooms", "bathrooms", "area_m2"),
    *("floor", "year_built", "heating", "energy_class", "has_balcony", "has_parking", "available_from"),
    *("agent_name", "agent_email", "reference"),
)
_KINDS = dict.fromkeys(("price", "bedrooms", "bathrooms", "area_m2", "floor", "year_built"), "number")
_KINDS |= dict.fromkeys(("has_balcony", "has_parking"), "boolean")
_LISTINGS = (
    '"Bright corner flat by the canal": an apartment at Prinsenweg 41 in Utrecht, Netherlands, for 415000 EUR. It has '
    "2 bedrooms and 1 bathroom on 78 square metres, on floor 3 of a house built in 1996. District heating, energy "
    "class B, a balcony, no parking. Free from 2027-03-01. Ask Sanne Visser, sanne@example.com, about listing UT-2291.",
    "For sale in Porto, Portugal: a townhouse called Casa Azul, on Rua das Flores 108. It was built in 1932 and has a "
    "heat pump and energy class C. You enter on floor 0. There are 4 bedrooms, 3 bathrooms and 164 square metres, with "
    "a garage but no balcony. The price is 589000 EUR, and you can move in on 2027-05-15. The agent is Tiago Moura "
    "(tiago.moura@example.org); quote PT-77810.",
)


def json_answers(mark: str) -> list[Body]:
    """vLLM does not show a model the schema, so the fields stand in the prompt too."""
    system = {"role": "system", "content": f"Describe the listing as JSON with these fields: {', '.join(_FIELDS)}."}
    format_ = {"type": "json_schema", "json_schema": {"name": "listing", "schema": _object([*_FIELDS])}}
    messages = ([system, {"role": "user", "content": f"{mark} {listing}"}] for listing in _LISTINGS)
    return [{"messages": pair, "response_format": format_, "max_tokens": 400} for pair in messages]


def _object(keys: list[str]) -> Body:
    properties = {key: {"type": _KINDS.get(key, "string")} for key in keys}
    return {"type": "object", "properties": properties, "required": keys, "additionalProperties": False}
