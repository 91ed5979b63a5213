"""The last word on whether a JSON text matches a schema."""

import json
import math
import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

import jsonschema_rs

from grammars.schema.errors import Problem, child, describe, shorten

_MAX_PROBLEMS = 3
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
        """Returns the first few problems of `text`. Under nested unions this can take exponential time and memory."""
        try:
            errors = list(islice(_validator(self.schema).iter_errors(_parse(text)), _MAX_PROBLEMS))
        except (ValueError, RecursionError) as error:
            return [Problem(str(error)[:_MAX_MESSAGE])]
        return list(map(_problem, errors))

    def explain(self, text: str) -> str:
        """Returns why `text` is invalid, in words that a model can act on."""
        return describe(self.problems(text))


def _problem(error: jsonschema_rs.ValidationError) -> Problem:
    # A failed union says only that it failed; the branch with the fewest errors says why.
    while branches := [branch for branch in getattr(error.kind, "context", ()) if branch]:
        if len(branches) < len(error.kind.context):  # type: ignore[attr-defined]
            break
        error = min(branches, key=lambda branch: (len(branch), -len(branch[0].instance_path)))[0]
    message, half = error.message, _MAX_MESSAGE // 2
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.UniqueItems) and isinstance(error.instance, list):
        # Shown the whole array again, a small model copies it.
        counts = Counter(json.dumps(item, ensure_ascii=False, sort_keys=True) for item in error.instance)
        item = max(counts, key=counts.__getitem__)
        message = f"{item} is a duplicate; list each item only once"
    message = shorten(message, _MAX_MESSAGE)
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Enum):  # its own message names only two choices
        written, choices = (json.dumps(value, ensure_ascii=False) for value in (error.instance, error.kind.options))
        message = f"{shorten(written, half)} is not one of {shorten(choices, _MAX_CHOICES)}"
    elif isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Format) and error.kind.format in _FORMS:
        message += f" (the form is {_FORMS[error.kind.format]})"
    pointer = "".join(child("", step) for step in error.instance_path)
    return Problem(message, pointer, error.kind.name)


@lru_cache(maxsize=256)
def _validator(schema: str) -> jsonschema_rs.Validator:
    return jsonschema_rs.Draft202012Validator(json.loads(schema), validate_formats=True, offline=True)


def _parse(text: str) -> Any:
    value = json.loads(text, parse_float=_finite, parse_constant=_finite, object_pairs_hook=_unique)
    json.dumps(value, ensure_ascii=False).encode()  # refuses a lone surrogate
    return value


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {json.dumps(key, ensure_ascii=False)} is given twice")
        found[key] = value
    return found
