"""A Chat Completions request, and its translation to the neutral one."""

from typing import Any, Literal

from pydantic import Field

from gateway import types
from gateway.api import wire
from gateway.api.openai_types import Custom, Function, JsonSchema, Named, Verbosity, as_text, custom_arguments
from gateway.api.wire import Content, Stop, Stops, Wire
from gateway.errors import InvalidRequest

MAX_CHOICES = 128

_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "logprobs": (False,),
    "top_logprobs": (0,),
    "audio": (),
    "modalities": (["text"], []),
    # vLLM's extensions
    "add_generation_prompt": (True,),
    "allowed_token_ids": (),
    "bad_words": ([],),
    "best_of": (1,),
    "chat_template": (),
    "continue_final_message": (False,),
    "documents": ([],),
    "echo": (False,),
    "guided_choice": (),
    "guided_grammar": (),
    "guided_json": (),
    "guided_regex": (),
    "ignore_eos": (False,),
    "include_stop_str_in_output": (False,),
    "min_tokens": (0,),
    "prompt_logprobs": (),
    "stop_token_ids": ([],),
    "structured_outputs": (),
    "truncate_prompt_tokens": (),
    "use_beam_search": (False,),
}


class Tool(Wire):
    type: str = "function"
    function: Function | None = None
    custom: Custom | None = None

    def neutral(self, param: str) -> types.Tool | None:
        if self.type not in ("function", "custom"):
            wire.leave_out(self.type)
            return None
        param = f"{param}.{self.type}"
        if (spec := self.function if self.type == "function" else self.custom) is None:
            raise InvalidRequest(f"{param}: Field required", param)
        return spec.neutral(param)


class Chosen(Wire):
    type: str = "function"
    function: Named | None = None
    custom: Named | None = None

    def names(self) -> tuple[str, ...]:
        named = self.function or self.custom
        if named is None and self.type in ("function", "custom"):
            raise InvalidRequest(f"tool_choice.{self.type}.name: Field required", "tool_choice")
        return (named.name,) if named else ()


class Allowed(Wire):
    mode: Literal["auto", "required"] = "auto"
    tools: list[Chosen]


class ToolChoice(Chosen):
    allowed_tools: Allowed | None = None


class PastCall(Wire):
    name: str
    arguments: Any = ""
    input: str = ""


class ToolCall(Wire):
    id: str = ""
    function: PastCall | None = None
    custom: PastCall | None = None

    def neutral(self, param: str) -> types.Call:
        if self.custom:
            return types.Call(self.id, self.custom.name, custom_arguments(self.custom.input))
        if self.function is None:
            raise InvalidRequest(f"{param}.function: Field required", f"{param}.function")
        return types.Call(self.id, self.function.name, as_text(self.function.arguments))


class Message(Wire):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Content = ""
    refusal: str = ""
    reasoning_content: str = ""
    reasoning: str = ""
    name: str | None = None
    tool_calls: list[ToolCall] = Field(default_factory=list)
    function_call: PastCall | None = None
    tool_call_id: str | None = None

    def neutral(self, param: str) -> types.Message:
        text = wire.text_of(self.content, f"{param}.content", self.role in ("tool", "function")) or self.refusal
        match self.role:
            case "assistant":
                past = self.tool_calls or ([ToolCall(function=self.function_call)] if self.function_call else [])
                calls = [call.neutral(f"{param}.tool_calls[{index}]") for index, call in enumerate(past)]
                return types.Message(
                    "assistant", text, tuple(calls), name=self.name, reasoning=self.reasoning_content or self.reasoning
                )
            case "tool" | "function":
                return types.Message("tool", text, call_id=self.tool_call_id, name=self.name)
            case role:
                return types.Message("user" if role == "user" else "system", text, name=self.name)


class ResponseFormat(Wire):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: JsonSchema | None = None

    def neutral(self) -> types.AnswerFormat | None:
        if self.type == "text":
            return None
        if self.type == "json_object":
            return types.AnswerFormat({"type": "object"}, "response_format")
        param = "response_format.json_schema"
        if self.json_schema is None:
            raise InvalidRequest(f"{param} is required when the type is json_schema.", param)
        return self.json_schema.answer(param)


class StreamOptions(Wire):
    include_usage: bool = False


class ChatRequest(Wire):
    model: str
    messages: list[Message] = Field(min_length=1)
    tools: list[Tool] = Field(default_factory=list)
    tool_choice: Literal["auto", "none", "required"] | ToolChoice | None = None
    parallel_tool_calls: bool = True
    functions: list[Function] = Field(default_factory=list)
    function_call: Literal["auto", "none"] | Named | None = None
    response_format: ResponseFormat = Field(default_factory=ResponseFormat)
    stop: Stop | Stops = ""
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    n: int = Field(default=1, ge=1, le=MAX_CHOICES)
    reasoning_effort: types.Effort | None = None
    thinking_token_budget: int | None = Field(default=None, ge=0)
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    verbosity: Verbosity = "medium"
    stream: bool = False
    stream_options: StreamOptions = Field(default_factory=StreamOptions)

    def neutral(self) -> types.Request:
        self.refuse(_UNSUPPORTED)
        if "web_search_options" in self.extra:
            wire.leave_out("web_search")
        if self.tools and self.functions:
            raise InvalidRequest("Send either tools or the older functions, not both.", "functions")
        tools = [tool.neutral(f"tools[{index}]") for index, tool in enumerate(self.tools)]
        tools += (function.neutral(f"functions[{index}]") for index, function in enumerate(self.functions))
        messages = (message.neutral(f"messages[{index}]") for index, message in enumerate(self.messages))
        return types.Request(
            messages=(*wire.verbosity_rule(self.verbosity), *messages),
            tools=tuple(filter(None, tools)),
            choice=self._choice(),
            parallel=self.parallel_tool_calls and not self.functions,
            answer=self.response_format.neutral(),
            stop=tuple(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop)),
            max_tokens=self.max_completion_tokens or self.max_tokens,
            sampling=self.sampling(),
            effort=self.reasoning_effort,
            thinking_budget=self.thinking_token_budget,
            template_variables=self.chat_template_kwargs,
        )

    def _choice(self) -> types.ToolChoice:
        match self.tool_choice or self.function_call or "auto":
            case ToolChoice(allowed_tools=Allowed(mode=mode, tools=tools)):
                return types.ToolChoice(mode, tuple(name for tool in tools for name in tool.names()))
            case ToolChoice() as choice:
                if not choice.names():
                    raise wire.cannot_force(choice.type)
                return types.ToolChoice("named", choice.names())
            case Named(name=name):
                return types.ToolChoice("named", (name,))
            case "none":
                return types.ToolChoice("none")
            case word:
                return types.ToolChoice("required" if word == "required" else "auto")
