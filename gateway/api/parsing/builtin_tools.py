"""The tools that a client runs, but whose schema its request leaves out, since the vendor's models know it."""

from typing import Any

from gateway.api.parsing.hosted_tools import undated

_TEXT, _COUNT = {"type": "string"}, {"type": "integer", "minimum": 0}
_STRINGS = {"type": "array", "items": _TEXT, "minItems": 1}
_VARIABLES = {"type": "object", "additionalProperties": _TEXT}
_RANGE = {"type": "array", "items": {"type": "integer"}, "minItems": 2, "maxItems": 2}
_FIELDS: dict[str, Any] = {
    "path": _TEXT | {"description": "The file or folder."},
    "view_range": _RANGE | {"description": "view: the first and last line to show, counted from 1. -1 is the end."},
    "file_text": _TEXT | {"description": "create: the file's whole text."},
    "old_str": _TEXT | {"description": "str_replace: the exact text to replace. It must occur once."},
    "new_str": _TEXT | {"description": "The new text."},
    "insert_line": _COUNT | {"description": "insert: the line after which the text goes. 0 is the start."},
    "insert_text": _TEXT | {"description": "insert: the new text."},
    "old_path": _TEXT | {"description": "rename: the present path."},
    "new_path": _TEXT | {"description": "rename: the new path."},
    "diff": _TEXT
    | {
        "description": "For a new file, its lines, each after a +. For an update, hunks that each start with a line "
        "@@, followed by lines that start with a space (unchanged), - (removed) or + (added)."
    },
}
_EDITS = {
    "view": ["path"],
    "create": ["path", "file_text"],
    "str_replace": ["path", "old_str", "new_str"],
    "insert": ["path", "insert_line", "insert_text"],
}
_OLDER_EDITS = _EDITS | {"insert": ["path", "insert_line", "new_str"], "undo_edit": ["path"]}
_MEMORY = _EDITS | {"delete": ["path"], "rename": ["old_path", "new_path"]}
_FILE_OPERATIONS = {"create_file": ["path", "diff"], "update_file": ["path", "diff"], "delete_file": ["path"]}


def _object(*required: str, **properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(required)}


def _commands(selector: str, needs: dict[str, list[str]], *optional: str) -> dict[str, Any]:
    """Returns the schema of a tool whose field `selector` picks a command, each with the fields that it `needs`.

    All fields stand side by side, since some templates show the model nothing inside a union.
    """
    fields = {name: _FIELDS[name] for names in (*needs.values(), optional) for name in names}
    cases = [{"properties": {selector: {"const": command}}, "required": names} for command, names in needs.items()]
    return _object(selector, **{selector: {"type": "string", "enum": list(needs)}}, **fields) | {"anyOf": cases}


_EDITOR = "Views, creates and edits text files."
_ANTHROPIC = {
    "bash": (
        "Runs a command in a bash session that keeps its state, or restarts that session.",
        _object(command=_TEXT, restart={"type": "boolean"})
        | {"anyOf": [{"required": ["command"]}, {"required": ["restart"]}]},
    ),
    "text_editor": (_EDITOR, _commands("command", _EDITS, "view_range")),
    "text_editor_20241022": (_EDITOR, _commands("command", _OLDER_EDITS, "view_range")),
    "text_editor_20250124": (_EDITOR, _commands("command", _OLDER_EDITS, "view_range")),
    "memory": (
        "Keeps notes from one conversation to the next, as files under /memories. View that folder before a task.",
        _commands("command", _MEMORY, "view_range"),
    ),
}
OPENAI = {
    "shell": (
        "Runs shell commands, one after another.",
        _object("commands", commands=_STRINGS, timeout_ms=_COUNT, max_output_length=_COUNT),
    ),
    "local_shell": (
        'Runs a program. `command` is its name and its arguments, such as ["bash", "-lc", "ls"].',
        _object("command", command=_STRINGS, working_directory=_TEXT, timeout_ms=_COUNT, env=_VARIABLES),
    ),
    "apply_patch": ("Creates, updates or deletes one file.", _commands("type", _FILE_OPERATIONS)),
}
"""The description and schema of each of OpenAI's tools, by its kind."""


def anthropic(kind: str) -> tuple[str, dict[str, Any]] | None:
    """Returns the description and schema of one of Anthropic's tools, whose `kind` ends in its version's date."""
    return _ANTHROPIC.get(kind) or _ANTHROPIC.get(undated(kind))
