"""A Completions request, and its translation to neutral ones."""

from typing import Annotated

from pydantic import Field

from gateway.api import wire
from gateway.api.openai.common import Inputs, StreamOptions, batch_of
from gateway.api.parsing.options import MAX_CHOICES, TOKEN_LIMIT, UNSUPPORTED, Alternatives, ChatOptions, Options
from gateway.api.parsing.response_format import find_answer_format
from gateway.errors import InvalidRequest, Unsupported
from gateway.tasks.completion import Completion

_FOR_CHATS: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("system", "instructions", "messages", "input", "contents", "previous_response_id"), ("", [])),
    **dict.fromkeys(("tools", "functions", "mcp_servers", "web_search_options", "enable_search"), (False, [])),
    **dict.fromkeys(("tool_choice", "function_call"), ("auto", "none")),
    **dict.fromkeys(("chat_template_kwargs", "output_config"), ({},)),
    **dict.fromkeys(("enable_thinking", "think"), (False,)),
    **dict.fromkeys(("thinking", "reasoning"), (False, {}, {"type": "disabled"}, {"enabled": False})),
    **dict.fromkeys(("thinking_budget", "thinking_token_budget"), (0, -1)),
    "reasoning_effort": ("none",),
    "include_reasoning": (True,),
    "verbosity": ("medium",),
    "text": ({}, {"format": {"type": "text"}}),
}
"""The fields that need a chat template, each with the values at which they ask for nothing."""
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    **UNSUPPORTED,
    **dict.fromkeys(("prompt_embeds", "input_prefix", "input_suffix", "input_extra", "image_data"), ("", [])),
    **dict.fromkeys(("add_special_tokens", "skip_special_tokens"), (True,)),
}


class CompletionRequest(Options):
    """The body of a Completions request."""

    prompt: Inputs
    suffix: str = ""
    echo: bool = False
    logprobs: Alternatives | None = None
    max_tokens: Annotated[int, Field(ge=-1)] | None = Field(default=16, validation_alias=TOKEN_LIMIT)
    n: int = Field(default=1, ge=1, le=MAX_CHOICES)
    best_of: int | None = None
    stream_options: StreamOptions = Field(default_factory=StreamOptions)

    def to_completions(self, client: str) -> list[Completion]:
        """Returns one completion for each prompt."""
        wire.refuse_unsupported(self.extra, _UNSUPPORTED)
        wire.validate(ChatOptions, self.extra)  # a chat's field is refused if malformed, even where it has no effect
        answer = find_answer_format(self.extra)
        for_chats = (name for name, value in self.extra.items() if value not in _FOR_CHATS.get(name, [value]))
        if param := answer.param if answer else next(for_chats, None):
            raise Unsupported(f"{param} needs one of the chat APIs.", param)
        if self.best_of not in (None, self.n):
            raise Unsupported("This server does not support a best_of other than n.", "best_of")
        if self.suffix and self.echo:
            raise InvalidRequest("echo cannot be combined with a suffix.", "echo")
        limit, sampling, stops = self.token_limit(), self.sampling(), self.stops()
        return [
            Completion(
                prompt=prompt,
                max_tokens=None if limit == -1 else limit,
                sampling=sampling,
                suffix=self.suffix,
                stop=stops,
                echo=self.echo,
                logprobs=self.logprobs,
                client=client,
            )
            for prompt in batch_of(self.prompt)
        ]
