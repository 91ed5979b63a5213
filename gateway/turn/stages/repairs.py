"""The last stage: has each invalid call or answer repaired, once the model has ended its turn."""

from collections.abc import Sequence
from contextlib import aclosing

from gateway.turn.generation import OutOfTokens
from gateway.turn.repair.correction import Corrected
from gateway.turn.repair.repairer import Refused, Repairer, Result, TextInstead
from gateway.turn.stages import Stream
from gateway.turn.stages.answer import AnswerStream
from gateway.turn.stages.stops import StopStrings
from gateway.turn.validation import CheckedJson, reported
from gateway.types import Call, Text


async def repair_invalid(
    stream: Stream, repairer: Repairer, answer: AnswerStream | None, stop: Sequence[str]
) -> Stream:
    """Holds each `CheckedJson`, and then sends it, or what its repair gives, in its place."""
    held: list[CheckedJson] = []
    sent: list[CheckedJson] = []
    has_text = False
    async with aclosing(stream):
        async for item in stream:
            if isinstance(item, CheckedJson):
                held.append(item)
                continue
            if isinstance(item, Call):
                sent.append(CheckedJson(item.name, item.arguments))
            elif isinstance(item, Text) and not answer:
                has_text = True
            yield item

    while held:
        checked = held.pop(0)
        result: Result = Corrected(checked, checked.changes)
        tries = 0
        if checked.problems:
            repair, result = await repairer.repair(checked, [*sent, *(call for call in held if not call.problems)])
            tries = repair.tries
            yield repair
        match result:
            case Corrected(valid, changes):
                sent.append(valid)
                last = Text(answer.rest(valid.json)) if answer and valid.tool is None else valid.as_call(tries)
                for event in reported(changes, last):
                    yield event
            case TextInstead(text) if answer:
                if not has_text:  # a turn has one answer, however many calls it stands for
                    yield Text(text)
                has_text = True
            case TextInstead(text):
                stops = StopStrings(stop)
                if text := stops.feed(text) + stops.flush():
                    yield Text(f"\n\n{text}" if has_text else text)
                    has_text = True
            case Refused(error):
                error.later_calls = [(call.tool, call.json) for call in held if call.tool and not call.problems]
                raise error
            case OutOfTokens():
                yield result
