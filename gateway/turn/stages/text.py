"""The stages for reasoning and free text."""

from contextlib import aclosing

from gateway.schemas.checker import SchemaChecker
from gateway.turn.generation import OutOfTokens
from gateway.turn.stages import Stream
from gateway.turn.stages.stops import StoppedAt, StopStrings
from gateway.types import Reasoning, Request, Text
from grammars import CompiledSchema
from grammars.turn.pieces import ArgumentText, Prose, RawJson, Thought


async def send_text(stream: Stream, request: Request, shows_prose: bool) -> Stream:
    """Turns thoughts into `Reasoning` and prose into `Text`, and ends the generation at a stop string."""
    stops = StopStrings(request.stop)
    async with aclosing(stream):
        async for item in stream:
            if isinstance(item, Prose):
                if shows_prose and (text := stops.feed(item.text)):
                    yield Text(text)
                if stops.matched:
                    break
            elif isinstance(item, Thought):
                if request.shows_reasoning:
                    yield Reasoning(item.text)
            else:
                if isinstance(item, ArgumentText | RawJson) and (text := stops.flush()):
                    yield Text(text)
                yield item
    if stops.matched:
        yield StoppedAt(stops.matched)
    elif text := stops.flush():
        yield Text(text)


async def check_grammar(stream: Stream, schemas: SchemaChecker, grammar: CompiledSchema) -> Stream:
    """Raises at the end if the text does not match the client's own grammar, which the reader does not follow."""
    texts, is_whole = [], True
    async with aclosing(stream):
        async for item in stream:
            if isinstance(item, Text):
                texts.append(item.text)
            elif isinstance(item, OutOfTokens | StoppedAt):
                is_whole = False
            yield item
    await schemas.check_text(grammar, "".join(texts), is_whole)
