"""Reads YAML as the JSON that it looks like. `NO`, `12:30`, `01234` and `2025-03-01` are strings."""

import re
from functools import cache
from typing import Any

import yaml

from gateway import exact_json
from gateway.client import files
from grammars.schema.validator import unique_keys

_MAX_VALUES = 20_000_000
"""The most values in a file once its aliases are written out."""
_TAG = "tag:yaml.org,2002:"
_INTEGER = "-?(0|[1-9][0-9]*)"
_SCALARS = {
    "null": "null|Null|NULL|~|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": _INTEGER,
    "float": _INTEGER + r"(\.[0-9]+)?([eE][-+]?[0-9]+)?",
    "merge": "<<",
}


class _Loader(yaml.SafeLoader):
    """A loader that knows only JSON's types, keeps every digit, and refuses a key that comes twice."""

    def construct_object_of_json(self, node: yaml.MappingNode) -> dict[str, Any]:
        if not all(isinstance(key, yaml.ScalarNode) for key, _ in node.value):
            raise ValueError(f"line {node.start_mark.line + 1}: a key must be text")
        own = [(key.value, value) for key, value in node.value if key.tag != _TAG + "merge"]
        try:
            members = unique_keys(own)
        except ValueError as error:
            raise ValueError(f"line {node.start_mark.line + 1}: {error}") from None
        merged: dict[str, Any] = {}
        for value in (value for key, value in node.value if key.tag == _TAG + "merge"):
            for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                if not isinstance(source, yaml.MappingNode):
                    raise ValueError(f"line {node.start_mark.line + 1}: only mappings can be merged")
                merged = self.construct_object(source, deep=True) | merged
        return merged | {key: self.construct_object(value, deep=True) for key, value in members.items()}


_Loader.yaml_implicit_resolvers = {None: [(_TAG + kind, re.compile(rf"({form})\Z")) for kind, form in _SCALARS.items()]}
_Loader.yaml_constructors = {
    tag: yaml.SafeLoader.yaml_constructors[tag]
    for tag in (None, *(_TAG + kind for kind in ("null", "bool", "int", "str", "seq")))
}
_Loader.add_constructor(_TAG + "map", _Loader.construct_object_of_json)
_Loader.add_constructor(_TAG + "float", lambda _, node: exact_json.decimal(node.value))


def parse(text: str) -> list[Any]:
    """Returns the value of each document. Raises `ValueError` for text that is not such YAML."""

    @cache
    def size(node: yaml.Node) -> int:
        if isinstance(node, yaml.MappingNode):
            return 1 + sum(size(value) for _, value in node.value)
        return 1 + sum(map(size, node.value)) if isinstance(node, yaml.SequenceNode) else 1

    try:
        nodes = list(yaml.compose_all(files.checked(text), _Loader))
        if sum(map(size, nodes)) > _MAX_VALUES:
            raise ValueError(f"it has more than {_MAX_VALUES:,} values")
        return [_Loader("").construct_document(node) for node in nodes]
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise ValueError(f"it is not YAML ({cause})") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
