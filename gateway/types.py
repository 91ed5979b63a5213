"""The neutral request and events that every API translates to and from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple, get_args

from pydantic import BaseModel, ConfigDict, Field

KEY_VARIABLE = "SURECALL_API_KEY"
"""Holds clients' keys, so no engine may inherit it."""

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Role = Literal["system", "user", "assistant", "tool"]
Task = Literal["chat", "complete", "embed", "rerank"]
OutOfBounds = Literal["refuse", "coerce"]
RepairPolicy = Literal["never", "same", "any"]
"""Which new values may replace an invalid one, from the strictest to the loosest."""
ChangeOutcome = Literal["repaired", "rechosen", "coerced"]
"""Why a new value is sent: it is the same thing, it was the model's own to choose, or the client takes any."""
RepairOutcome = Literal[ChangeOutcome, "text", "refused", "cut"]
Source = Literal["user", "tool", "schema", "none"]
"""Where a value came from."""
Occasion = Literal["unavailable", "refused", "unsure"]
"""Why a model hands a request over to its fallback."""
MediaKind = Literal["images", "audio", "videos", "files"]
ToolOmissionKind = Literal["hosted_tools", "invalid_tools", "denied_tools", "deferred_tools"]
OmissionKind = Literal[
    MediaKind,
    ToolOmissionKind,
    "reasoning",
    "parts",
    "items",
    "names",
    "tools",
    "results",
    "messages",
    "truncated",
    "calls",
    "unsure_calls",
    "disallowed_calls",
]
"""docs/input.md says what each kind means."""
EFFORTS: tuple[Effort, ...] = get_args(Effort)
ANY_OBJECT = {"type": "object"}
"""The schema of plain JSON mode."""


class Sampling(BaseModel):
    """Sampling settings. `model_fields_set` tells a stated value from a neutral default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    temperature: float = Field(default=1, ge=0, le=2)
    top_p: float = Field(default=1, ge=0, le=1)
    top_k: int = Field(default=0, ge=-1, lt=2**31)
    min_p: float = Field(default=0, ge=0, le=1)
    presence_penalty: float = Field(default=0, ge=-2, le=2)
    frequency_penalty: float = Field(default=0, ge=-2, le=2)
    repetition_penalty: float = Field(default=1, ge=0.01, le=100)
    # vLLM checks their number only in its worker, where an error ends the engine.
    logit_bias: dict[Annotated[int, Field(ge=0)], Annotated[float, Field(ge=-100, le=100)]] = Field(
        default_factory=dict, max_length=1024
    )
    seed: int | None = None

    def __eq__(self, other: object) -> bool:
        """A stated value differs from the same value by default, since only a stated one overrides a model's own."""
        return isinstance(other, Sampling) and self.model_fields_set == other.model_fields_set and super().__eq__(other)

    def over(self, defaults: "Sampling") -> "Sampling":
        """Returns these settings, with `defaults` for those not stated."""
        return defaults.model_copy(update={name: getattr(self, name) for name in self.model_fields_set})


@dataclass(frozen=True)
class Tool:
    """A tool that the client offers. `parameters` is its JSON Schema."""

    name: str
    description: str | None
    parameters: Any
    param: str
    """Where the client's request holds this tool's schema, for error messages."""
    namespace: str | None = None
    kind: str = "function"
    """A `custom` tool takes one string, `input`, which matches any `grammar` (a syntax and a definition)."""
    grammar: tuple[str, str] | None = None
    deferred: bool = False
    """Whether the tool stays hidden until a search finds it."""
    is_found: Annotated[bool, Field(exclude=True)] = False  # it is no part of a stored response
    """Whether only the conversation brings it in, by a message that has it among its `found_tools`."""
    eager: bool | None = None
    """Whether its arguments are sent as they are written. None leaves it to the model's configuration."""

    @property
    def short_name(self) -> str:
        """The name within its namespace."""
        return self.name.removeprefix(qualified(self.namespace, ""))


def qualified(namespace: str | None, name: str) -> str:
    """The one name by which a model knows a tool. `functions` is the namespace of tools that have none."""
    return name if namespace in (None, "", "functions") else f"{namespace}__{name}"


@dataclass(frozen=True)
class Call:
    """A tool call, in a request's history or in a reply. `arguments` is JSON text."""

    id: str
    name: str
    arguments: str
    repairs: int = 0
    sent: int = 0
    """How many characters of `arguments` have already left as `Arguments`."""


