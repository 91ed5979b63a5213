"""Everything that is decided before a token is generated: the prompt, the grammar and the budget."""

import asyncio
import json
import logging
import marshal
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from cachetools import LRUCache

from gateway.config import ModelConfig
from gateway.errors import InvalidRequest, InvalidSchema
from gateway.prompt.encoding import Context, Encoded
from gateway.prompt.prompter import Prompter
from gateway.prompt.selection import Selector
from gateway.schemas.cache import COMPILE_SECONDS, Schemas
from gateway.schemas.child import Source
from gateway.schemas.pool import Overrun
from gateway.turn.cues import cues
from gateway.types import AnswerFormat, Image, Omission, Request, Tool
from grammars import CompiledSchema, SchemaError
from grammars.drafting.hints import Cues
from grammars.schema.lenient import Mode
from grammars.turn.grammar import GrammarError, TurnGrammar
from grammars.turn.shape import TurnShape

log = logging.getLogger(__name__)

THINKING_BUDGETS = {"minimal": 256, "low": 1024, "medium": 8192}
REPLY_RESERVE = 1024
"""Tokens that thinking must leave for the reply, or half of them all if that is less."""

_CACHE_CHARACTERS = 4 * 2**20
_MATCHER_CHARACTERS = 30_000
"""What a matcher's fixed memory counts for, beside its grammar's length."""
_LIGHT_ENTRIES, _LIGHT_BYTES = 100, 16_000


@dataclass(frozen=True)
class Plan:
    prompt: list[int]
    grammar: TurnGrammar
    max_tokens: int
    thinking_budget: int
    cues: Cues
    omitted: Mapping[str, int] = field(default_factory=dict)
    """How many tools and messages the prompt leaves out, and how many results it shortens."""
    left_out: Sequence[Omission] = ()
    """All else of the request that the model does not get."""
    eager: bool = False
    """Whether a call's arguments are read while they are written."""
    stops_early: bool = True
    """Whether the engine may stop on a token that, as a rule, only the call's closing marker can follow."""
    images: Sequence[Image] = ()
    image_tokens: int = 0
    logprobs: int | None = None

    @property
    def length(self) -> int:
        """The prompt's tokens, once its images are expanded."""
        return len(self.prompt) + self.image_tokens


