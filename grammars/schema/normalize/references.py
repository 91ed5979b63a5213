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
        place = self
        for step in steps:
            schema = place.schema[step]
            place = Subschema(schema, child(place.pointer, step), _rebase(place.base, schema))
        return place


class References:
    def __init__(self, schema: Any) -> None:
        self.root = Subschema(schema, "", _rebase(_ROOT, schema))
        self._named: dict[tuple[str, str], Subschema] = {}
        self._dynamic: dict[str, dict[str, Subschema]] = {}
        self._index(self.root)

    def resolve(self, reference: str, place: Subschema, pointer: str) -> Subschema:
        uri, fragment = _split(place.base, reference)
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
        """The `$dynamicAnchor`s of a resource. A `$recursiveAnchor` has the empty name."""
        return self._dynamic.get(base, {})

    def _index(self, top: Subschema) -> None:
        for place in _subschemas(top):
            schema = place.schema
            self._named.setdefault((place.base, ""), place)
            for anchor in (schema.get("$anchor"), schema.get("$dynamicAnchor"), _identifier(schema).partition("#")[2]):
                if anchor and isinstance(anchor, str) and not anchor.startswith("/"):
                    self._named.setdefault((place.base, anchor), place)
            dynamic = "" if schema.get("$recursiveAnchor") is True else schema.get("$dynamicAnchor")
            if isinstance(dynamic, str):
                self._dynamic.setdefault(place.base, {})[dynamic] = place

    def _index_meta_schema(self, uri: str) -> None:
        from jsonschema_specifications import REGISTRY

        if uri in REGISTRY:
            self._index(Subschema(REGISTRY.contents(uri), f"/({uri})", uri))


def _subschemas(place: Subschema) -> Iterator[Subschema]:
    """Unknown keywords are searched too, since OpenAPI keeps its schemas under `components`."""
    pending = [place]
    while pending:
        place = pending.pop()
        if isinstance(place.schema, list):
            pending += [place.at(index) for index in range(len(place.schema))]
        elif isinstance(place.schema, dict):
            yield place
            for key, value in place.schema.items():
                if key in _MAPS and isinstance(value, dict):
                    pending += [place.at(key, name) for name in value]
                elif key not in _DATA and key != "required" and isinstance(value, dict | list):
                    pending.append(place.at(key))


def _follow(place: Subschema, fragment: str) -> Subschema | None:
    if not fragment.startswith("/"):
        return None
    try:
        for step in fragment[1:].split("/"):
            place = place.at(
                int(step) if isinstance(place.schema, list) else step.replace("~1", "/").replace("~0", "~")
            )
    except (LookupError, TypeError, ValueError):
        return None
    return place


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
