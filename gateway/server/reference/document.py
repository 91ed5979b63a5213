"""Puts the OpenAPI description together from the routers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.metadata import metadata
from typing import Any, get_type_hints

from fastapi import APIRouter
from fastapi.routing import APIRoute

from gateway.api import APIS
from gateway.errors import GatewayError
from gateway.server.gate import is_open
from gateway.server.reference import examples, headers, schemas
from gateway.server.reference.operations import OPERATIONS, Operation

Json = dict[str, Any]

_ERROR_TYPES = {api.name: get_type_hints(api.error_body)["return"] for api in APIS}
_IN_PATH = {"in": "path", "required": True, "schema": {"type": "string"}}
_ABOUT = """

Every route takes the key as a bearer token, or in the way of any of the APIs. A gateway that has no keys needs none.

In a request, `null` means the same as leaving a field out. Many fields of other servers are read too, though \
they are not listed. One that would change the output, and that Surecall cannot honour, is refused by name.

The schema under `text/event-stream` is that of each event's `data`."""


def describe(routers: Sequence[APIRouter]) -> Json:
    """Returns the OpenAPI document of `routers`.

    A route that `OPERATIONS` does not list is left out. A test allows that only for pages and their files.
    """
    served = [route for router in routers for route in router.routes if isinstance(route, APIRoute)]
    routes = [route for endpoint in OPERATIONS for route in served if route.endpoint is endpoint]
    used = [type_ for one in OPERATIONS.values() for type_ in (one.request, one.reply, one.event) if type_]
    by_type, components = schemas.of_types([*used, *_ERROR_TYPES.values()])
    paths: defaultdict[str, Json] = defaultdict(dict)
    for route in routes:
        for method in route.methods or ():
            paths[route.path_format][method.lower()] = _operation(route, method, by_type)
    package, keys = metadata("surecall"), dict(_key_schemes())
    return {
        "openapi": "3.1.0",
        "info": {"title": "Surecall", "version": package["Version"], "description": f"{package['Summary']}.{_ABOUT}"},
        # Relative to this document, so that it holds behind a proxy that adds a prefix.
        "servers": [{"url": "."}],
        "security": [{name: []} for name in keys],
        "paths": paths,
        "components": {"schemas": components, "headers": headers.ALL, "securitySchemes": keys},
    }


def _operation(route: APIRoute, method: str, by_type: Mapping[Any, Json]) -> Json:
    operation = OPERATIONS[route.endpoint]
    in_path = [{"name": name, **_IN_PATH, **examples.IN_PATH[name]} for name in route.param_convertors]
    described: Json = {
        "operationId": "_".join([method.lower(), *re.findall(r"\w+", route.path_format)]),
        "tags": [operation.tag],
        "summary": operation.summary,
        "description": operation.about,
        "x-surecall-task": operation.task,
        "parameters": [*in_path, *operation.parameters],
        "responses": _replies(operation, by_type),
    }
    if operation.request:
        example = operation.example or examples.BY_MODEL[operation.request.__name__]
        body = {"schema": by_type[operation.request], "example": example}
        described["requestBody"] = {"required": True, "content": {"application/json": body}}
    if is_open({"path": route.path, "method": method}):
        described["security"] = []
    else:
        described["responses"] |= _errors(route.path_format, operation, by_type)
    return described


def _replies(operation: Operation, by_type: Mapping[Any, Json]) -> Json:
    content = {"text/plain" if operation.reply is str else "application/json": {"schema": by_type[operation.reply]}}
    if operation.event:
        content["text/event-stream"] = {"schema": by_type[operation.event]}
    reply = {"headers": _references([*headers.IDS, *operation.reply_headers]), "content": content}
    unready = {"503": {"description": "Not ready.", **reply}} if operation.unready else {}
    return {"200": {"description": "Success.", **reply}} | unready


def _errors(path: str, operation: Operation, by_type: Mapping[Any, Json]) -> Json:
    """Returns a route's error responses. Where no API claims the route, they follow the client's API."""
    owners = [api for api in APIS if re.match(api.path, path)][:1] or APIS
    bodies = [by_type[type_] for type_ in dict.fromkeys(_ERROR_TYPES[api.name] for api in owners)]
    reply = {
        "headers": _references([*headers.IDS, *headers.RETRY, *operation.reply_headers]),
        "content": {"application/json": {"schema": {"anyOf": bodies} if len(bodies) > 1 else bodies[0]}},
    }
    return {
        "4XX": {"description": f"The request is refused.\n\n{_codes(range(400, 500))}", **reply},
        "5XX": {"description": f"The gateway or its engine failed.\n\n{_codes(range(500, 600))}", **reply},
    }


def _codes(statuses: range) -> str:
    codes: defaultdict[int, set[str]] = defaultdict(set)
    for kind in _with_subclasses(GatewayError):
        codes[kind.status].add(f"`{kind.code}`")
    return "\n".join(f"- {status}: {', '.join(sorted(codes[status]))}" for status in statuses if status in codes)


def _with_subclasses(kind: type[GatewayError]) -> Iterator[type[GatewayError]]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _with_subclasses(subclass)


def _references(names: Iterable[str]) -> Json:
    return {name: {"$ref": f"#/components/headers/{name}"} for name in names}


def _key_schemes() -> Iterator[tuple[str, Json]]:
    for header in (api.key_header for api in reversed(APIS)):
        if header.scheme:
            yield header.scheme, {"type": "http", "scheme": header.scheme.lower()}
        else:
            yield header.name, {"type": "apiKey", "in": "header", "name": header.name}
        if header.query:
            yield header.query, {"type": "apiKey", "in": "query", "name": header.query}
