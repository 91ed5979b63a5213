"""Turns a request into prompt tokens that leave room for a reply, or says what takes the room."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from gateway.errors import ContextLengthExceeded
from gateway.fitting import fit
from gateway.prompt import Prompt, Prompter
from gateway.types import Message, Request, Tool

_SAMPLE = 200_000
"""Characters from which the length of a hopelessly long text is estimated."""


@dataclass(frozen=True)
class Encoded:
    prompt: Prompt
    ids: list[int]
    omitted: dict[str, int]


class Context:
    def __init__(self, prompter: Prompter, length: int) -> None:
        self._prompter = prompter
        self._tokenizer = prompter.tokenizer
        self._length = length

    def encode(self, request: Request, tools: Sequence[Tool]) -> Encoded:
        prompt = self._prompter.render(request, tools)
        ids = self._ids(prompt.rendered)
        room = self._length - min(request.max_tokens or self._length, self._length // 8)
        if request.fit and (ids is None or len(ids) > room) and (fitted := self._fitted(request, tools, room)):
            return fitted
        if ids is None or len(ids) >= self._length:
            raise self._too_long(request, tools, len(ids) if ids else self._count(prompt.rendered))
        return Encoded(prompt, ids, {})

    def _fitted(self, request: Request, tools: Sequence[Tool], room: int) -> Encoded | None:
        @cache
        def attempt(messages: tuple[Message, ...]) -> tuple[Prompt, list[int]]:
            prompt = self._prompter.render(replace(request, messages=messages), tools)
            return prompt, self._ids(prompt.rendered) or []

        if fitted := fit(request.messages, lambda messages: 0 < len(attempt(messages)[1]) <= room, room):
            return Encoded(*attempt(fitted.messages), {"results": fitted.shortened, "messages": fitted.dropped})
        return None

    def _hopeless(self, text: str) -> bool:
        return len(self._tokenizer.plain(text)) > max(self._tokenizer.longest_token * self._length, _SAMPLE)

    def _ids(self, rendered: str) -> list[int] | None:
        return None if self._hopeless(rendered) else self._tokenizer.encode(rendered)

    def _count(self, text: str) -> int:
        if not self._hopeless(text):
            return len(self._tokenizer.encode(text))
        return max(len(self._tokenizer.encode(text[:_SAMPLE])) * len(text) // _SAMPLE, self._length)

    def _too_long(self, request: Request, tools: Sequence[Tool], total: int) -> ContextLengthExceeded:
        bare = replace(request, messages=(Message("user", "."),), prefill="")
        with_tools, without = (self._count(self._prompter.render(bare, offer).rendered) for offer in (tools, ()))
        texts = [(m.role, m.text + "".join(call.arguments for call in m.calls)) for m in request.messages]
        role, text = max(texts, key=lambda entry: len(entry[1].encode()), default=("user", ""))
        tools_tokens = max(with_tools - without, 0)
        return ContextLengthExceeded(
            f"This model's maximum context length is {self._length} tokens. However, the request takes {total}: "
            f"{tools_tokens} for tools and {total - tools_tokens} for the history, whose largest message "
            f"(role {role}) takes {self._count(self._tokenizer.protect(text))}.",
            total,
            self._length,
        )
