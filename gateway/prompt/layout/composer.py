"""Chooses a request's tools and layout, and makes its prompt."""

import marshal
import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

from gateway.offload import Work, offload, offload_slow
from gateway.prompt import layout as layouts
from gateway.prompt.encoder import Encoded, PromptEncoder
from gateway.prompt.layout import Layout
from gateway.prompt.layout.memory import LayoutMemory
from gateway.prompt.prompter import Prompt, Prompter
from gateway.prompt.selection import Selector
from gateway.types import Request, Tool

T = TypeVar("T")

_HUGE_CHARACTERS = 2**20
_MANY_ENTRIES = 100
"""Messages and tools. Past this a prompt is slow to render, however short they are."""
_LATE_SELECTIONS = 3
"""How many selections' worth of tools a conversation may gather. Beyond that, too many are in sight to choose well."""


@dataclass(frozen=True)
class Composed:
    """A prompt, with the tools that it shows and the number that tool selection left out."""

    encoded: Encoded
    tools: Sequence[str]
    unselected: int = 0


class Composer:
    """The maker of one model's prompts. `callable_` is always the names of the tools that the reply may call."""

    def __init__(self, prompter: Prompter, context_length: Callable[[], int], selector: Selector | None) -> None:
        self._prompter = prompter
        self._context_length = context_length
        self._selector = selector
        self._memory = LayoutMemory()

    async def compose(self, request: Request, callable_: Collection[str]) -> Composed:
        """Returns the prompt that continues the conversation's last one, or else the plain one."""
        offer, encoder = _offer(request, callable_), self._encoder(request)
        shown = await self._select(request, offer)
        kept = await self._kept_layout(request, shown, callable_)

        def encode() -> tuple[Layout, Encoded]:
            if not kept:
                return layouts.plain(request, shown), encoder.encode(request, shown)
            noted, first = layouts.laid_out(kept, request, callable_, self._prompter.shows_date)
            if not (noted.note or kept.late):
                return kept, encoder.encode(noted, first)
            if encoded := encoder.encode_if_roomy(noted, first):
                return kept, encoded
            # No message is left out, and no request refused, for the sake of the cache.
            plain = encoder.encode(request, shown)
            fitted = encoder.fitted(noted, first) if plain.omissions else None
            if fitted and Counter(fitted.omissions) <= Counter(plain.omissions):
                return kept, fitted
            return layouts.plain(request, shown), plain

        layout, encoded = await _render(request, _prompt_bytes(request), encode)
        self._memory.remember(request, layout)
        return Composed(encoded, layout.tools, len({tool.name for tool in offer}.difference(layout.tools)))

    async def plainly(self, request: Request, names: Collection[str]) -> Composed:
        """Returns the prompt that starts with these tools, and shows no other."""
        shown, encoder = [tool for tool in request.tools if tool.name in names], self._encoder(request)
        encoded = await _render(request, _prompt_bytes(request), lambda: encoder.encode(request, shown))
        return Composed(encoded, [tool.name for tool in shown])

    async def count(self, request: Request, callable_: Collection[str]) -> int:
        """Returns the length of the prompt that `compose` would give, before any fitting and however long."""
        shown, encoder = await self._select(request, _offer(request, callable_)), self._encoder(request)
        kept = await self._kept_layout(request, shown, callable_)

        def render() -> Prompt:
            noted = kept and layouts.laid_out(kept, request, callable_, self._prompter.shows_date)
            encoded = noted and encoder.encode_if_roomy(*noted)
            return encoded.prompt if encoded else encoder.unfitted(request, shown)

        prompt = await _render(request, math.inf, render)
        counts, total = encoder.counts(prompt.rendered), prompt.image_tokens
        # A piece at a time, so that the work ends when the client leaves.
        while (count := await offload_slow(lambda: next(counts, None))) is not None:
            total += count
        return total

    async def _kept_layout(self, request: Request, shown: Sequence[Tool], callable_: Collection[str]) -> Layout | None:
        """Returns the layout that keeps the start of the prompt before, or None where the plain one is better."""
        if not layouts.has_long_history(request.messages):
            return None
        if (earlier := self._memory.recall(request)) is None:
            if not any(message.calls for message in request.messages):  # as a rule, examples that many requests share
                return None
            earlier = layouts.guessed(request, await self._select(request, request.tools))
        layout = layouts.continued(earlier, request, shown)
        if layout.late and not layout.first:  # only the template can tell the model how to call a tool
            return None
        if self._selector and len(layout.late) > _LATE_SELECTIONS * self._selector.keep:
            return None
        if request.prefill and any(name not in callable_ for name in layout.tools):  # it could not be begun again
            return None
        return layout

    async def _select(self, request: Request, offer: Sequence[Tool]) -> Sequence[Tool]:
        return await self._selector.choose(request, offer) if self._selector else offer

    def _encoder(self, request: Request) -> PromptEncoder:
        return PromptEncoder(self._prompter, self._context_length(), request.client)


def _offer(request: Request, callable_: Collection[str]) -> list[Tool]:
    # A model that sees a tool it cannot call is pushed into calling another. A named call
    # leaves it no choice, so there the whole offer stays, and with it the cached prefix.
    return [tool for tool in request.tools if tool.name in callable_ or request.choice.mode == "named"]


async def _render(request: Request, size: float, work: Callable[[], T]) -> T:
    """Returns what `work` makes of a request of `size` bytes. Images or a huge text can take it seconds."""
    if any(m.pictures for m in request.messages) or sum(len(m.text) for m in request.messages) > _HUGE_CHARACTERS:
        return await offload_slow(work)
    return await offload(Work.RENDER_PROMPT_BYTES, size, work)


def _prompt_bytes(request: Request) -> float:
    """Returns about how much there is to render, and infinity for a request that is slow for another reason."""
    if len(request.messages) + len(request.tools) > _MANY_ENTRIES or any(m.pictures for m in request.messages):
        return math.inf
    tools = [(tool.description, tool.parameters) for tool in request.tools]
    texts = [(m.text, m.reasoning, [call.arguments for call in m.calls]) for m in request.messages]
    others = request.answer.schema if request.answer else None, request.prefill, request.template_variables
    return len(marshal.dumps((tools, texts, others)))
