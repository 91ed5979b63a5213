"""Tools and messages that many tests share."""


def tool(name, description="", **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def named(name):
    return {"type": "function", "function": {"name": name}}


def user(text):
    return [{"role": "user", "content": text}]


FAN = tool("set_fan", "Set the fan speed.", speed={"type": "integer", "minimum": 0, "maximum": 3})
NOTE = tool("save_note", "Save a note.", text={"type": "string"})
WEATHER = tool("get_weather", "Get the current weather in a city.", city={"type": "string"})
TAGS = tool("set_tags", "Set tags.", tags={"type": "array", "items": {"type": "string"}, "uniqueItems": True})
