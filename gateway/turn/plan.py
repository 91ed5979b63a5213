"""Everything that is decided before a token is generated: the prompt, the grammar and the budget."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from cachetools import LRUCache

from gateway.config import ModelConfig
from gateway.errors import InvalidRequest, InvalidSchema
from gateway.prompt.layout.composer import Composed, Composer
from gateway.prompt.prompter import Prompter
from gateway.prompt.selection import Selector
from gateway.schemas.checker import COMPILE_SECONDS, SchemaChecker
from gateway.schemas.pool import WorkerLimitExceeded
from gateway.schemas.worker import CompileJob
from gateway.turn.draft_context import draft_context
from gateway.turn.repair.policy import without_policies
from gateway.types import AnswerFormat, DecodedImage, Message, Omission, Request
from grammars import CompiledSchema, SchemaError
from grammars.drafting.hints import DraftContext
from grammars.schema.fields import POLICY
from grammars.turn.grammar import GrammarError, TurnGrammar
from grammars.turn.spec import TurnSpec

log = logging.getLogger(__name__)

THINKING_BUDGETS = {"minimal": 256, "low": 1024, "medium": 8192}
REPLY_RESERVE = 1024
"""Tokens that thinking must leave for the reply, or half of them all if that is less."""

_CACHE_CHARACTERS = 4 * 2**20
_MATCHER_CHARACTERS = 30_000
"""What a matcher's fixed memory counts for, beside its grammar's length."""


@dataclass(frozen=True)
class Withholding:
    """What a plan needs whose prompt shows tools that may not be called. `gateway.turn.withholding` runs it."""

    grammar: TurnGrammar
    """The plan's grammar with those tools too."""
    plan_without: Callable[[], Awaitable["Plan"]]
    """Returns the plan whose prompt lacks them."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What the engine is asked for: a prompt, the grammar of what follows it, and the budgets in tokens."""

    prompt: list[int]
    grammar: TurnGrammar
    max_tokens: int
    thinking_budget: int
    draft_context: DraftContext
    messages: Sequence[Message] = ()
    """The conversation, which tells a run that was asked for from a loop."""
    omissions: Sequence[Omission] = ()
    """What the request holds and the model does not get."""
    restored: int = 0
    """The number of messages whose restored reasoning the prompt shows."""
    withholding: Withholding | None = None
    eager: bool = False
    """Whether a call's arguments are read while they are written."""
    stops_early: bool = True
    """Whether the engine may stop on a token that, as a rule, only the call's closing marker can follow."""
    images: Sequence[DecodedImage] = ()
    image_tokens: int = 0
    logprobs: int | None = None
    confidence: bool = False
    """Whether calls and answers are scored, which takes logprobs too."""

    @property
    def length(self) -> int:
        """The prompt's tokens, once its images are expanded."""
        return len(self.prompt) + self.image_tokens