class Omission(NamedTuple):
    """Something that a client sent and the model does not get. `name` is a tool's name or a type, and never text."""

    kind: OmissionKind
    name: str = ""
    param: str = ""


@dataclass(frozen=True)
class DecodedImage:
    """An image file that is known to decode. Its size is as it is to be shown."""

    data: bytes = field(repr=False)
    media_type: str
    width: int
    height: int


@dataclass(frozen=True)
class ImageRef:
    """An image in a message, whose text holds `mark` in its place."""

    mark: str
    source: str = field(repr=False)
    """A URL, a data URL or bare base64."""
    param: str
    image: DecodedImage | None = None
    """The image itself, which is loaded only for a model with vision."""


@dataclass(frozen=True)
class Message:
    """One message of a conversation, in no API's own form."""

    role: Role
    text: str
    calls: tuple[Call, ...] = ()
    call_id: str | None = None
    name: str | None = None
    reasoning: str = ""
    omitted: tuple[Omission, ...] = ()
    pictures: tuple[ImageRef, ...] = ()
    found_tools: Annotated[tuple[str, ...], Field(exclude_if=lambda names: not names)] = ()
    """The tools that it brings in, as the result of a search does. A stored response has this field only if any are."""
    is_restored: Annotated[bool, Field(exclude=True)] = False  # it is no part of a stored response
    """Whether the gateway put `reasoning` back. The client did not send it, so it may be left out in silence."""


@dataclass(frozen=True)
class AnswerFormat:
    """The schema that the reply's text must match, as in OpenAI's `response_format`."""

    schema: Any
    param: str
    description: str | None = None
    grammar: tuple[str, str] | None = None
    """With a syntax and a definition, the answer is text that matches them, and there is no schema."""
    name: str | None = None
    """The client's name for the schema."""
    is_in_messages: bool = False
    """Whether a message describes it, so that the system prompt need not."""


@dataclass(frozen=True)
class ToolChoice:
    """Which calls a turn may or must make.

    `named` forces one call of the only tool in `names`. Otherwise `names`, if given, narrows the offer.
    """

    mode: Literal["auto", "none", "required", "named"] = "auto"
    names: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Request:
    """A chat request, in no API's own form."""

    messages: tuple[Message, ...]
    tools: tuple[Tool, ...] = ()
    choice: ToolChoice = ToolChoice()
    parallel: bool = True
    answer: AnswerFormat | None = None
    stop: tuple[str, ...] = ()
    max_tokens: int | None = None
    sampling: Sampling = field(default_factory=Sampling)
    effort: Effort | None = None
    thinking_budget: int | None = None
    shows_reasoning: bool = True
    store: bool = True
    """Whether the gateway may keep this turn's reasoning, and restore that of earlier turns."""
    template_variables: dict[str, Any] = field(default_factory=dict)
    now: datetime | None = None
    """The time that the template is told, if not the present."""
    note: str = ""
    """The gateway's own words to end the conversation with, for this reply alone."""
    prefill: str = ""
    fit: bool = False
    """Shorten a history that does not fit, even if the model's configuration does not say so."""
    out_of_bounds: OutOfBounds | None = None
    """What becomes of an invalid value. None leaves it to the model's configuration."""
    streamed: bool = False
    stream_arguments: bool | None = None
    """Whether arguments are sent as they are written. None leaves it to each tool."""
    omitted: tuple[Omission, ...] = ()
    """What was left out of the request, beside what its messages record."""
    logprobs: int | None = None
    """How many alternatives to give with each token of the text. None asks for no log probabilities."""
    confidence: bool = False
    """Whether each call and JSON answer is scored."""
    min_confidence: float = 0
    """The score below which a call or an answer is not sent. Above 0, it implies `confidence`."""
    client: str = ""
    """Who asks. Different clients share no prefix cache."""
    hands_over: Callable[[Occasion], bool] = field(default=lambda occasion: False, compare=False)
    """Whether a fallback would answer now. The turn then raises its error, and the model is not asked to explain."""

    def schema_of(self, tool: str | None) -> Any:
        """Returns the schema of a tool, or for None that of the answer."""
        if tool is None:
            return self.answer and self.answer.schema
        return next(offered.parameters for offered in self.tools if offered.name == tool)

    @property
    def is_scored(self) -> bool:
        return self.confidence or self.min_confidence > 0

    @property
    def omissions(self) -> list[Omission]:
        """All that was left out in reading the request: its own omissions, and those of its messages."""
        return [*self.omitted, *(omission for message in self.messages for omission in message.omitted)]


