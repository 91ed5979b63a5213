"""Renders a conversation through the model's own chat template."""

import json
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import llguidance.hf

from gateway.checkpoint import Checkpoint
from gateway.errors import InvalidRequest, StartupError
from gateway.tokenizer import PromptTokenizer
from gateway.types import AnswerFormat, Call, Message, Tool
from grammars.formats import HERMES
from grammars.vocabulary import Vocabulary

_PROBE_TOOL = Tool("probe_tool", "A probe.", {"type": "object", "properties": {"key": {"type": "string"}}}, "")
_PROBE_CALL = Call("probecall", "probe_tool", '{"key": "probe value"}')


class Prompter:
    """Knows one model's template, tokenizer and call format."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._hf = hf = checkpoint.tokenizer
        if not hf.chat_template:
            raise StartupError("it has no chat template")
        added = {token.content: id_ for id_, token in hf.added_tokens_decoder.items()}
        self.vocabulary = Vocabulary(llguidance.hf.from_tokenizer(hf), added, checkpoint.eos_ids)
        self.tokenizer = PromptTokenizer(hf.backend_tokenizer, self.vocabulary.controls)
        self.format = HERMES
        self._drops_calls = self._drops_late_system = False
        ask, said = Message("user", "Ask"), Message("assistant", "probe said")
        after = self.vocabulary.pieces(self.render([ask, said, ask]).partition(said.text)[2])
        self.vocabulary.ends |= set([piece for piece in after if isinstance(piece, int)][:1])
        self._drops_late_system = "probe rule" not in self.render([ask, Message("system", "probe rule")])
        rendered = self.render([ask, Message("assistant", "", (_PROBE_CALL,))], [_PROBE_TOOL])
        self._drops_calls = "probe value" not in rendered
        if self.format.open + self.format.before_name not in rendered or self.format.open not in added:
            raise StartupError("its template does not write calls as JSON in <tool_call> markers")

    def render(
        self, messages: Sequence[Message], tools: Sequence[Tool] = (), answer: AnswerFormat | None = None
    ) -> str:
        """The prompt, with the client's text protected for `tokenizer.encode`."""
        history = _merge_leading_system([*_answer_instruction(answer, bool(tools)), *_in_call_order(messages)])
        chat = [self._message(message, index) for index, message in enumerate(history)]
        offer = self.tokenizer.protect([_tool(tool) for tool in tools])
        try:
            rendered: str = self._hf.apply_chat_template(
                chat, tools=offer or None, tokenize=False, add_generation_prompt=True, enable_thinking=False
            )
        except Exception as error:
            raise InvalidRequest(f"The model's chat template refused the conversation: {error}", "messages") from None
        return rendered

    def _message(self, message: Message, index: int) -> dict[str, Any]:
        role = "user" if message.role == "system" and index and self._drops_late_system else message.role
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": _arguments(call)}}
            for call in message.calls
        ]
        optional = {"tool_calls": calls, "tool_call_id": message.call_id, "name": message.name}
        entry: dict[str, Any] = self.tokenizer.protect(
            {"role": role, "content": message.text} | {key: value for key, value in optional.items() if value}
        )
        if calls and self._drops_calls:
            functions = (call["function"] for call in entry.pop("tool_calls"))
            written = (self.format.write(f["name"], json.dumps(f["arguments"], ensure_ascii=False)) for f in functions)
            entry["content"] = self.format.separator.join(filter(None, [entry["content"], *written]))
        return entry


def _tool(tool: Tool) -> dict[str, Any]:
    parameters = tool.parameters or {"type": "object", "properties": {}}
    function = {"name": tool.name, "description": tool.description or "", "parameters": parameters}
    return {"type": "function", "function": function}


def _arguments(call: Call) -> dict[str, Any]:
    """Templates need an object. Anything else that a client kept in its history is shown inside one."""
    try:
        value = json.loads(call.arguments.strip() or "{}")
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"invalid_arguments": call.arguments}


def _in_call_order(messages: Sequence[Message]) -> list[Message]:
    """Sorts each run of results by its calls: most templates show no ids, so position is all the model has."""
    ordered: list[Message] = []
    place: dict[str | None, int] = {}
    for results, run in groupby(messages, lambda message: message.role == "tool"):
        if results:
            ordered += sorted(run, key=lambda result: place.get(result.call_id, len(place)))
        else:
            ordered += run
            place = {call.id: index for index, call in enumerate(ordered[-1].calls)}
    return ordered


def _answer_instruction(answer: AnswerFormat | None, with_tools: bool) -> list[Message]:
    if answer is None:
        return []
    lead = "When you need no more tools, give your final answer" if with_tools else "Give your answer"
    schema = json.dumps(answer.schema, ensure_ascii=False)
    text = f"{lead} as JSON only, matching this JSON Schema:\n{schema}\n{answer.description or ''}"
    return [Message("system", text.rstrip())]


def _merge_leading_system(messages: list[Message]) -> list[Message]:
    count = next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))
    text = "\n\n".join(message.text for message in messages[:count] if message.text)
    return ([Message("system", text)] if text or count == len(messages) else []) + messages[count:]
