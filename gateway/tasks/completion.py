"""Plain completions: the model continues a text, with no template and no grammar."""

import codecs
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass

from gateway import spans
from gateway.engines.base import Job, Step
from gateway.engines.supervisor import Supervisor
from gateway.errors import ContextLengthExceeded, EngineError, InvalidRequest, Unsupported
from gateway.prompt.checkpoint import Checkpoint
from gateway.prompt.tokenizer import PromptTokenizer
from gateway.turn.logprobs import decode_logprobs
from gateway.turn.plan import check_ids
from gateway.turn.stages.stops import StopStrings
from gateway.types import End, Event, Sampling, Started, Text, Usage
from grammars.vocabulary import Vocabulary

_FILLINGS = (
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),
    ("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"),
    ("<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"),
)
"""The markers before the text, before its suffix, and before the middle that the model writes."""
_LONGEST_TOKEN = 64
"""Characters. A prompt with more than this for each token of context is refused untokenized."""


@dataclass(frozen=True)
class Completion:
    prompt: str | list[int]
    max_tokens: int | None
    sampling: Sampling
    suffix: str = ""
    stop: tuple[str, ...] = ()
    echo: bool = False
    logprobs: int | None = None
    client: str = ""


@dataclass(frozen=True)
class Completer:
    name: str
    checkpoint: Checkpoint
    vocabulary: Vocabulary
    tokenizer: PromptTokenizer
    engine: Supervisor[Job, Step]
    context: Callable[[], int]
    sampling: Sampling
    adapter: str | None = None

    def encode(self, asked: Completion) -> list[int]:
        """A prompt alone is the model's raw input, so its markers are control tokens. Around a gap, they are text."""
        size, context, prompt = self.checkpoint.vocabulary_size, self.context(), asked.prompt
        check_ids(asked.sampling.logit_bias, size, "logit_bias")
        if (length := len(prompt) + len(asked.suffix)) > _LONGEST_TOKEN * context:
            raise _too_long(length // _LONGEST_TOKEN, context)
        if asked.suffix:
            ids = self._framed("") + self.tokenizer.encode(self._with_gap(prompt, asked.suffix), asked.client)
        else:
            ids = self._framed(prompt) if isinstance(prompt, str) else prompt
        if not ids:
            raise InvalidRequest("prompt: it is empty, and this model has no token to start from.", "prompt")
        check_ids(ids, size, "prompt")
        if len(ids) >= context:
            raise _too_long(len(ids), context)
        return ids

    async def events(self, asked: Completion, ids: list[int], usage: Usage) -> AsyncGenerator[Event]:
        """`usage` grows as the model writes."""
        with spans.inference("text_completion", self.name, temperature=asked.sampling.temperature) as span:
            async with aclosing(self._events(asked, ids, usage)) as events:
                async for event in events:
                    if isinstance(event, End):
                        spans.record_usage(span, usage.prompt, usage.completion, event.reason)
                    yield event

    async def _events(self, asked: Completion, ids: list[int], usage: Usage) -> AsyncGenerator[Event]:
        room, usage.prompt = self.context() - len(ids), len(ids)
        limit = room if asked.max_tokens is None else min(asked.max_tokens, room)
        wants_prompt_logprobs = asked.echo and asked.logprobs is not None
        # An engine writes one token at the least, and only then has the prompt's logprobs.
        job = Job(
            ids,
            None,
            max(limit, 1),
            asked.sampling,
            client=asked.client,
            adapter=self.adapter,
            logprobs=asked.logprobs,
            wants_prompt_logprobs=wants_prompt_logprobs,
        )
        stops, decode = StopStrings(asked.stop), codecs.getincrementaldecoder("utf-8")("replace").decode
        async with aclosing(self.engine.generate(job)) as steps:
            async for step in steps:
                if not usage.completion:
                    yield Started()
                    if asked.echo:
                        yield self._echo(asked, ids, step)
                tokens = step.tokens[:limit]
                usage.completion, usage.cached = usage.completion + len(tokens), step.cached or usage.cached
                usage.drafted = step.drafted
                text = stops.feed(decode(self._spelled(tokens), step.finish is not None))
                text += stops.flush() if step.finish else ""
                scores = tuple(
                    decode_logprobs(self.vocabulary, *pair) for pair in zip(tokens, step.logprobs, strict=False)
                )
                if text or scores:
                    yield Text(text, scores)
                if stops.matched or step.finish:
                    ended = step.finish == "stop" and limit > 0
                    yield End("stop_string" if stops.matched else "stop" if ended else "length", usage, stops.matched)
                    return
        raise EngineError("The engine ended its reply without finishing it.")

    def _framed(self, text: str) -> list[int]:
        (encoding,) = self.checkpoint.tokenizer.backend_tokenizer.encode_batch_fast([text])
        return list(encoding.ids)

    def _with_gap(self, prompt: str | list[int], suffix: str) -> str:
        markers = next((markers for markers in _FILLINGS if set(markers) <= self.vocabulary.controls.keys()), None)
        if markers is None:
            raise Unsupported("suffix: this model has no markers for filling a gap.", "suffix")
        if not isinstance(prompt, str):
            raise InvalidRequest("suffix: it needs a prompt of text, not of token ids.", "suffix")
        return f"{markers[0]}{self.tokenizer.protect(prompt)}{markers[1]}{self.tokenizer.protect(suffix)}{markers[2]}"

    def _echo(self, asked: Completion, ids: list[int], first: Step) -> Text:
        text = asked.prompt if isinstance(asked.prompt, str) else self.checkpoint.tokenizer.decode(ids)
        logprobs = [] if asked.logprobs is None else [None, *first.prompt_logprobs]
        return Text(
            text, tuple(decode_logprobs(self.vocabulary, *pair) for pair in zip(ids, logprobs, strict=bool(logprobs)))
        )

    def _spelled(self, tokens: Sequence[int]) -> bytes:
        hidden = self.checkpoint.special_ids | self.vocabulary.ends
        return self.vocabulary.visible(self.vocabulary.decode(id_ for id_ in tokens if id_ not in hidden))


def _too_long(tokens: int, context: int) -> ContextLengthExceeded:
    message = f"This model's maximum context length is {context} tokens. However, the prompt takes at least {tokens}."
    return ContextLengthExceeded(message, tokens, context, "prompt")
