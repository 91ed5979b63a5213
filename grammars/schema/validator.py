"""The last word on whether a JSON text matches a schema."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import Any

import jsonschema_rs

from grammars.schema.errors import Problem, child, describe, shorten
from grammars.schema.limits import MAX_NUMBER

_MAX_PROBLEMS = 32
_MAX_MESSAGE = 300
_MAX_CHOICES = 2000
_FORMS = {"date": "YYYY-MM-DD", "time": "hh:mm:ssZ", "date-time": "YYYY-MM-DDThh:mm:ssZ", "duration": "PnDTnHnMnS"}
_QUICK_CHARACTERS = 4000
_UNBOUNDED = re.compile(r'"(\$ref|\$dynamicRef|pattern|patternProperties|regex|unevaluated\w+|multipleOf)"')
"""Without these, each part of a schema meets each part of a value at most once, and briefly."""


@dataclass(frozen=True)
class Validator:
    """Checks JSON text against a schema. A hostile schema can make a check run for long, holding the GIL."""

    schema: str
    """The schema as draft 2020-12 JSON."""

    def is_valid(self, text: str) -> bool:
        try:
            return _validator(self.schema).is_valid(_parse(text))
        except (ValueError, RecursionError):
            return False

    def is_quick(self, text: str) -> bool:
        """Whether `is_valid(text)` is sure to take no more than a few milliseconds."""
        # Every normalized schema starts with one reference.
        return len(self.schema) + len(text) <= _QUICK_CHARACTERS and len(_UNBOUNDED.findall(self.schema)) == 1

    def problems(self, text: str) -> list[Problem]:
        """Returns the first problems of `text`. Under nested unions this can take exponential time and memory."""
        try:
            errors = list(islice(_validator(self.schema).iter_errors(_parse(text)), _MAX_PROBLEMS))
        except (ValueError, RecursionError) as error:
            return [Problem(str(error)[:_MAX_MESSAGE])]
        return list(islice((problem for error in errors for problem in _problems(error)), _MAX_PROBLEMS))

    def explain(self, text: str) -> str:
        """Returns why `text` is invalid, in words that a model can act on."""
        return describe(self.problems(text))


def distance(errors: Sequence[jsonschema_rs.ValidationError], depth: int) -> tuple[bool, bool, int]:
    """Returns how far a value is from a union's branch, given that branch's errors and the value's own depth.

    A branch for another type is farthest, and then one whose constant, such as a discriminator, does not fit.
    """
    places = {(error.kind.name, len(error.instance_path) - depth) for error in errors}
    return bool(places & {("type", 0), ("falseSchema", 0)}), ("const", 1) in places, len(errors)


def _problems(error: jsonschema_rs.ValidationError) -> Iterator[Problem]:
    """Yields what `error` says of single values. A key that is missing or too many is the value at fault."""
    pointer, details = "".join(child("", step) for step in error.instance_path), error.kind.as_dict()
    # A failed union says only that it failed; its closest branch says why.
    if (branches := getattr(error.kind, "context", None)) and all(branches):
        for inner in min(branches, key=lambda branch: distance(branch, len(error.instance_path))):
            yield from _problems(inner)
    elif error.kind.name == "required":
        yield Problem(_message(error), child(pointer, details["property"]), "required")
    elif error.kind.name in ("additionalProperties", "unevaluatedProperties"):
        yield from (
            Problem("no such key is allowed", child(pointer, key), error.kind.name) for key in details["unexpected"]
        )
    else:
        yield Problem(_message(error), pointer, error.kind.name)


def _message(error: jsonschema_rs.ValidationError) -> str:
    def spelled(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False, sort_keys=True, default=float)

    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Enum):  # its own message names only two choices
        written, choices = shorten(spelled(error.instance), _MAX_MESSAGE // 2), spelled(error.kind.options)
        return f"{written} is not one of {shorten(choices, _MAX_CHOICES)}"
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.UniqueItems) and isinstance(error.instance, list):
        # Shown the whole array again, a small model copies it.
        counts = Counter(map(spelled, error.instance))
        return shorten(f"{max(counts, key=counts.__getitem__)} is a duplicate; list each item only once", _MAX_MESSAGE)
    form = _FORMS.get(error.kind.format) if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Format) else None
    return shorten(error.message, _MAX_MESSAGE) + (f" (the form is {form})" if form else "")


@lru_cache(maxsize=256)
def _validator(schema: str) -> jsonschema_rs.Validator:
    return jsonschema_rs.Draft202012Validator(json.loads(schema), validate_formats=True, offline=True)


def _parse(text: str) -> Any:
    value = json.loads(text, parse_float=_finite, parse_constant=_finite, object_pairs_hook=unique_keys)
    json.dumps(value, ensure_ascii=False, default=str).encode()  # refuses a lone surrogate
    return value


def _finite(text: str) -> float | Decimal:
    """Returns the number, as a `Decimal` if a float may not hold all of it: 1000.00000000000000001 is above 1000."""
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number if repr(number) == text or abs(Decimal(text).adjusted()) > MAX_NUMBER else Decimal(text)


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Returns the object of `pairs`. Raises `ValueError` if a key comes twice."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is given twice")
        found[key] = value
    return found
