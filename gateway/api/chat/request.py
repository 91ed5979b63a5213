"""A Chat Completions request, and its translation to the neutral one."""

import json
from typing import Annotated, Any, Literal

from pydantic import Field

from gateway import types
from gateway.api.wire import Wire
from gateway.errors import InvalidRequest, Unsupported

MAX_CHOICES = 128
Stop = Annotated[str, Field(max_length=1000)]

_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    # Parameters that would change the output, each with the values at which it changes nothing.
    "logprobs": (False,),
    "top_logprobs": (0,),
    "audio": (),
    "modalities": (["text"], []),
    "web_search_options": (),
    "verbosity": ("medium",),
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


class Named(Wire):
    name: str = Field(min_length=1)


class Function(Named):
    description: str | None = None
    parameters: Any = None


class Tool(Wire):
    type: Literal["function"] = "function"
    function: Function


class NamedTool(Wire):
    type: Literal["function"] = "function"
    function: Named


class Allowed(Wire):
    mode: Literal["auto", "required"] = "auto"
    tools: list[NamedTool]


class AllowedTools(Wire):
    type: Literal["allowed_tools"]
    allowed_tools: Allowed


class FunctionCall(Wire):
    name: str
    arguments: Any = ""

    def neutral(self, call_id: str) -> types.Call:
        text = self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments, ensure_ascii=False)
        return types.Call(call_id, self.name, text)


class ToolCall(Wire):
    id: str = ""
    function: FunctionCall


class Part(Wire):
    type: str = "text"
    text: str = ""
    refusal: str = ""


class Message(Wire):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[Part | str] = ""
    refusal: str = ""
    reasoning_content: str = ""
    reasoning: str = ""
    name: str | None = None
    tool_calls: list[ToolCall] = Field(default_factory=list)
    function_call: FunctionCall | None = None
    tool_call_id: str | None = None

    def neutral(self, index: int) -> types.Message:
        text = self._text(f"messages[{index}].content") or self.refusal
        match self.role:
            case "assistant":
                calls = [call.function.neutral(call.id) for call in self.tool_calls]
                if self.function_call and not calls:
                    calls = [self.function_call.neutral("")]
                return types.Message(
                    "assistant", text, tuple(calls), name=self.name, reasoning=self.reasoning_content or self.reasoning
                )
            case "tool" | "function":
                return types.Message("tool", text, call_id=self.tool_call_id, name=self.name)
            case role:
                return types.Message("user" if role == "user" else "system", text, name=self.name)

    def _text(self, param: str) -> str:
        texts = []
        for index, part in enumerate([self.content] if isinstance(self.content, str) else self.content):
            if isinstance(part, str):
                texts.append(part)
            elif part.type in ("text", "input_text", "output_text", "refusal"):
                texts.append(part.text or part.refusal)
            else:
                where = f"{param}[{index}]"
                raise Unsupported(f"{where}: this server reads text only, not {part.type!r} parts.", where)
        return "\n".join(filter(None, texts))


class JsonSchema(Wire):
    description: str | None = None
    schema_: Any = Field(default={"type": "object"}, alias="schema")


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
        return types.AnswerFormat(self.json_schema.schema_, f"{param}.schema", self.json_schema.description)


class StreamOptions(Wire):
    include_usage: bool = False


class ChatRequest(Wire):
    model: str
    messages: list[Message] = Field(min_length=1)
    tools: list[Tool] = Field(default_factory=list)
    tool_choice: Literal["auto", "none", "required"] | NamedTool | AllowedTools | None = None
    parallel_tool_calls: bool = True
    functions: list[Function] = Field(default_factory=list)
    function_call: Literal["auto", "none"] | Named | None = None
    response_format: ResponseFormat = ResponseFormat()
    stop: Stop | Annotated[list[Stop], Field(max_length=64)] = ""
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    n: int = Field(default=1, ge=1, le=MAX_CHOICES)
    reasoning_effort: types.Effort | None = None
    thinking_token_budget: int | None = Field(default=None, ge=0)
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    def neutral(self, client: str) -> types.Request:
        for name, value in self.extra.items():
            if name in _UNSUPPORTED and value not in _UNSUPPORTED[name]:
                raise Unsupported(f"This server does not support {name}.", name)
        if self.tools and self.functions:
            raise InvalidRequest("Send either tools or the older functions, not both.", "functions")
        param = "functions[{}].parameters" if self.functions else "tools[{}].function.parameters"
        functions = self.functions or [tool.function for tool in self.tools]
        return types.Request(
            messages=tuple(message.neutral(index) for index, message in enumerate(self.messages)),
            tools=tuple(
                types.Tool(function.name, function.description, function.parameters, param.format(index))
                for index, function in enumerate(functions)
            ),
            choice=self._choice(),
            parallel=self.parallel_tool_calls and not self.functions,
            answer=self.response_format.neutral(),
            stop=tuple(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop)),
            max_tokens=self.max_completion_tokens or self.max_tokens,
            sampling=self.sampling(),
            effort=self.reasoning_effort,
            thinking_budget=self.thinking_token_budget,
            template_variables=self.chat_template_kwargs,
            client=client,
        )

    def _choice(self) -> types.ToolChoice:
        match self.tool_choice or self.function_call or "auto":
            case AllowedTools(allowed_tools=allowed):
                return types.ToolChoice(allowed.mode, tuple(tool.function.name for tool in allowed.tools))
            case NamedTool(function=Named(name=name)) | Named(name=name):
                return types.ToolChoice("named", (name,))
            case "none":
                return types.ToolChoice("none")
            case mode:
                return types.ToolChoice("required" if mode == "required" else "auto")
