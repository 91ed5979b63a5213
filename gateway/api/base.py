"""What the server knows of a wire API."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter
from fastapi import Request as HttpRequest

from gateway.errors import GatewayError
from gateway.service.context import Card
from gateway.types import Request


@dataclass(frozen=True)
class KeyHeader:
    name: str
    scheme: str = ""
    query: str | None = None
    """The parameter of a URL that may hold the key in the header's place."""

    def read(self, http: HttpRequest) -> str:
        value = http.headers.get(self.name, "")
        if self.query and not value and http.scope["query_string"]:
            return http.query_params.get(self.query, "")
        if not self.scheme:
            return value
        scheme, _, key = value.partition(" ")
        return key.strip() if scheme.lower() == self.scheme.lower() else ""

    def __str__(self) -> str:
        return " ".join(filter(None, (f"{self.name}:", self.scheme, "KEY")))


def _listed(cards: list[dict[str, Any]]) -> dict[str, Any]:
    return {"object": "list", "data": cards, "has_more": False}


@dataclass(frozen=True, kw_only=True)
class Api:
    name: str
    router: APIRouter
    path: str
    """A regular expression for the start of its own routes."""
    own_header: str | None = None
    """A header that only its clients send. It claims a route that the APIs share, such as the model list."""
    key_header: KeyHeader
    error_body: Callable[[GatewayError], dict[str, Any]]
    model_card: Callable[[Card], dict[str, Any]]
    model_list: Callable[[list[dict[str, Any]]], dict[str, Any]] = _listed
    recognises: Callable[[dict[str, Any]], bool] = lambda data: False
    """Whether a request body that came with no route looks like one of its own."""
    translate: Callable[[Any], tuple[str, Request]] | None = None
    """The model that a body names and its neutral request, with nothing looked up in the store. Only chats have it."""
