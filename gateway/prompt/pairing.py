"""Matches a conversation's results to its calls. Most templates show no ids, so each result must follow its call."""

from collections import deque
from collections.abc import Sequence

from gateway.types import Message

Results = list[int]
"""The indexes of the tool messages that answer one call."""


def pair_results(messages: Sequence[Message]) -> dict[int, list[Results]]:
    """Returns the results of each message's calls, by the message's index and in the order of the conversation.

    For a question, a message with the calls `a` and `b`, and then the results of `b` and of `a`, that is
    `{0: [], 1: [[3], [2]]}`. Where ids do not decide, order does. A result is a key only if it answers no call.
    """
    paired: dict[int, list[Results]] = {}
    calls_by_id: dict[str | None, deque[Results]] = {}
    turn_calls: deque[Results] = deque()
    unmatched: list[tuple[int, deque[Results]]] = []
    for index, message in enumerate(messages):
        if message.role == "tool" and (waiting := calls_by_id.get(message.call_id)):
            results = waiting.popleft() if len(waiting) > 1 else waiting[0]  # the last call takes all further results
            results.append(index)
            continue
        paired[index] = [[] for _ in message.calls]
        if message.role == "tool":
            unmatched.append((index, turn_calls))
        elif message.role == "assistant":
            if index == 0 or messages[index - 1].role != "assistant":  # calls may be spread over several messages
                turn_calls, turn_calls_by_id = deque(), dict[str | None, deque[Results]]()
            for call, results in zip(message.calls, paired[index], strict=True):
                turn_calls.append(results)
                # Some clients number their calls anew in each turn, or give them all one id.
                calls_by_id[call.id] = turn_calls_by_id.setdefault(call.id, deque())
                calls_by_id[call.id].append(results)
    # A result with an unknown id answers the first call of the turn before it that still has none.
    for index, calls in unmatched:
        while calls and calls[0]:
            calls.popleft()
        if calls:
            calls[0].append(index)
            del paired[index]
    return paired
