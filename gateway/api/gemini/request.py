"""A Gemini request, and its translation to the neutral one."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator
from pydantic.alias_generators import to_camel, to_snake

from gateway import types
from gateway.api import wire
from gateway.api.gemini.contents import LISTED, LOWER, Proto, Turn, content_of, to_messages
from gateway.api.gemini.schema import json_schema
from gateway.api.parsing import hosted_tools, tools
from gateway.api.parsing.builder import THINKING_ON, can_continue, pop_prefill
from gateway.api.parsing.options import MAX_CHOICES, Alternatives, Budget, Stops
from gateway.api.parsing.response_format import read_constraint
from gateway.api.parsing.tools import Offer
from gateway.errors import InvalidRequest

_SAMPLING = {"temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty"}
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("cachedContent", "speechConfig", "imageConfig", "translationConfig", "responseFormat"), ()),
    **dict.fromkeys(("continuationToken", "cacheControl", "generationOutputConfig", "modelArmorConfig"), ()),
    "store": (False,),
}
"""The fields that need Google's own services, each with the values at which they do not."""
_TEXT_AS_TURN = BeforeValidator(lambda turn: {"parts": turn} if isinstance(turn, str) else turn)


class Declaration(Proto):
    """A function's declaration, with its schemas in Gemini's dialect or as JSON Schema."""

    parameters: Any = None
    parameters_json_schema: Any = None
    response: Any = None
    response_json_schema: Any = None

    def to_tool(self, param: str) -> types.Tool:
        schemas = {"parameters": json_schema(self.parameters), "parametersJsonSchema": self.parameters_json_schema}
        returns = {"output_schema": self.response_json_schema or json_schema(self.response)}
        return tools.function(self.extra | schemas | returns, param)


class Tool(Proto):
    """A group of functions. Any other field names a hosted tool."""

    function_declarations: Annotated[list[Declaration], LISTED] = Field(default_factory=list)

    def hosted(self, param: str) -> list[str]:
        """Returns the names of the hosted tools, and refuses a field that names none."""
        for name in self.extra:
            if not hosted_tools.is_hosted(to_snake(name[:60])):
                where = f"{param}.{name:.60}"
                raise InvalidRequest(f"{where}: there is no such tool. Functions go in `functionDeclarations`.", where)
        return list(self.extra)


class Calling(Proto):
    """The settings that say whether functions must be called, and which may be."""

    mode: Annotated[Literal["auto", "any", "none", "validated", "mode_unspecified"], LOWER] = "auto"
    allowed_function_names: list[str] = Field(default_factory=list)

    def to_choice(self) -> types.ToolChoice:
        """Returns the neutral choice. Every call is validated, so `validated` is the same as `auto`."""
        if self.mode == "none":
            return types.ToolChoice("none")
        names = tuple(self.allowed_function_names) or None
        return types.ToolChoice("required" if self.mode == "any" else "auto", names)


class ToolConfig(Proto):
    """The settings that hold for all of a request's tools."""

    function_calling_config: Calling = Field(default_factory=Calling)


class Thinking(Proto):
    """The settings for how long the model thinks, and whether its thoughts are shown."""

    include_thoughts: bool = False
    thinking_budget: Budget = None
    thinking_level: Annotated[types.Effort | Literal["thinking_level_unspecified"] | None, LOWER] = None

    def effort(self) -> types.Effort | None:
        """Returns the effort that the level names. A budget of 0 switches thinking off at any level."""
        if self.thinking_budget == 0:
            return "none"
        return None if self.thinking_level == "thinking_level_unspecified" else self.thinking_level

    def template_variables(self) -> dict[str, Any]:
        """Returns the variables that switch thinking on, if thoughts or a budget are asked for without an effort."""
        is_asked = self.include_thoughts or "thinking_budget" in self.model_fields_set
        return dict(THINKING_ON) if is_asked and not self.effort() else {}


