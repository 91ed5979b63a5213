"""A Completions request, and its translation to neutral ones."""

from typing import Annotated

from pydantic import Field

from gateway.api import wire
from gateway.api.openai.common import Inputs, StreamOptions, batch_of
from gateway.api.parsing.options import MAX_CHOICES, TOKEN_LIMIT, UNSUPPORTED, Alternatives, ChatOptions, Options
from gateway.api.parsing.response_format import find_answer_format
from gateway.errors import InvalidRequest, Unsupported
from gateway.tasks.completion import Completion

_FOR_CHATS = ("system", "instructions", "tools", "messages", "chat_template_kwargs")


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
        wire.refuse_unsupported(self.extra, UNSUPPORTED)
        wire.validate(ChatOptions, self.extra)  # a chat's field is refused if malformed, even where it has no effect
        answer = find_answer_format(self.extra)
        param = answer.param if answer else next(filter(self.extra.get, _FOR_CHATS), None)
        if param:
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
