"""A Completions request, and its translation to neutral ones."""

from typing import Annotated

from pydantic import Field

from gateway.api.openai.common import Inputs, StreamOptions, batch_of
from gateway.api.parsing.options import MAX_CHOICES, TOKEN_LIMIT, Alternatives, Options
from gateway.api.parsing.response_format import answer_of
from gateway.errors import InvalidRequest, Unsupported
from gateway.tasks.completion import Completion

_FOR_CHATS = ("system", "instructions", "tools", "messages", "chat_template_kwargs")


class CompletionRequest(Options):
    prompt: Inputs
    suffix: str = ""
    echo: bool = False
    logprobs: Alternatives | None = None
    max_tokens: Annotated[int, Field(ge=-1)] | None = Field(default=16, validation_alias=TOKEN_LIMIT)
    n: int = Field(default=1, ge=1, le=MAX_CHOICES)
    best_of: int | None = None
    stream_options: StreamOptions = Field(default_factory=StreamOptions)

    def to_request(self, client: str) -> list[Completion]:
        self.refuse_unsupported()
        chatty = [name for name in _FOR_CHATS if getattr(self, name, None)]
        if param := (answer.param if (answer := answer_of(self.extra)) else next(iter(chatty), None)):
            raise Unsupported(f"{param} needs one of the chat APIs.", param)
        if self.best_of not in (None, self.n):
            raise Unsupported("This server does not support a best_of other than n.", "best_of")
        if self.suffix and self.echo:
            raise InvalidRequest("echo cannot be combined with a suffix.", "echo")
        limit = self.max_completion_tokens or self.max_output_tokens or self.max_tokens
        shared = None if limit == -1 else limit, self.sampling(), self.suffix, self.stops(), self.echo, self.logprobs
        return [Completion(prompt, *shared, client) for prompt in batch_of(self.prompt)]
