"""Turns a request into prompt tokens that leave room for a reply, or says what takes the room."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from gateway.errors import ContextLengthExceeded
from gateway.prompt.fitting import fit
from gateway.prompt.prompter import Prompt, Prompter
from gateway.types import Message, Omission, Request, Tool

_SAMPLE_CHARACTERS = 8
"""The characters to tokenize first, for each token of context. If they overflow it, the rest is only estimated."""


@dataclass(frozen=True)
class Encoded:
    """A rendered prompt, its token ids, and what was left out to make it fit."""

    prompt: Prompt
    ids: list[int]
    omissions: Sequence[Omission] = ()
    restored: int = 0
    """The number of messages whose restored reasoning the prompt shows."""


class PromptEncoder:
    """An encoder of one client's requests, for a context of `length` tokens."""

    def __init__(self, prompter: Prompter, length: int, client: str) -> None:
        self._prompter = prompter
        self._tokenizer = prompter.tokenizer
        self._length = length
        self._client = client
        self._sample_characters = max(_SAMPLE_CHARACTERS * length, 100_000)

    def encode(self, request: Request, tools: Sequence[Tool]) -> Encoded:
        """Returns the request's prompt, shortened if `request.fit` allows, or raises `ContextLengthExceeded`."""
        if _has_restored(request) and (encoded := self._if_roomy(request, tools)):
            return encoded
        prompt = self._prompter.render(_without_restored(request), tools)
        ids, count = self._tokens(prompt.rendered)
        count += prompt.image_tokens
        if request.fit and count > self._room(request) and (fitted := self.fitted(request, tools)):
            return fitted
        if count >= self._length:
            raise self._too_long(request, tools, count, prompt.image_tokens, exact=bool(ids))
        return Encoded(prompt, ids)

    def encode_if_roomy(self, request: Request, tools: Sequence[Tool]) -> Encoded | None:
        """Returns the prompt of all the request's messages, or None if that leaves too little room for a reply."""
        encoded = self._if_roomy(request, tools)
        return encoded or (self._if_roomy(_without_restored(request), tools) if _has_restored(request) else None)

    def fitted(self, request: Request, tools: Sequence[Tool]) -> Encoded | None:
        """Returns the prompt of as much of the history as leaves room for a reply, or None if too little does."""
        room = self._room(request)

        @cache
        def attempt(messages: tuple[Message, ...]) -> tuple[Prompt, list[int]]:
            prompt = self._prompter.render(_without_restored(replace(request, messages=messages)), tools)
            return prompt, self._tokens(prompt.rendered)[0]

        def fits(messages: tuple[Message, ...]) -> bool:
            prompt, ids = attempt(messages)
            return 0 < len(ids) <= room - prompt.image_tokens

        if not (fitted := fit(request.messages, fits, room)):
            return None
        rest = replace(request, messages=fitted.messages)
        encoded = self._if_roomy(rest, tools) if _has_restored(rest) else None
        omissions = [Omission("results")] * fitted.shortened + [Omission("messages")] * fitted.dropped
        return replace(encoded or Encoded(*attempt(fitted.messages)), omissions=omissions)

    def unfitted(self, request: Request, tools: Sequence[Tool]) -> Prompt:
        """Returns the prompt that `encode` would give if it neither shortened nor refused a long one."""
        encoded = self._if_roomy(request, tools) if _has_restored(request) else None
        return encoded.prompt if encoded else self._prompter.render(_without_restored(request), tools)

    def counts(self, text: str) -> Iterator[int]:
        """Yields numbers that add up to the tokens of a rendered prompt, however long it is."""
        if len(text) > self._sample_characters:
            yield from self._tokenizer.counts(text)
        else:
            yield len(self._tokenizer.encode(text, self._client))

    def _if_roomy(self, request: Request, tools: Sequence[Tool]) -> Encoded | None:
        prompt = self._prompter.render(request, tools)
        ids, count = self._tokens(prompt.rendered)
        if count + prompt.image_tokens > self._room(request):
            return None
        restored = [message for message in request.messages if message.is_restored]
        return Encoded(prompt, ids, restored=len(restored) - self._prompter.count_dropped_reasoning(restored, prompt))

    def _room(self, request: Request) -> int:
        """Returns the most tokens that a prompt may take and still leave enough for the reply."""
        return self._length - min(request.max_tokens or self._length, self._length // 8)

    def _tokens(self, text: str) -> tuple[list[int], int]:
        """Returns the ids and their number. A hopelessly long text gets no ids, and an estimate."""
        sample = text[: self._sample_characters]
        ids = self._tokenizer.encode(sample, self._client)
        if len(sample) < len(text):
            if len(ids) > 1.1 * self._length:
                return [], len(ids) * len(text) // len(sample)
            # A start with few tokens, such as blank space, says nothing of the rest.
            if (count := sum(self._tokenizer.counts(text))) > 1.1 * self._length:
                return [], count
            ids = self._tokenizer.encode(text, self._client)
        return ids, len(ids)

    def _count(self, text: str) -> int:
        return self._tokens(text)[1]

    def _too_long(
        self, request: Request, tools: Sequence[Tool], total: int, images: int, exact: bool
    ) -> ContextLengthExceeded:
        bare = replace(request, messages=(Message("user", "."),), prefill="")
        with_tools, without = (self._count(self._prompter.render(bare, offer).rendered) for offer in (tools, ()))
        texts = [(m.role, m.text + "".join(call.arguments for call in m.calls)) for m in request.messages]
        role, text = max(texts, key=lambda entry: len(entry[1].encode()), default=("user", ""))
        tools_tokens = max(with_tools - without, 0)
        return ContextLengthExceeded(
            f"This model's maximum context length is {self._length} tokens. However, the request takes "
            f"{'' if exact else 'about '}{total}: "
            f"{f'{images} for images, ' if images else ''}"
            f"{tools_tokens} for tools and {total - images - tools_tokens} for the history, whose largest message "
            f"(role {role}) takes {self._count(self._tokenizer.protect(text))}.",
            total,
            self._length,
        )


def _has_restored(request: Request) -> bool:
    return any(message.is_restored for message in request.messages)


def _without_restored(request: Request) -> Request:
    """Returns the request with only the reasoning that its client sent."""
    if not _has_restored(request):
        return request
    messages = (replace(m, reasoning="", is_restored=False) if m.is_restored else m for m in request.messages)
    return replace(request, messages=tuple(messages))
