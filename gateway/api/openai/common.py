"""What Chat Completions and Responses have in common."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, cast

from pydantic import Field

from gateway import types
from gateway.api import wire
from gateway.api.base import KeyHeader
from gateway.api.errors import KINDS
from gateway.api.parsing import tools
from gateway.api.parsing.find_schema import schema_in
from gateway.api.parsing.tools import Described
from gateway.api.wire import WireModel
from gateway.errors import GatewayError
from gateway.service.context import Card
from grammars import custom

KEY_HEADER = KeyHeader("Authorization", "Bearer")
MAX_INPUTS = 2048

_Ids = Annotated[list[Annotated[int, Field(ge=0, strict=True)]], Field(min_length=1)]
_SEVERAL = Field(min_length=1, max_length=MAX_INPUTS)
Inputs = str | Annotated[list[str], _SEVERAL] | _Ids | Annotated[list[_Ids], _SEVERAL]


def error_body(error: GatewayError) -> dict[str, Any]:
    kind = KINDS.get(error.status, "server_error" if error.status >= 500 else "invalid_request_error")
    return {"error": {"message": str(error), "type": kind, "param": error.param, "code": error.code}}


def model_card(card: Card) -> dict[str, Any]:
    ours = {"context_length": card.context_length, "abilities": card.abilities}
    return {"id": card.name, "object": "model", "created": card.created, "owned_by": "surecall", **ours}


def logprobs(scores: Iterable[types.DecodedLogprobs]) -> list[dict[str, Any]]:
    def entry(token: bytes, logprob: float | None) -> dict[str, Any]:
        return {"token": token.decode(errors="replace"), "logprob": logprob, "bytes": list(token)}

    return [
        entry(token, logprob) | {"top_logprobs": [entry(*other) for other in top]} for token, logprob, top in scores
    ]


def usage(spent: Sequence[types.Usage], choices: int) -> dict[str, Any]:
    """Each prompt has so many `choices`, in a row, and counts once."""
    total = types.Usage.total(spent[at : at + choices] for at in range(0, len(spent), choices))
    return {
        "prompt_tokens": total.prompt,
        "completion_tokens": total.completion,
        "total_tokens": total.prompt + total.completion,
        "prompt_tokens_details": {"cached_tokens": total.cached},
        "completion_tokens_details": {"reasoning_tokens": total.reasoning},
    }


class StreamOptions(WireModel):
    include_usage: bool = False


class Grammar(WireModel):
    syntax: Literal["lark", "regex"] = "lark"
    definition: str | None = None


class InputFormat(Grammar):
    """Chat Completions nests the grammar's fields; Responses does not."""

    type: Literal["text", "grammar"] = "text"
    grammar: Grammar | None = None


class Custom(Described):
    format: InputFormat = Field(default_factory=InputFormat)


def custom_tool(entry: dict[str, Any], param: str) -> types.Tool:
    """To the model, a custom tool is a function of one string. Anthropic calls a plain function `custom`."""
    fields, param = tools.flattened(entry, "custom", param)
    if schema_in(fields, param):
        return tools.function(fields, param)
    spec = wire.validate(Custom, fields, param)
    given = spec.format.grammar or spec.format
    grammar = (given.syntax, given.definition or "") if spec.format.type == "grammar" else None
    about = f"Text that matches this {grammar[0]} grammar:\n{grammar[1]}" if grammar else "Free text."
    schema = custom.SCHEMA | {"properties": {"input": {"type": "string", "description": about}}}
    return replace(spec.tool(schema, f"{param}.format"), kind="custom", grammar=grammar)


def custom_arguments(text: str) -> str:
    return json.dumps({"input": text}, ensure_ascii=False)


def custom_input(call: types.Call) -> str:
    return str(json.loads(call.arguments)["input"])


def as_text(arguments: Any) -> str:
    """Some clients put an object where the protocol has its JSON text."""
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def batch_of(given: Inputs) -> Sequence[str] | Sequence[list[int]]:
    """One text, one list of token ids, or several of either, as several."""
    match given:
        case str():
            return [given]
        case [int(), *_]:
            return [cast(list[int], given)]
    return cast(Sequence[str] | Sequence[list[int]], given)
