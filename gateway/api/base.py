"""What the server knows of a wire API."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter

from gateway.errors import GatewayError
from gateway.types import Request


@dataclass(frozen=True)
class KeyHeader:
    name: str
    scheme: str = ""

    def read(self, headers: Mapping[str, str]) -> str:
        value = headers.get(self.name, "")
        if not self.scheme:
            return value
        scheme, _, key = value.partition(" ")
        return key.strip() if scheme.lower() == self.scheme.lower() else ""

    def __str__(self) -> str:
        return " ".join(filter(None, (f"{self.name}:", self.scheme, "KEY")))


@dataclass(frozen=True, kw_only=True)
class Api:
    name: str
    router: APIRouter
    path: str
    """All its own routes start with this."""
    own_header: str | None = None
    """A header that only its clients send. It claims a route that the APIs share, such as the model list."""
    key_header: KeyHeader
    error_body: Callable[[GatewayError], dict[str, Any]]
    model_card: Callable[[str, int], dict[str, Any]]
    """An entry of the model list, from a name and a Unix time."""
    recognises: Callable[[dict[str, Any]], bool]
    """Whether a request body that came with no route looks like one of its own."""
    translate: Callable[[Any], tuple[str, Request]]
    """The model that a body names and its neutral request, with nothing looked up in the store."""