class Planner:
    def __init__(
        self,
        prompter: Prompter,
        schemas: Schemas,
        context: Callable[[], int],
        config: ModelConfig,
        max_tools: int,
        selector: Selector | None = None,
    ) -> None:
        self.prompter = prompter
        self.schemas = schemas
        self._context = context
        self._config = config
        self._max_tools = max_tools
        self._selector = selector
        self._grammars: LRUCache[TurnShape, TurnGrammar] = LRUCache(_CACHE_CHARACTERS, _size)

    async def plan(self, request: Request, exact: bool = False) -> Plan:
        """Raises for any request that can be refused. With `exact`, the mask enforces bounds, and so changes values."""
        check_ids(request.sampling.logit_bias, self.prompter.vocabulary_size, "logit_bias")
        self._check_tools(request)
        shape, broken = await self._shape(request, exact)
        if broken:
            request = replace(request, tools=tuple(tool for tool in request.tools if tool.name not in broken))
        if self._selector is None and _light(request):
            shape, encoded = self._encode(request, shape)
        else:
            shape, encoded = await asyncio.to_thread(self._encode, request, shape)
        room = self._context() - len(encoded.ids) - encoded.prompt.image_tokens
        limit = min(request.max_tokens or room, room)
        wanted = request.thinking_budget or THINKING_BUDGETS.get(request.effort or "", limit)
        budget = min(wanted, limit - min(REPLY_RESERVE, limit // 2))
        left_out = [*request.omitted, *(omission for message in request.messages for omission in message.omitted)]
        left_out += (Omission("invalid_tools", name) for name in broken)
        left_out += [Omission("reasoning")] * self.prompter.unseen_thoughts(request.messages, encoded.prompt)
        grammar = await self.grammar(shape)
        plan = Plan(encoded.ids, grammar, limit, budget, cues(request.messages), encoded.omitted, left_out)
        if encoded.prompt.images or request.logprobs is not None:
            images, tokens = encoded.prompt.images, encoded.prompt.image_tokens
            return replace(plan, images=images, image_tokens=tokens, logprobs=request.logprobs)
        return plan

    async def count(self, request: Request) -> int:
        """The prompt's length before any fitting, however long."""

        def count() -> int:
            prompt = self.prompter.render(request, self._select(request, offer))
            return len(self.prompter.tokenizer.encode(prompt.rendered, request.client)) + prompt.image_tokens

        self._check_tools(request)
        offer = _offer(request, _callable(request))
        return await asyncio.to_thread(count)

    async def grammar(self, shape: TurnShape) -> TurnGrammar:
        if (grammar := self._grammars.get(shape)) is None:
            grammar = await asyncio.to_thread(self._build_grammar, shape)
            if _size(grammar) <= _CACHE_CHARACTERS:
                self._grammars[shape] = grammar
        return grammar

    async def resume(self, plan: Plan, shape: TurnShape, thought: list[int] | None) -> Plan:
        """The plan that goes on under `shape` from the end of `thought`, which it closes."""
        prompt, thinking = plan.prompt, self.prompter.language.thinking
        if thought is not None:
            prompt = prompt + thought + self.prompter.vocabulary.encode(thinking.close)
        closed = thought is not None or shape.thinking == "closed"
        grammar = await self.grammar(replace(shape, thinking="closed" if closed else None, resumed=True))
        limit = min(plan.max_tokens, self._context() - len(prompt) - plan.image_tokens)
        return replace(plan, prompt=prompt, grammar=grammar, max_tokens=limit, thinking_budget=0, stops_early=True)

    def _check_tools(self, request: Request) -> None:
        if len(request.tools) > self._max_tools:
            raise InvalidRequest(f"This server takes at most {self._max_tools} tools in a request.", "tools")
        for tool in request.tools:
            if self.prompter.vocabulary.split_text(tool.name)[1]:
                raise InvalidRequest(f"The tool name {tool.name!r} holds one of the model's control tokens.", "tools")

    async def _shape(self, request: Request, exact: bool) -> tuple[TurnShape, list[str]]:
        """With it, the tools whose schema is unusable. They are refused only if no other could be called."""
        wanted, required = _callable(request), request.choice.mode in ("required", "named")
        notation, form = self.prompter.language.notation, request.answer
        choosing: Mode = "exact" if exact else "choosing"
        mode: Mode = choosing if exact or required else "lenient"
        if form and form.grammar and wanted:
            raise InvalidRequest(f"{form.param} cannot be combined with tools.", form.param)
        sources = [Source(json.dumps(tool.parameters), mode, notation, tool.grammar) for tool in request.tools]
        sources += [Source(json.dumps(form.schema), choosing, None, form.grammar)] if form else []
        try:
            outcomes = await self.schemas.compile(sources)
        except Overrun:
            raise InvalidSchema(
                f"The request's schemas take too much memory, or over {COMPILE_SECONDS} s, to compile."
            ) from None
        tools: dict[str, CompiledSchema] = {}
        refusals: dict[str, InvalidSchema] = {}
        for tool, outcome in zip(request.tools, outcomes, strict=False):
            if isinstance(outcome, SchemaError):
                log.warning("Tool %r is left out: its schema is not usable", tool.name)
                refusals[tool.name] = InvalidSchema(f"Invalid schema for tool {tool.name!r} {outcome}", tool.param)
            elif tool.name in wanted:
                tools[tool.name] = outcome
        if wanted and not tools:
            raise next(refusal for name, refusal in refusals.items() if name in wanted)
        # One more than is sent, so that a turn that wanted more is known to be cut.
        max_calls = self._config.max_calls_per_turn + 1 if request.parallel and request.choice.mode != "named" else 1
        shape = TurnShape(tuple(tools.items()), required, max_calls)
        return _with_answer(shape, form, outcomes[-1]) if form else shape, list(refusals)

    def _encode(self, request: Request, shape: TurnShape) -> tuple[TurnShape, Encoded]:
        """The prompt, and `shape` as that prompt leaves it."""
        names = dict(shape.tools)
        shown = self._select(request, offer := _offer(request, names))
        request = replace(request, fit=request.fit or self._config.fit_context)
        encoded = Context(self.prompter, self._context(), request.client).encode(request, shown)
        tools = tuple((tool.name, names[tool.name]) for tool in shown if tool.name in names)
        omitted = {"tools": len(offer) - len(shown)} | encoded.omitted
        return (
            replace(shape, tools=tools, thinking=encoded.prompt.thinking, prefilled=bool(request.prefill)),
            replace(encoded, omitted={kind: count for kind, count in omitted.items() if count}),
        )

    def _select(self, request: Request, offer: Sequence[Tool]) -> Sequence[Tool]:
        return self._selector.select(request, offer) if self._selector else offer

    def _build_grammar(self, shape: TurnShape) -> TurnGrammar:
        try:
            return TurnGrammar(shape, self.prompter.language)
        except GrammarError as error:
            raise InvalidSchema(f"The request's schemas are too large for one grammar: {error}", "tools") from None


def check_ids(ids: Iterable[int], size: int, param: str) -> None:
    if max(ids, default=0) >= size:
        raise InvalidRequest(f"{param}: this model's token ids are below {size}.", param)


def _with_answer(shape: TurnShape, form: AnswerFormat, outcome: CompiledSchema | SchemaError) -> TurnShape:
    if isinstance(outcome, SchemaError):
        raise InvalidSchema(f"Invalid {'grammar' if form.grammar else 'schema'} for the answer {outcome}", form.param)
    if form.grammar:
        return replace(shape, text=outcome)
    return shape if shape.required else replace(shape, answer=outcome)


def _size(grammar: TurnGrammar) -> int:
    return len(grammar.lark) + len(grammar.sketch) + _MATCHER_CHARACTERS


def _light(request: Request) -> bool:
    """Whether its prompt takes a few milliseconds at most. Handing that to a thread costs more than it spares."""
    if len(request.messages) + len(request.tools) > _LIGHT_ENTRIES or any(m.pictures for m in request.messages):
        return False
    tools = [(tool.description, tool.parameters) for tool in request.tools]
    said = [(m.text, m.reasoning, [call.arguments for call in m.calls]) for m in request.messages]
    others = request.answer.schema if request.answer else None, request.prefill, request.template_variables
    return len(marshal.dumps((tools, said, others))) <= _LIGHT_BYTES


def _offer(request: Request, callable_: Container[str]) -> list[Tool]:
    # A model that sees a tool it cannot call is pushed into calling another. A named call
    # leaves it no choice, so there the whole offer stays, and with it the cached prefix.
    return [tool for tool in request.tools if tool.name in callable_ or request.choice.mode == "named"]


def _callable(request: Request) -> set[str]:
    offered: set[str] = set()
    for tool in request.tools:
        if tool.name in offered:
            raise InvalidRequest(f"Two tools are named {tool.name!r}; each needs its own name.", "tools")
        offered.add(tool.name)
    choice = request.choice
    wanted = offered if choice.names is None else set(choice.names)
    if unknown := wanted - offered:
        raise InvalidRequest(f"tool_choice names {min(unknown)!r}, which is not among the tools.", "tool_choice")
    if choice.mode == "required" and not wanted:
        raise InvalidRequest("tool_choice requires a call, but no tool is offered.", "tool_choice")
    return set() if choice.mode == "none" else wanted
