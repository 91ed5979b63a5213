"""What an engine gets to know about a turn, beside its prompt and its grammar."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pydantic import TypeAdapter

from grammars.formats import CallFormat

FIELD = "surecall_hints_1"
"""The hints' name among a request's `vllm_xargs`. An engine that expects another version does not find them."""

Kind = Literal["object", "array", "string", "number", "boolean", "unknown"]


class Hints(NamedTuple):
    """What the gateway sends to a drafter with each request, as two JSON texts."""

    summary: str
    """A `SchemaSummary`. Turns with the same tools have the same one, so both sides can cache it."""
    context: str
    """A `DraftContext`."""


@dataclass(frozen=True)
class SummaryNode:
    """The likeliest reading of one subschema. It refers to others by their index in the summary."""

    kind: Kind = "unknown"
    choices: tuple[str, ...] = ()
    members: dict[str, int] = field(default_factory=dict)
    """The node of each key. The keys that the first case of a union requires stand first."""
    required: frozenset[str] = frozenset()
    item: int | None = None


UNKNOWN = SummaryNode()


@dataclass(frozen=True, eq=False)
class SchemaSummary:
    """A turn's call format and schemas, in as much detail as a drafter needs."""

    format: CallFormat
    controls: dict[str, int]
    """The control tokens in the format's markup."""
    nodes: tuple[SummaryNode, ...] = ()
    tools: dict[str, int] = field(default_factory=dict)
    """The root node of each tool's arguments."""
    answer: int | None = None
    """The root node of a JSON answer, if the turn may give one."""

    def node(self, index: int | None) -> SummaryNode:
        return UNKNOWN if index is None else self.nodes[index]


@dataclass(frozen=True)
class DraftContext:
    """The parts of a conversation that values tend to come from, free of the template's markup."""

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
        return CONTEXT_JSON.dump_json(self, exclude_defaults=True).decode()


SUMMARY_JSON, CONTEXT_JSON = TypeAdapter(SchemaSummary), TypeAdapter(DraftContext)
