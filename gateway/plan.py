"""Everything that is decided before a token is generated: the prompt, the grammar and the budget."""

import json
from dataclasses import dataclass
from functools import lru_cache

from gateway.errors import ContextLengthExceeded, InvalidRequest, InvalidSchema
from gateway.prompt import Prompter
from gateway.types import Request, Tool
from grammars import CompiledSchema, SchemaError, compile_arguments, compile_schema
from grammars.turn import GrammarError, TurnGrammar, TurnShape


@dataclass(frozen=True)
class Plan:
    prompt: list[int]
    grammar: TurnGrammar
    max_tokens: int


class Planner:
    def __init__(self, prompter: Prompter, context_length: int, max_calls: int) -> None:
        self._prompter = prompter
        self._context_length = context_length
        self._max_calls = max_calls
        self._grammar = lru_cache(maxsize=128)(self._build_grammar)

    def plan(self, request: Request) -> Plan:
        """Raises for any request that can be refused. This takes CPU time, so call it off the event loop."""
        size = self._prompter.vocabulary.tokenizer.vocab_size
        if any(id_ >= size for id_ in request.sampling.logit_bias):
            raise InvalidRequest(f"logit_bias: this model's token ids are below {size}.", "logit_bias")
        prompt = self._encode(self.render(request))
        room = self._context_length - len(prompt)
        return Plan(prompt, self.grammar(request), min(request.max_tokens or room, room))

    def render(self, request: Request) -> str:
        # A model that sees a tool it cannot call is pushed into calling another. A named call
        # leaves it no choice, so there the whole offer stays, and with it the cached prefix.
        shown = request.tools if request.choice.mode == "named" else _callable(request)
        return self._prompter.render(request.messages, shown, request.answer)

    def grammar(self, request: Request) -> TurnGrammar:
        tools = tuple((tool.name, _compile(tool.parameters, tool.param, tool.name)) for tool in _callable(request))
        answer = request.answer and _compile(request.answer.schema, request.answer.param, None)
        required = request.choice.mode in ("required", "named")
        max_calls = self._max_calls if request.parallel and request.choice.mode != "named" else 1
        try:
            return self._grammar(tools, required, max_calls, None if required else answer)
        except GrammarError as error:
            raise InvalidSchema(f"The request's schemas are too large for one grammar: {error}", "tools") from None

    def _build_grammar(
        self,
        tools: tuple[tuple[str, CompiledSchema], ...],
        required: bool,
        max_calls: int,
        answer: CompiledSchema | None,
    ) -> TurnGrammar:
        shape = TurnShape(dict(tools), required, max_calls, answer)
        return TurnGrammar(shape, self._prompter.format, self._prompter.vocabulary)

    def _encode(self, rendered: str) -> list[int]:
        tokenizer = self._prompter.tokenizer
        fewest = len(tokenizer.plain(rendered)) // tokenizer.longest_token
        prompt = tokenizer.encode(rendered) if fewest < self._context_length else []
        if not prompt or len(prompt) >= self._context_length:
            raise ContextLengthExceeded(
                f"This model's maximum context length is {self._context_length} tokens. However, your messages "
                f"and tools take {len(prompt) or f'more than {fewest}'} tokens, which leaves none for the reply.",
                "messages",
            )
        return prompt


def _callable(request: Request) -> list[Tool]:
    offered: dict[str, Tool] = {}
    for tool in request.tools:
        if offered.setdefault(tool.name, tool) is not tool:
            raise InvalidRequest(f"Two tools are named {tool.name!r}; each needs its own name.", "tools")
    choice = request.choice
    wanted = set(offered if choice.names is None else choice.names)
    if unknown := wanted - offered.keys():
        raise InvalidRequest(f"tool_choice names {min(unknown)!r}, which is not among the tools.", "tool_choice")
    if choice.mode == "required" and not wanted:
        raise InvalidRequest("tool_choice requires a call, but no tool is offered.", "tool_choice")
    return [] if choice.mode == "none" else [tool for tool in request.tools if tool.name in wanted]


def _compile(schema: object, param: str, tool: str | None) -> CompiledSchema:
    try:
        return _compile_text(json.dumps(schema), tool is not None)
    except SchemaError as error:
        owner = "the response format" if tool is None else f"tool {tool!r}"
        raise InvalidSchema(f"Invalid schema for {owner}: {error}", param) from None


@lru_cache(maxsize=2048)
def _compile_text(schema: str, arguments: bool) -> CompiledSchema:
    return (compile_arguments if arguments else compile_schema)(json.loads(schema))
