"""A Chat Completions request, and its translation to the neutral one."""

from dataclasses import replace
from typing import Any, Literal

from pydantic import Field

from gateway import types
from gateway.api.openai.common import StreamOptions, as_text, custom_arguments, custom_tool
from gateway.api.parsing import hosted_tools, tools
from gateway.api.parsing.builder import build_request
from gateway.api.parsing.content import ROLES, Content
from gateway.api.parsing.options import MAX_CHOICES, Alternatives, ChatBody
from gateway.api.parsing.tools import Entries, Named, Offer
from gateway.api.wire import WireModel
from gateway.errors import InvalidRequest

_ROLES: dict[str, types.Role] = {**ROLES, "tool": "tool", "function": "tool"}
_MODES = {"auto": "auto", "none": "none", "any": "required", "required": "required"}
"""The string that this API has for each mode that others write as an object's `type`."""
_THOUGHTS = ("reasoning_content", "reasoning", "thinking", "reasoning_details", "thinking_blocks")


class Chosen(WireModel):
    """A tool that `tool_choice` names."""

    type: str = "function"
    function: Named | None = None
    custom: Named | None = None

    def names(self) -> tuple[str, ...]:
        """Returns the tool's name, or no name for a hosted tool."""
        named = self.function or self.custom
        if self.type not in ("function", "custom"):
            hosted_tools.checked(self.type, "tool_choice")
        elif named is None:
            raise InvalidRequest(f"tool_choice.{self.type}.name: Field required", "tool_choice")
        return (named.name,) if named else ()


class Allowed(WireModel):
    """The subset of the tools that may be called."""

    mode: Literal["auto", "required"] = "auto"
    tools: list[Chosen]


class ToolChoice(Chosen):
    """The object form of `tool_choice`: one tool to force, or a subset to allow."""

    allowed_tools: Allowed | None = None


class PastCall(WireModel):
    """The name and the arguments, or the input, of a call that the model made earlier."""

    name: str
    arguments: Any = ""
    input: str = ""


class ToolCall(WireModel):
    """An entry of an assistant's `tool_calls`."""

    id: str = ""
    function: PastCall | None = None
    custom: PastCall | None = None

    def to_call(self, param: str) -> types.Call:
        if self.custom:
            return types.Call(self.id, self.custom.name, custom_arguments(self.custom.input))
        if self.function is None:
            raise InvalidRequest(f"{param}.function: Field required", f"{param}.function")
        return types.Call(self.id, self.function.name, as_text(self.function.arguments))


class Message(WireModel):
    """An entry of `messages`."""

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Any = None
    name: str | None = None
    tool_calls: list[ToolCall] | None = None
    function_call: PastCall | None = None
    tool_call_id: str | None = None

    @property
    def is_prefill(self) -> bool:
        """Whether it is marked as the reply's start, as DeepSeek and Mistral do that, or Alibaba and Moonshot."""
        return self.role == "assistant" and True in (self.extra.get("prefix"), self.extra.get("partial"))

    def to_message(self, param: str) -> types.Message:
        content, role = Content(), _ROLES[self.role]
        add = content.add_result if role == "tool" else content.add
        add(self.content, f"{param}.content")
        self._add_others(content, param)
        calls = self._calls(param)
        if calls and self.role != "assistant":
            raise InvalidRequest(f"{param}: only an assistant's message can hold calls.", f"{param}.tool_calls")
        if role == "tool":
            return content.to_message("tool", call_id=self.tool_call_id, name=self.name)
        if self.name and role == "user":  # few templates show a name
            content.texts = [f"{self.name}: {content.text}"]
        elif self.name:
            content.omitted.append(types.Omission("names"))
        return content.to_message(role, calls)

    def _add_others(self, content: Content, param: str) -> None:
        """Adds the refusal, reasoning and media that stand in fields of their own, beside `content`."""
        for name, value in self.extra.items():
            if name == "refusal":
                content.add(value, f"{param}.refusal")
            elif name in _THOUGHTS:
                content.add_thought(value, f"{param}.{name}")
            elif name == "images" and isinstance(value, list):  # Ollama's are bare base64
                content.add([{"type": "image", "image_url": image} for image in value], f"{param}.images")
            elif name in ("audio", "images") and value:
                content.add({"type": name}, f"{param}.{name}")

    def _calls(self, param: str) -> tuple[types.Call, ...]:
        calls = [call.to_call(f"{param}.tool_calls[{index}]") for index, call in enumerate(self.tool_calls or ())]
        if self.function_call and all(call.name != self.function_call.name for call in calls):
            calls.append(types.Call("", self.function_call.name, as_text(self.function_call.arguments)))
        return tuple(calls)


class ChatRequest(ChatBody):
    """The body of a Chat Completions request."""

    messages: list[Message] = Field(min_length=1)
    tools: Entries = Field(default_factory=list)
    tool_choice: Literal["auto", "none", "required"] | ToolChoice | None = None
    functions: list[dict[str, Any]] = Field(default_factory=list)
    function_call: Literal["auto", "none"] | Named | None = None
    n: int = Field(default=1, ge=1, le=MAX_CHOICES)
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    stream_options: StreamOptions = Field(default_factory=StreamOptions)

    def to_request(self) -> types.Request:
        if self.tools and self.functions:
            raise InvalidRequest("Send either tools or the older functions, not both.", "functions")
        messages = [message.to_message(f"messages[{index}]") for index, message in enumerate(self.messages)]
        request = build_request(self, messages, self._offer(), self._choice(), prefilled=self.messages[-1].is_prefill)
        if self.logprobs or self.top_logprobs:
            request = replace(request, logprobs=self.top_logprobs)
        return replace(request, parallel=False) if self.functions else request

    def _offer(self) -> Offer:
        offer = Offer([tools.function(entry, f"functions[{index}]") for index, entry in enumerate(self.functions)])
        for index, entry in enumerate(self.tools):
            match entry.get("type") or "function":
                case "function":
                    offer.tools.append(tools.function(entry, f"tools[{index}]"))
                case "custom":
                    offer.tools.append(custom_tool(entry, f"tools[{index}]"))
                case other:
                    offer.hosted.append(hosted_tools.checked(other, f"tools[{index}]"))
        return offer

    def _choice(self) -> types.ToolChoice:
        choice = self.tool_choice or self.function_call or "auto"
        if isinstance(choice, str):
            return types.ToolChoice(choice)
        if isinstance(choice, Named):
            return types.ToolChoice("named", (choice.name,))
        if allowed := choice.allowed_tools:
            return types.ToolChoice(allowed.mode, tuple(name for tool in allowed.tools for name in tool.names()))
        if mode := _MODES.get(choice.type):
            problem = f'tool_choice: send the string "{mode}" in place of an object of type {choice.type!r}.'
            raise InvalidRequest(problem, "tool_choice")
        if choice.type == "allowed_tools":
            raise InvalidRequest("tool_choice.allowed_tools: Field required", "tool_choice")
        if not choice.names():
            raise tools.cannot_force(choice.type)
        return types.ToolChoice("named", choice.names())
