"""Finds what a `$ref` points to, inside the schema itself or among the standard meta-schemas. Nothing is fetched."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

from grammars.schema.errors import SchemaError, child

_ROOT = "https://schema.invalid/root"
_MAPS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies")
_DATA = ("enum", "const", "default", "examples", "example")


@dataclass(frozen=True)
class Subschema:
    """A subschema, with the URI that its references are relative to."""

    schema: Any
    pointer: str
    base: str

    def at(self, *steps: str | int) -> "Subschema":
        """Returns the subschema that the keys and indexes in `steps` lead to."""
        subschema = self
        for step in steps:
            schema = subschema.schema[step]
            subschema = Subschema(schema, child(subschema.pointer, step), _rebase(subschema.base, schema))
        return subschema


class References:
    """An index of one schema's resources and anchors."""

    def __init__(self, schema: Any) -> None:
        self.root = Subschema(schema, "", _rebase(_ROOT, schema))
        self._named: dict[tuple[str, str], Subschema] = {}
        self._dynamic: dict[str, dict[str, Subschema]] = {}
        self._index(self.root)

    def resolve(self, reference: str, origin: Subschema, pointer: str) -> Subschema:
        """Returns the target of a `reference` that stands in `origin`. An error names `pointer`."""
        uri, fragment = _split(origin.base, reference)
        if (uri, "") not in self._named and "json-schema.org" in uri:
            self._index_meta_schema(uri)
        if (uri, "") not in self._named:
            raise SchemaError(f"{reference!r} is outside this schema, and remote references are never fetched", pointer)
        # Generators often stamp an `id` on a subschema whose `#/...` references still mean the root.
        bases = (uri, self.root.base) if reference.startswith("#") else (uri,)
        for base in bases:
            if target := self._named.get((base, fragment)) or _follow(self._named[base, ""], fragment):
                return target
        raise SchemaError(f"{reference!r} points to nothing", pointer)

    def dynamic_anchors(self, base: str) -> dict[str, Subschema]:
        """Returns the `$dynamicAnchor`s of a resource. A `$recursiveAnchor` has the empty name."""
        return self._dynamic.get(base, {})

    def _index(self, top: Subschema) -> None:
        for subschema in _subschemas(top):
            schema = subschema.schema
            self._named.setdefault((subschema.base, ""), subschema)
            for anchor in (schema.get("$anchor"), schema.get("$dynamicAnchor"), _identifier(schema).partition("#")[2]):
                if anchor and isinstance(anchor, str) and not anchor.startswith("/"):
                    self._named.setdefault((subschema.base, anchor), subschema)
            dynamic = "" if schema.get("$recursiveAnchor") is True else schema.get("$dynamicAnchor")
            if isinstance(dynamic, str):
                self._dynamic.setdefault(subschema.base, {})[dynamic] = subschema

    def _index_meta_schema(self, uri: str) -> None:
        from jsonschema_specifications import REGISTRY

        if uri in REGISTRY:
            self._index(Subschema(REGISTRY.contents(uri), f"/({uri})", uri))


def _subschemas(subschema: Subschema) -> Iterator[Subschema]:
    """Yields every object that may be a schema, also under unknown keywords such as OpenAPI's `components`."""
    pending = [subschema]
    while pending:
        subschema = pending.pop()
        if isinstance(subschema.schema, list):
            pending += [subschema.at(index) for index in range(len(subschema.schema))]
        elif isinstance(subschema.schema, dict):
            yield subschema
            for key, value in subschema.schema.items():
                if key in _MAPS and isinstance(value, dict):
                    pending += [subschema.at(key, name) for name in value]
                elif key not in _DATA and key != "required" and isinstance(value, dict | list):
                    pending.append(subschema.at(key))


def _follow(subschema: Subschema, fragment: str) -> Subschema | None:
    if not fragment.startswith("/"):
        return None
    try:
        for step in fragment[1:].split("/"):
            key = int(step) if isinstance(subschema.schema, list) else step.replace("~1", "/").replace("~0", "~")
            subschema = subschema.at(key)
    except (LookupError, TypeError, ValueError):
        return None
    return subschema


def _identifier(schema: Any) -> str:
    found = schema.get("$id", schema.get("id")) if isinstance(schema, dict) else None
    return found if isinstance(found, str) else ""


def _rebase(base: str, schema: Any) -> str:
    return _split(base, identifier)[0] if (identifier := _identifier(schema)) else base


def _split(base: str, reference: str) -> tuple[str, str]:
    uri, _, fragment = reference.partition("#")
    try:
        return urldefrag(urljoin(base, uri)).url if uri else base, unquote(fragment)
    except ValueError:
        return uri, fragment
