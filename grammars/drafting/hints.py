"""What an engine is told about a turn, beside its prompt and its grammar."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pydantic import TypeAdapter

from grammars.formats import CallFormat

FIELD = "surecall_hints_1"
"""Their name among a request's `vllm_xargs`. An engine of a release that expects other hints does not find them."""

Kind = Literal["object", "array", "string", "number", "boolean", "unknown"]


class Hints(NamedTuple):
    """Both are JSON. Turns with the same tools have the same sketch, so both sides can cache it."""

    sketch: str
    cues: str


@dataclass(frozen=True)
class Node:
    """The likeliest reading of one subschema. It refers to others by their index in the sketch."""

    kind: Kind = "unknown"
    choices: tuple[str, ...] = ()
    members: dict[str, int] = field(default_factory=dict)
    """Those that the first case of a union requires stand first."""
    required: frozenset[str] = frozenset()
    item: int | None = None


UNKNOWN = Node()


@dataclass(frozen=True, eq=False)
class SchemaSummary:
    format: CallFormat
    controls: dict[str, int]
    """The control tokens in the format's markup."""
    nodes: tuple[Node, ...] = ()
    tools: dict[str, int] = field(default_factory=dict)
    answer: int | None = None

    def node(self, index: int | None) -> Node:
        return UNKNOWN if index is None else self.nodes[index]


@dataclass(frozen=True)
class DraftContext:
    """What the prompt holds too, but in the template's own markup."""

    said: str = ""
    """The last user message."""
    earlier: str = ""
    """The latest calls' arguments and their results, the oldest first."""
    last_tool: str = ""
    """The tool whose result the turn follows."""
    head: int = 0
    """How many of the prompt's last tokens belong to the turn."""

    @property
    def json(self) -> str:
        return CUES.dump_json(self, exclude_defaults=True).decode()


SKETCH, CUES = TypeAdapter(SchemaSummary), TypeAdapter(DraftContext)
