"""Why a schema is refused, and why a value does not match one."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

_MAX_DESCRIBED = 5


@dataclass(frozen=True)
class Problem:
    """One way in which a value is invalid."""

    message: str
    pointer: str = ""
    """The JSON pointer of the part at fault. It is empty for the whole value."""
    keyword: str = ""
    """The schema's keyword that the part fails, such as `maximum`, if it is one."""

    def __str__(self) -> str:
        return f"at {self.pointer}: {self.message}" if self.pointer else self.message


def describe(problems: Iterable[Problem]) -> str:
    """Returns the first few of `problems` in words that a model can act on."""
    return "; ".join(map(str, islice(problems, _MAX_DESCRIBED)))


class SchemaError(ValueError):
    """The schema cannot be used. `pointer` is the JSON pointer of the part at fault."""

    def __init__(self, problem: str, pointer: str = "") -> None:
        super().__init__(problem, pointer)
        self.problem = problem
        self.pointer = pointer

    def __str__(self) -> str:
        return f"at #{self.pointer}: {self.problem}"


class Unsatisfiable(SchemaError):
    """The schema is well formed, but no value matches it."""


def child(pointer: str, step: str | int) -> str:
    """Returns the JSON pointer of a key or index within `pointer`."""
    return f"{pointer}/{str(step).replace('~', '~0').replace('/', '~1')}"


def steps(pointer: str) -> list[str]:
    """Returns the keys and indexes of a JSON pointer."""
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]


def shorten(text: str, most: int) -> str:
    """Returns `text`, without its middle if it has more than `most` characters."""
    return text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}"
