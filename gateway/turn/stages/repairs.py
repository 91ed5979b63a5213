"""The last stage: has each invalid call or answer repaired, once the model has ended its turn."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace

from gateway.turn.repair.check import CheckedJson
from gateway.turn.repair.repairer import Refused, Repairer, TextInstead, failure
from gateway.turn.stages import Stream
from gateway.turn.stages.answer import AnswerStream
from gateway.turn.stages.stops import StopStrings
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
        if not checked.problems:
            sent.append(checked)
            yield checked.as_call()
            continue
        valid = [*sent, *(call for call in held if not call.problems)]
        repair, result = await repairer.repair(checked, valid, answer.pinned() if answer else None)
        if answer and isinstance(result, CheckedJson) and result.tool is None:
            unsent = answer.continued(result.json)
            result = Refused(failure(checked)) if unsent is None else CheckedJson(None, unsent)
        yield replace(repair, outcome="refused") if isinstance(result, Refused) else repair
        match result:
            case CheckedJson(tool=None):
                if not has_text:  # a turn has one answer, however many calls it stands for
                    yield Text(result.json)
                has_text = True
            case CheckedJson():
                sent.append(result)
                yield result.as_call(repair.tries)
            case TextInstead(text):
                stops = StopStrings(stop)
                if text := stops.feed(text) + stops.flush():
                    yield Text(f"\n\n{text}" if has_text else text)
                    has_text = True
            case Refused(error):
                raise error
            case _:
                yield result
