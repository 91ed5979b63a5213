"""Plain completions: the model continues a text, with no template and no grammar."""

import codecs
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from itertools import repeat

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

_FIM_MARKERS = (
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),
    ("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"),
    ("<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"),
)
"""Each family's fill-in-the-middle markers: before the text, before its suffix, and before what the model writes."""
_LONGEST_TOKEN = 64
"""The most characters that a prompt may have for each token of context. A longer one is refused untokenized."""


@dataclass(frozen=True, kw_only=True)
class Completion:
    """A request to continue one prompt."""

    prompt: str | list[int]
    max_tokens: int | None
    sampling: Sampling
    suffix: str = ""
    stop: tuple[str, ...] = ()
    echo: bool = False
    logprobs: int | None = None
    client: str = ""


@dataclass(frozen=True, kw_only=True)
class Completer:
    """The part of a served model that runs plain completions."""

    name: str
    checkpoint: Checkpoint
    vocabulary: Vocabulary
    tokenizer: PromptTokenizer
    engine: Supervisor[Job, Step]
    context: Callable[[], int]
    sampling: Sampling
    adapter: str | None = None

    def encode(self, request: Completion) -> list[int]:
        """Returns the prompt's token ids. Markers in it are control tokens, but plain text if there is a suffix."""
        size, context, prompt = self.checkpoint.vocabulary_size, self.context(), request.prompt
        check_ids(request.sampling.logit_bias, size, "logit_bias")
        if (length := len(prompt) + len(request.suffix)) > _LONGEST_TOKEN * context:
            raise _too_long(length // _LONGEST_TOKEN, context)
        if request.suffix:
            ids = self._tokenize("") + self.tokenizer.encode(self._fim_prompt(prompt, request.suffix), request.client)
        else:
            ids = self._tokenize(prompt) if isinstance(prompt, str) else prompt
        if not ids:
            raise InvalidRequest("prompt: it is empty, and this model has no token to start from.", "prompt")
        check_ids(ids, size, "prompt")
        if len(ids) >= context:
            raise _too_long(len(ids), context)
        return ids

    async def events(self, request: Completion, ids: list[int], usage: Usage) -> AsyncGenerator[Event]:
        """Yields the completion of the prompt `ids`, as events. `usage` grows as the model writes."""
        room, usage.prompt = self.context() - len(ids), len(ids)
        limit = room if request.max_tokens is None else min(request.max_tokens, room)
        job = Job(
            prompt=ids,
            grammar=None,
            max_tokens=max(limit, 1),  # an engine gives the prompt's logprobs only with a first token
            sampling=request.sampling,
            client=request.client,
            adapter=self.adapter,
            logprobs=request.logprobs,
            wants_prompt_logprobs=request.echo and request.logprobs is not None,
        )
        stops, decode = StopStrings(request.stop), codecs.getincrementaldecoder("utf-8")("replace").decode
        with spans.inference("text_completion", self.name, temperature=request.sampling.temperature) as span:
            async with aclosing(self.engine.generate(job)) as steps:
                async for step in steps:
                    if not usage.completion:
                        yield Started()
                        if request.echo:
                            yield self._echo(request, ids, step)
                    tokens = step.tokens[:limit]
                    usage.completion += len(tokens)
                    usage.cached, usage.drafted = step.cached or usage.cached, step.drafted
                    text = stops.feed(decode(self._visible_bytes(tokens), step.finish is not None))
                    text += stops.flush() if step.finish else ""
                    logprobs = tuple(map(decode_logprobs, repeat(self.vocabulary), tokens, step.logprobs))
                    if text or logprobs:
                        yield Text(text, logprobs)
                    if stops.matched or step.finish:
                        end = _end(stops.matched, step.finish == "stop" and limit > 0, usage)
                        spans.record_usage(span, usage.prompt, usage.completion, end.reason)
                        yield end
                        return
            raise EngineError("The engine ended its reply without finishing it.")

    def _tokenize(self, text: str) -> list[int]:
        """Returns the ids of `text`, with the start token and any others that the tokenizer adds."""
        return list(self.checkpoint.tokenizer.backend_tokenizer.encode_batch_fast([text])[0].ids)

    def _fim_prompt(self, prompt: str | list[int], suffix: str) -> str:
        markers = next((markers for markers in _FIM_MARKERS if set(markers) <= self.vocabulary.controls.keys()), None)
        if markers is None:
            raise Unsupported("suffix: this model has no markers for filling a gap.", "suffix")
        if not isinstance(prompt, str):
            raise InvalidRequest("suffix: it needs a prompt of text, not of token ids.", "suffix")
        return f"{markers[0]}{self.tokenizer.protect(prompt)}{markers[1]}{self.tokenizer.protect(suffix)}{markers[2]}"

    def _echo(self, request: Completion, ids: list[int], first: Step) -> Text:
        text = request.prompt if isinstance(request.prompt, str) else self.checkpoint.tokenizer.decode(ids)
        logprobs = [] if request.logprobs is None else [None, *first.prompt_logprobs]
        pairs = zip(ids, logprobs, strict=bool(logprobs))
        return Text(text, tuple(decode_logprobs(self.vocabulary, *pair) for pair in pairs))

    def _visible_bytes(self, tokens: Sequence[int]) -> bytes:
        hidden = self.checkpoint.special_ids | self.vocabulary.ends
        return self.vocabulary.visible(self.vocabulary.decode(id_ for id_ in tokens if id_ not in hidden))


def _end(stop_string: str | None, has_end_token: bool, usage: Usage) -> End:
    return End("stop_string" if stop_string else "stop" if has_end_token else "length", usage, stop_string)


def _too_long(tokens: int, context: int) -> ContextLengthExceeded:
    message = f"This model's maximum context length is {context} tokens. However, the prompt takes at least {tokens}."
    return ContextLengthExceeded(message, tokens, context, "prompt")
