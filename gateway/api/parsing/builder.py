"""Builds the neutral request from a conversation, its tools and the options that the chat APIs share."""

from collections.abc import Sequence

from gateway.api.parsing.content import Content
from gateway.api.parsing.options import UNSUPPORTED, ChatBody, Thinking
from gateway.api.parsing.response_format import find_answer_format
from gateway.api.parsing.tools import Offer
from gateway.api.wire import refuse_unsupported
from gateway.errors import InvalidRequest, Unsupported
from gateway.prompt.images import without_images
from gateway.types import Message, Omission, Request, ToolChoice

THINKING_ON = {"enable_thinking": True, "thinking": True}
"""The template variables that switch thinking on, for a request that names no effort."""

_VERBOSITY = {"low": "Keep your answers brief.", "high": "Give thorough, detailed answers."}
_HOSTED_FIELDS = ("web_search_options", "enable_search", "mcp_servers")


def build_request(
    body: ChatBody, conversation: Sequence[Message], offer: Offer, choice: ToolChoice, prefilled: bool = False
) -> Request:
    """Returns the neutral request. `prefilled` says that the last message is the start of the reply."""
    refuse_unsupported(body.extra, UNSUPPORTED)
    messages = [*_system_messages(body), *conversation]
    if not messages:
        raise InvalidRequest("At least one message is required.", "input")
    prefilled = prefilled or body.continue_final_message
    if not (prefilled or body.add_generation_prompt):
        name = "add_generation_prompt"
        raise Unsupported(f"{name} can be false only with continue_final_message.", name)
    prefill, lost_from_prefill = pop_prefill(messages) if prefilled else ("", ())
    offer.hosted += (name for name in _HOSTED_FIELDS if body.extra.get(name, False) not in (False, []))
    tools, unoffered = offer.resolve(choice, messages)
    settings = [setting for setting in (body.thinking, body.reasoning) if isinstance(setting, Thinking)]
    effort = body.reasoning_effort or next((setting.effort for setting in settings if setting.effort), None)
    budgets = [body.thinking_budget, *(setting.budget for setting in settings)]
    thinks = body.thinks()
    return Request(
        messages=tuple(messages),
        tools=tools,
        choice=choice,
        parallel=body.parallel_tool_calls,
        answer=find_answer_format(body.extra),
        stop=body.stops(),
        max_tokens=body.token_limit(),
        sampling=body.sampling(),
        effort="none" if thinks is False else effort,
        thinking_budget=min((budget for budget in budgets if budget is not None), default=None),
        shows_reasoning=body.include_reasoning and not any(setting.exclude for setting in settings),
        store=body.store,
        template_variables=(THINKING_ON if thinks and not effort else {}) | (body.chat_template_kwargs or {}),
        prefill=prefill,
        omitted=(*unoffered, *lost_from_prefill),
    )


def can_continue(message: Message) -> bool:
    """Returns whether a message may be the start of the reply."""
    return message.role == "assistant" and not message.calls


def pop_prefill(messages: list[Message]) -> tuple[str, tuple[Omission, ...]]:
    """Removes the last message. Returns its text, which starts the reply, and the omissions for all else in it."""
    if not can_continue(messages[-1]):
        raise InvalidRequest("Only an assistant's text can be continued.", "continue_final_message")
    last = without_images(messages.pop())
    return last.text, (*last.omitted, Omission("reasoning")) if last.reasoning else last.omitted


def _system_messages(body: ChatBody) -> list[Message]:
    messages = [Message("system", _VERBOSITY[body.verbosity])] if body.verbosity in _VERBOSITY else []
    for name, content in (("system", body.system), ("instructions", body.instructions)):
        if content and (message := Content().add(content, name).to_message("system")) not in messages:
            messages.append(message)
    return messages
