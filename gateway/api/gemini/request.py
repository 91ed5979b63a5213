"""A Gemini request, and its translation to the neutral one."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator
from pydantic.alias_generators import to_camel

from gateway import types
from gateway.api import wire
from gateway.api.gemini.contents import LISTED, Proto, Turn, conversation
from gateway.api.gemini.schema import json_schema
from gateway.api.parsing import tools
from gateway.api.parsing.content import Content
from gateway.api.parsing.options import MAX_CHOICES, Alternatives, Budget, Options, Stops
from gateway.api.parsing.tools import Offer
from gateway.errors import InvalidRequest, Unsupported

_LOWER = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)
_SAMPLING = {"temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty"}
_UNSUPPORTED = ("cachedContent", "speechConfig", "imageConfig", "translationConfig", "responseFormat")


class Declaration(Proto):
    parameters: Any = None
    parameters_json_schema: Any = None
    response: Any = None
    response_json_schema: Any = None

    def tool(self, param: str) -> types.Tool:
        schemas = {"parameters": json_schema(self.parameters), "parametersJsonSchema": self.parameters_json_schema}
        returns = {"output_schema": self.response_json_schema or json_schema(self.response)}
        return tools.function(self.extra | schemas | returns, param)


class Tool(Proto):
    function_declarations: Annotated[list[Declaration], LISTED] = Field(default_factory=list)


class Calling(Proto):
    mode: Annotated[Literal["auto", "any", "none", "validated", "mode_unspecified"], _LOWER] = "auto"
    allowed_function_names: list[str] = Field(default_factory=list)


class ToolConfig(Proto):
    function_calling_config: Calling = Field(default_factory=Calling)


class Thinking(Proto):
    include_thoughts: bool = False
    thinking_budget: Budget = None
    thinking_level: Annotated[types.Effort | Literal["thinking_level_unspecified"] | None, _LOWER] = None


class Generation(Proto):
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
    response_modalities: list[Annotated[Literal["text"], _LOWER]] = Field(default_factory=list)
    response_logprobs: bool = False
    logprobs: Alternatives = 0
    thinking_config: Thinking | None = None

    def options(self, model: str) -> Options:
        """In the words that the other APIs share."""
        fields = self.model_dump(include=_SAMPLING | {"stop_sequences", "max_output_tokens"}) | self._answer()
        thinking = self.thinking_config or Thinking()
        if thinking.thinking_budget == 0:
            fields["enable_thinking"] = False
        elif thinking.model_fields_set:
            level = None if thinking.thinking_level == "thinking_level_unspecified" else thinking.thinking_level
            asks = thinking.include_thoughts or "thinking_budget" in thinking.model_fields_set
            fields |= {
                "enable_thinking": asks or None,
                "thinking_budget": thinking.thinking_budget,
                "reasoning_effort": level,
            }
        return wire.validate(Options, fields | {"model": model, "include_reasoning": thinking.include_thoughts})

    def _answer(self) -> dict[str, Any]:
        param = "generationConfig.responseSchema"
        if self.response_schema is not None and self.response_json_schema is not None:
            raise InvalidRequest("Send either responseSchema or responseJsonSchema, not both.", param)
        schema = self.response_json_schema if self.response_schema is None else json_schema(self.response_schema)
        if self.response_mime_type == "text/x.enum":
            if not (isinstance(schema, dict) and isinstance(schema.get("enum"), list)):
                raise InvalidRequest(f"text/x.enum needs an `enum` in {param}.", param)
            return {"guided_choice": list(map(str, schema["enum"]))}
        is_json = self.response_mime_type == "application/json"
        return {"guided_json": "json" if schema is None and is_json else schema}


class GeminiRequest(Proto):
    contents: Annotated[list[Turn], LISTED, Field(min_length=1)]
    system_instruction: Annotated[Turn | None, BeforeValidator(lambda t: {"parts": t} if isinstance(t, str) else t)] = (
        None
    )
    tools: Annotated[list[Tool], LISTED] = Field(default_factory=list)
    tool_config: ToolConfig = Field(default_factory=ToolConfig)
    generation_config: Generation = Field(default_factory=Generation)

    def to_request(self, model: str) -> types.Request:
        config = self.generation_config
        if unsupported := [name for name in map(to_camel, self.extra | config.extra) if name in _UNSUPPORTED]:
            raise Unsupported(f"This server does not support {unsupported[0]}.", unsupported[0])
        messages = list(conversation(self.contents))
        if self.system_instruction:
            rules = Content()
            for index, part in enumerate(self.system_instruction.parts):
                part.add_to(rules, f"systemInstruction.parts[{index}]")
            messages.insert(0, rules.message("system"))
        prefilled = messages[-1].role == "assistant" and not messages[-1].calls
        request = config.options(model).request(messages, self._offer(), self._choice(), prefilled=prefilled)
        answer = request.answer and replace(request.answer, param="generationConfig.responseSchema")
        return replace(request, answer=answer, logprobs=config.logprobs if config.response_logprobs else None)

    def _offer(self) -> Offer:
        offer = Offer()
        for number, tool in enumerate(self.tools):
            for index, declared in enumerate(tool.function_declarations):
                offer.tools.append(declared.tool(f"tools[{number}].functionDeclarations[{index}]"))
            offer.hosted += tool.extra
        return offer

    def _choice(self) -> types.ToolChoice:
        """Every call is validated, so that mode is the same as `auto`."""
        calling = self.tool_config.function_calling_config
        names = tuple(calling.allowed_function_names) or None
        if calling.mode == "none":
            return types.ToolChoice("none")
        return types.ToolChoice("required" if calling.mode == "any" else "auto", names)


class CountRequest(GeminiRequest):
    """Either the contents alone, or a whole request."""

    @model_validator(mode="before")
    @classmethod
    def _unwrapped(cls, data: Any) -> Any:
        whole = isinstance(data, dict) and (data.get("generateContentRequest") or data.get("generate_content_request"))
        return whole or data
