"""Which repairs a field allows, by its schema's annotation, the operator's settings and the request."""

import json
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, get_args

from gateway.errors import InvalidSchema
from gateway.types import RepairPolicy, Request
from grammars.schema.fields import POLICY, Field

_STRICTEST_FIRST: tuple[RepairPolicy, ...] = get_args(RepairPolicy)


def policy_of(tool: str | None, field: Field, operators: Mapping[str, RepairPolicy]) -> RepairPolicy | None:
    """Returns the strictest policy that the schema or the operator states for `field`, if either does.

    Of the operator's patterns, such as `bank_*` or `search/limit`, the longest that matches counts.
    """
    place = f"{tool}{field.pointer}"
    patterns = [key for key in operators if tool and (fnmatchcase(place, key) or fnmatchcase(place, f"{key}/*"))]
    stated = {str(field.policy).strip().lower(), operators[max(patterns, key=len)] if patterns else None}
    return next((policy for policy in _STRICTEST_FIRST if policy in stated), None)


def without_policies(request: Request) -> Request:
    """Returns `request` as the model is to see it. It raises for an annotation that names no policy."""
    answer = request.answer
    tools = tuple(replace(tool, parameters=_stripped(tool.parameters, tool.param)) for tool in request.tools)
    answer = answer and replace(answer, schema=_stripped(answer.schema, answer.param))
    return replace(request, tools=tools, answer=answer)


def _stripped(schema: Any, param: str) -> Any:
    if isinstance(schema, list):
        return [_stripped(part, param) for part in schema]
    if not isinstance(schema, dict):
        return schema
    policy = schema.get(POLICY)
    if policy is not None and str(policy).strip().lower() not in _STRICTEST_FIRST:
        raise InvalidSchema(f"{POLICY} is `never`, `same` or `any`, not {json.dumps(policy):.40}.", param)
    return {key: _stripped(part, param) for key, part in schema.items() if key != POLICY}
