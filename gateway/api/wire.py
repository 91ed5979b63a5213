"""Reading a request's body and credentials, the same way for every API."""

import json
import re
from typing import Any, TypeVar

from fastapi import Request
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from gateway.errors import InvalidRequest
from gateway.types import Sampling

M = TypeVar("M", bound=BaseModel)

_ESCAPED_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Wire(BaseModel):
    """Part of a request. Unknown fields are kept, and null means the same as leaving a field out."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data

    @property
    def extra(self) -> dict[str, Any]:
        return self.model_extra or {}

    def sampling(self) -> Sampling:
        return validate(Sampling, {key: value for key, value in self.extra.items() if key in Sampling.model_fields})


def parse(shape: type[M], body: bytes) -> M:
    try:
        data = json.loads(body.decode("utf-8-sig"))
        if _ESCAPED_SURROGATE.search(body):  # JavaScript clients cut emoji in half when they shorten a string
            data = json.loads(_SURROGATE.sub("\ufffd", json.dumps(data, ensure_ascii=False)))
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"The request body is not valid JSON: {error}") from None
    return validate(shape, data)


def validate(shape: type[M], data: Any) -> M:
    try:
        return shape.model_validate(data)
    except ValidationError as error:
        located = [(_path(data, e["loc"], e["type"] == "missing"), e["msg"]) for e in error.errors()]
        path, problem = max(located, key=lambda entry: len(entry[0]))
        raise InvalidRequest(f"{path or 'The body'}: {problem.removeprefix('Value error, ')}", path or None) from None


def _path(data: Any, location: tuple[int | str, ...], missing: bool) -> str:
    """pydantic's location as the client would write it, without the names of union members."""
    path = ""
    for depth, step in enumerate(location, 1):
        if isinstance(step, int) and isinstance(data, list):
            path, data = f"{path}[{step}]", data[step]
        elif isinstance(data, dict) and (step in data or (missing and depth == len(location))):
            path, data = f"{path}.{step}", data.get(step)
    return path.removeprefix(".")


def client(http: Request) -> str:
    return http.headers.get("x-api-key") or http.headers.get("authorization", "").partition(" ")[2]
