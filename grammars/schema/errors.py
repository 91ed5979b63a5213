"""Why a schema is refused."""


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
    return f"{pointer}/{str(step).replace('~', '~0').replace('/', '~1')}"


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}"