class Planner:
    """Turns the requests for one model into plans, and keeps the grammars that it has built."""

    def __init__(
        self,
        prompter: Prompter,
        schemas: SchemaChecker,
        context_length: Callable[[], int],
        config: ModelConfig,
        max_tools: int,
        selector: Selector | None = None,
    ) -> None:
        self.prompter = prompter
        self.schemas = schemas
        self._context_length = context_length
        self._config = config
        self._max_tools = max_tools
        self._composer = Composer(prompter, context_length, selector)
        self._grammars: LRUCache[TurnSpec, TurnGrammar] = LRUCache(_CACHE_CHARACTERS, _size)

    async def plan(self, request: Request) -> Plan:
        """Returns the plan, or raises if the request can be refused."""
        check_ids(request.sampling.logit_bias, self.prompter.vocabulary_size, "logit_bias")
        request, spec, broken = await self._without_unusable_tools(request)
        if self._config.fit_context:
            request = replace(request, fit=True)
        composed = await self._composer.compose(request, dict(spec.tools))
        plan = await self._plan(request, spec, composed, broken)
        spec = plan.grammar.spec
        withheld = [name for name in composed.tools if name not in plan.grammar.tools]
        if not (withheld and _may_begin_other_calls(spec)):
            return plan

        async def plan_without() -> Plan:
            return await self._plan(request, spec, await self._composer.plainly(request, plan.grammar.tools), broken)

        anything = self.prompter.syntax.any_arguments
        shown = replace(spec, tools=(*spec.tools, *((name, anything) for name in withheld)))
        return replace(plan, withholding=Withholding(await self.grammar(shown), plan_without))

    async def _plan(self, request: Request, spec: TurnSpec, composed: Composed, broken: Sequence[str]) -> Plan:
        encoded, schemas = composed.encoded, dict(spec.tools)
        tools = tuple((name, schemas[name]) for name in composed.tools if name in schemas)
        spec = replace(spec, tools=tools, thinking=encoded.prompt.thinking, prefilled=bool(request.prefill))
        room = self._context_length() - len(encoded.ids) - encoded.prompt.image_tokens
        reply_budget = min(request.max_tokens or room, room)  # the context bounds it, whatever the request asks for
        wanted = request.thinking_budget or THINKING_BUDGETS.get(request.effort or "", reply_budget)
        thinking_budget = min(wanted, reply_budget - min(REPLY_RESERVE, reply_budget // 2))
        omissions = [Omission("tools")] * composed.unselected
        omissions += (*encoded.omissions, *request.omissions)
        omissions += (Omission("invalid_tools", name) for name in broken)
        sent = [message for message in request.messages if not message.is_restored]
        omissions += [Omission("reasoning")] * self.prompter.count_dropped_reasoning(sent, encoded.prompt)
        return Plan(
            prompt=encoded.ids,
            grammar=await self.grammar(spec),
            max_tokens=reply_budget,
            thinking_budget=thinking_budget,
            draft_context=draft_context(request.messages),
            messages=request.messages,
            omissions=omissions,
            restored=encoded.restored,
            images=encoded.prompt.images,
            image_tokens=encoded.prompt.image_tokens,
            logprobs=request.logprobs,
            confidence=request.is_scored and bool(spec.tools or spec.answer),
        )

    async def count(self, request: Request) -> int:
        """Returns the prompt's length before any fitting, however long."""
        request, spec, _ = await self._without_unusable_tools(request)
        return await self._composer.count(request, dict(spec.tools))

    async def grammar(self, spec: TurnSpec) -> TurnGrammar:
        if (grammar := self._grammars.get(spec)) is None:
            grammar = await asyncio.to_thread(self._build_grammar, spec)
            if _size(grammar) <= _CACHE_CHARACTERS:
                self._grammars[spec] = grammar
        return grammar

    async def resume(self, plan: Plan, spec: TurnSpec, thought: list[int] | None) -> Plan:
        """Returns the plan that goes on under `spec` from the end of `thought`, which it closes."""
        prompt, thinking = plan.prompt, self.prompter.syntax.thinking
        if thought is not None:
            prompt = prompt + thought + self.prompter.vocabulary.encode(thinking.close)
        closed = thought is not None or spec.thinking == "closed"
        grammar = await self.grammar(replace(spec, thinking="closed" if closed else None, resumed=True))
        limit = min(plan.max_tokens, self._context_length() - len(prompt) - plan.image_tokens)
        return replace(plan, prompt=prompt, grammar=grammar, max_tokens=limit, thinking_budget=0, stops_early=True)

    async def _without_unusable_tools(self, request: Request) -> tuple[Request, TurnSpec, list[str]]:
        """Returns the request as the model is to see it, what its turn may hold, and the tools that were left out."""
        self._check_tools(request)
        jobs = self._compile_jobs(request)
        if any(POLICY in job.schema for job in jobs):
            request = without_policies(request)
        spec, broken = await self._spec(request, jobs)
        if broken:
            request = replace(request, tools=tuple(tool for tool in request.tools if tool.name not in broken))
        return request, spec, broken

    def _check_tools(self, request: Request) -> None:
        if len(request.tools) > self._max_tools:
            raise InvalidRequest(f"This server takes at most {self._max_tools} tools in a request.", "tools")
        for tool in request.tools:
            if self.prompter.vocabulary.split_text(tool.name)[1]:
                raise InvalidRequest(f"The tool name {tool.name!r} holds one of the model's control tokens.", "tools")

    def _compile_jobs(self, request: Request) -> list[CompileJob]:
        """Returns a job for each tool's schema, and then one for the answer's if there is one."""
        notation, form = self.prompter.syntax.notation, request.answer
        jobs = [CompileJob(json.dumps(tool.parameters), "lenient", notation, tool.grammar) for tool in request.tools]
        return [*jobs, CompileJob(json.dumps(form.schema), "lenient", None, form.grammar)] if form else jobs

    async def _spec(self, request: Request, jobs: Sequence[CompileJob]) -> tuple[TurnSpec, list[str]]:
        """Returns what the turn may hold, and the tools whose schema is unusable. It raises if all of them are."""
        wanted, required = _callable(request), request.choice.mode in ("required", "named")
        form = request.answer
        if form and form.grammar and wanted:
            raise InvalidRequest(f"{form.param} cannot be combined with tools.", form.param)
        try:
            outcomes = await self.schemas.compile(jobs)
        except WorkerLimitExceeded:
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
        spec = TurnSpec(tuple(tools.items()), required, max_calls)
        return _with_answer(spec, form, outcomes[-1]) if form else spec, list(refusals)

    def _build_grammar(self, spec: TurnSpec) -> TurnGrammar:
        try:
            return TurnGrammar(spec, self.prompter.syntax)
        except GrammarError as error:
            raise InvalidSchema(f"The request's schemas are too large for one grammar: {error}", "tools") from None


def check_ids(ids: Iterable[int], size: int, param: str) -> None:
    """Raises if a token id is not in a vocabulary of `size`."""
    if max(ids, default=0) >= size:
        raise InvalidRequest(f"{param}: this model's token ids are below {size}.", param)


def _with_answer(spec: TurnSpec, form: AnswerFormat, outcome: CompiledSchema | SchemaError) -> TurnSpec:
    if isinstance(outcome, SchemaError):
        raise InvalidSchema(f"Invalid {'grammar' if form.grammar else 'schema'} for the answer {outcome}", form.param)
    if form.grammar:
        return replace(spec, text=outcome)
    return spec if spec.required else replace(spec, answer=outcome)


def _size(grammar: TurnGrammar) -> int:
    return len(grammar.lark) + len(grammar.schema_summary) + _MATCHER_CHARACTERS


def _may_begin_other_calls(spec: TurnSpec) -> bool:
    """Returns whether the model chooses whether to call, or which tool. Otherwise the client has chosen."""
    return spec.allows_prose or len(spec.tools) > 1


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