class Generation(Proto):
    """The settings for sampling, length, thinking and the answer's format."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    stop_sequences: Stops | None = None
    max_output_tokens: int | None = Field(default=None, ge=1)
    candidate_count: int = Field(default=1, ge=1, le=MAX_CHOICES)
    response_mime_type: Literal["text/plain", "application/json", "text/x.enum"] = "text/plain"
    response_schema: Any = None
    response_json_schema: Any = None
    response_modalities: list[Annotated[Literal["text"], LOWER]] = Field(default_factory=list)
    response_logprobs: bool = False
    logprobs: Alternatives = 0
    thinking_config: Thinking | None = None

    def answer_format(self) -> types.AnswerFormat | None:
        """Returns the format that the MIME type and the schema ask for, or None for free text."""
        param = "generationConfig.responseSchema"
        if self.response_schema is not None and self.response_json_schema is not None:
            raise InvalidRequest("Send either responseSchema or responseJsonSchema, not both.", param)
        schema = self.response_json_schema if self.response_schema is None else json_schema(self.response_schema)
        match self.response_mime_type, schema:
            case "text/x.enum", {"enum": [_, *_] as choices}:
                return read_constraint("choice", list(map(str, choices)), param)
            case "text/x.enum", _:
                raise InvalidRequest(f"text/x.enum needs an `enum` in {param}.", param)
            case "application/json", None:
                return types.AnswerFormat(types.ANY_OBJECT, param)
        return read_constraint("json", schema, param)


class GeminiRequest(Proto):
    """The body of a `generateContent` or `streamGenerateContent` request."""

    contents: Annotated[list[Turn], LISTED, Field(min_length=1)]
    system_instruction: Annotated[Turn | None, _TEXT_AS_TURN] = None
    tools: Annotated[list[Tool], LISTED] = Field(default_factory=list)
    tool_config: ToolConfig = Field(default_factory=ToolConfig)
    generation_config: Generation = Field(default_factory=Generation)

    def to_request(self) -> types.Request:
        """Returns the neutral request. A last turn that is the model's text is the start of the reply."""
        config = self.generation_config
        thinking = config.thinking_config or Thinking()
        unknown = {to_camel(name): value for name, value in (self.extra | config.extra).items()}
        wire.refuse_unsupported(unknown, _UNSUPPORTED)
        messages = list(to_messages(self.contents))
        if self.system_instruction:
            parts = self.system_instruction.all_parts("systemInstruction")
            messages.insert(0, content_of(parts, "systemInstruction").to_message("system"))
        prefill, lost_from_prefill = pop_prefill(messages) if can_continue(messages[-1]) else ("", ())
        answer, choice = config.answer_format(), self.tool_config.function_calling_config.to_choice()
        offered, unoffered = self._offer().resolve(choice, messages)
        return types.Request(
            messages=tuple(messages),
            tools=offered,
            choice=choice,
            answer=answer,
            stop=tuple(filter(None, config.stop_sequences or ())),
            max_tokens=config.max_output_tokens,
            sampling=wire.validate(types.Sampling, config.model_dump(include=_SAMPLING, exclude_none=True)),
            effort=thinking.effort(),
            thinking_budget=thinking.thinking_budget or None,
            shows_reasoning=thinking.include_thoughts,
            store=unknown.get("store", True),
            template_variables=thinking.template_variables(),
            prefill=prefill,
            omitted=(*unoffered, *lost_from_prefill),
            logprobs=config.logprobs if config.response_logprobs else None,
        )

    def _offer(self) -> Offer:
        offer = Offer()
        for number, tool in enumerate(self.tools):
            for index, declared in enumerate(tool.function_declarations):
                offer.tools.append(declared.to_tool(f"tools[{number}].functionDeclarations[{index}]"))
            offer.hosted += tool.hosted(f"tools[{number}]")
        return offer


class CountRequest(GeminiRequest):
    """The body of a `countTokens` request, which holds either the contents alone or a whole request."""

    @model_validator(mode="before")
    @classmethod
    def _unwrapped(cls, data: Any) -> Any:
        whole = isinstance(data, dict) and (data.get("generateContentRequest") or data.get("generate_content_request"))
        return whole or data