@dataclass(frozen=True)
class Started:
    """The engine has taken the request, so it can no longer be refused."""


class TokenLogprobs(NamedTuple):
    """A token's log probability, and those of the likeliest tokens in its place, by id."""

    logprob: float
    top: tuple[tuple[int, float], ...] = ()


class DecodedLogprobs(NamedTuple):
    """`TokenLogprobs`, with each token spelled. A prompt's first token has none."""

    token: bytes
    logprob: float | None
    top: tuple[tuple[bytes, float], ...] = ()


@dataclass(frozen=True)
class Text:
    """The next piece of the reply's text."""

    text: str
    logprobs: tuple[DecodedLogprobs, ...] = ()


@dataclass(frozen=True)
class Reasoning:
    """The next piece of the model's reasoning."""

    text: str


@dataclass(frozen=True)
class Arguments:
    """The next piece of a call that is yet to be checked. Its `Call` follows, or else an error."""

    id: str
    name: str
    text: str


@dataclass(frozen=True)
class CallLogprobs:
    """The log probabilities of the next `Call`, as the model first wrote it and with its markup."""

    logprobs: tuple[DecodedLogprobs, ...]


class Change(NamedTuple):
    """A value that is sent otherwise than the model first wrote it. Both are JSON text, or None for an absent key."""

    field: str
    """The value's JSON pointer. With a tool's name in `wrote` and `sent`, it is empty."""
    wrote: str | None
    sent: str | None
    outcome: ChangeOutcome


@dataclass(frozen=True)
class Changes:
    """The changes to the next `Call` of a turn or, for an `answer`, to its JSON answer."""

    changes: tuple[Change, ...]
    answer: bool = False


@dataclass(frozen=True)
class Repair:
    """What became of an invalid call of `tool`, or without one of an invalid answer. It precedes the result."""

    tool: str | None
    problem: str
    """What was wrong at first, in words. They may quote a value."""
    field: str | None
    """The JSON pointer of the first faulty value."""
    outcome: RepairOutcome
    tries: int
    keyword: str = ""
    """The rule that this value failed: a schema's keyword such as `maximum`, or a word of ours such as `loop`."""


class Handover(NamedTuple):
    """A request's passing from the model `source` to the model `target`."""

    source: str
    target: str
    reason: Occasion


class FieldConfidence(NamedTuple):
    """How sure the model was of one value, from 0 to 1, and where the value came from."""

    score: float
    source: Source


@dataclass(frozen=True)
class Confidence:
    """How sure the model was of a call of `tool`, or without one of its answer. `fields` is by JSON pointer.

    These events follow all of a turn's calls, in the same order.
    """

    tool: str | None
    score: float
    fields: Mapping[str, FieldConfidence]
    withheld: str | None = None
    """The JSON that the model wrote, if it is too unsure to be sent."""


@dataclass
class Usage:
    """Counts of tokens. `reasoning` and `drafted` are part of `completion`, and `cached` of `prompt`."""

    prompt: int = 0
    completion: int = 0
    reasoning: int = 0
    cached: int = 0
    drafted: int = 0

    @staticmethod
    def total(by_prompt: "Iterable[Sequence[Usage]]") -> "Usage":
        """Returns the usage of a request, given that of each prompt's choices. A prompt counts once for them all."""
        total = Usage()
        for choices in by_prompt:
            total.prompt += max(choice.prompt for choice in choices)
            total.cached += min(choice.cached for choice in choices)
            total.completion += sum(choice.completion for choice in choices)
            total.reasoning += sum(choice.reasoning for choice in choices)
            total.drafted += sum(choice.drafted for choice in choices)
        return total


@dataclass(frozen=True)
class End:
    """The last event of a turn, which says why it ended."""

    reason: Literal["stop", "stop_string", "tool_calls", "length"]
    """`length` has these causes: the request's token limit or the model's context, which repairs share
    (`Planner.plan`); a value that loops (`Generation.run`); and too many or repeated calls (`one_too_many`)."""
    usage: Usage
    stop_string: str | None = None
    omitted: tuple[Omission, ...] = ()
    """What the model wrote and the reply leaves out."""


Event = Started | Reasoning | Text | Arguments | Repair | Changes | CallLogprobs | Call | Confidence | End
