"""What a request of any API may set beside its conversation and tools, in its own spelling or another server's."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from gateway import types
from gateway.api import wire
from gateway.api.parsing.content import Content
from gateway.api.parsing.response_format import answer_of
from gateway.api.parsing.tools import Offer
from gateway.api.wire import WireModel
from gateway.errors import InvalidRequest, Unsupported
from gateway.prompt.images import without_images

MAX_CHOICES = 128
TOKEN_LIMIT = AliasChoices("max_tokens", "max_new_tokens", "n_predict")
Alternatives = Annotated[int, Field(ge=0, le=20)]
Stop = Annotated[str, Field(max_length=1000)]
Stops = Annotated[list[Stop], Field(max_length=64)]
Verbosity = Literal["low", "medium", "high"]

_UNLIMITED = BeforeValidator(lambda value: None if value == -1 else value)
Limit = Annotated[Annotated[int, Field(ge=1)] | None, _UNLIMITED]
Budget = Annotated[Annotated[int, Field(ge=0)] | None, _UNLIMITED]

_VERBOSITY = {"low": "Keep your answers brief.", "high": "Give thorough, detailed answers."}
_HOSTED_FIELDS = ("web_search_options", "enable_search", "mcp_servers")
_THINKING_ON = {"enable_thinking": True, "thinking": True}
_NO_PREFILL = types.Message("assistant", "")
_REASONING = types.Omission("reasoning")
_SAMPLING_NAMES = {name: name for name in types.Sampling.model_fields}
_SAMPLING_NAMES |= {"repeat_penalty": "repetition_penalty", "random_seed": "seed"}
_UNSUPPORTED: Mapping[str, tuple[object, ...]] = {
    # OpenAI's and Anthropic's
    **dict.fromkeys(("audio", "conversation", "prompt", "moderation", "compaction", "thread"), ()),
    **dict.fromkeys(("logprobs", "top_logprobs", "background"), (False,)),
    "modalities": (["text"], []),
    "n": (1,),
    # vLLM's and SGLang's
    **dict.fromkeys(("allowed_token_ids", "chat_template", "prompt_logprobs", "truncate_prompt_tokens"), ()),
    **dict.fromkeys(("guided_whitespace_pattern", "structural_tag", "ebnf", "repetition_detection"), ()),
    **dict.fromkeys(("custom_logit_processor", "lora_path", "stop_regex", "previous_input_messages"), ()),
    **dict.fromkeys(("bad_words", "documents", "stop_token_ids", "logprob_token_ids", "logits_processors"), ([],)),
    **dict.fromkeys(("echo", "ignore_eos", "include_stop_str_in_output", "no_stop_trim", "min_tokens"), (False,)),
    **dict.fromkeys(("use_beam_search", "return_token_ids", "return_prompt_text"), (False,)),
    **dict.fromkeys(("best_of", "length_penalty"), (1,)),
    # llama.cpp's and OpenRouter's samplers
    **dict.fromkeys(("mirostat", "dry_multiplier", "xtc_probability", "dynatemp_range", "top_a", "n_probs"), (0,)),
    **dict.fromkeys(("typical_p", "tfs_z"), (1,)),
    "top_n_sigma": (0, -1),
}
"""Fields that would change the output, and the values at which they do not."""


class Thinking(WireModel):
    """Anthropic's `thinking`, and the `reasoning` of Responses and OpenRouter."""

    type: str | None = None
    enabled: bool | None = None
    effort: types.Effort | None = None
    budget: Budget = Field(default=None, validation_alias=AliasChoices("budget_tokens", "max_tokens"))
    exclude: bool = False


class Options(WireModel):
    model: str
    stream: bool = False
    system: Any = None
    instructions: Any = None
    verbosity: Verbosity = "medium"
    parallel_tool_calls: bool = True
    stop: Stop | Stops = ""
    stop_sequences: Stops | None = None
    max_completion_tokens: Limit = None
    max_output_tokens: Limit = None
    max_tokens: Limit = Field(default=None, validation_alias=TOKEN_LIMIT)
    thinking: Thinking | bool | None = None
    reasoning: Thinking | bool | None = None
    reasoning_effort: types.Effort | None = None
    enable_thinking: bool | None = Field(default=None, validation_alias=AliasChoices("enable_thinking", "think"))
    thinking_budget: Budget = Field(
        default=None, validation_alias=AliasChoices("thinking_token_budget", "thinking_budget")
    )
    include_reasoning: bool = True
    chat_template_kwargs: dict[str, Any] | None = None
    continue_final_message: bool = False
    add_generation_prompt: bool = True

    def request(
        self,
        messages: Sequence[types.Message],
        offer: Offer,
        choice: types.ToolChoice,
        omitted: Sequence[types.Omission] = (),
        prefilled: bool = False,
    ) -> types.Request:
        """`prefilled` says that the last message is the start of the reply."""
        self.refuse_unsupported()
        messages, prefill = self._split([*self._rules(), *messages], prefilled)
        offer.hosted += (name for name in _HOSTED_FIELDS if self.extra.get(name, False) not in (False, []))
        tools, unoffered = offer.settle(choice, messages)
        settings = [setting for setting in (self.thinking, self.reasoning) if isinstance(setting, Thinking)]
        effort = next(filter(None, (self.reasoning_effort, *(setting.effort for setting in settings))), None)
        budgets = [b for b in (self.thinking_budget, *(setting.budget for setting in settings)) if b is not None]
        thinks = self.thinks()
        return types.Request(
            messages=messages,
            tools=tools,
            choice=choice,
            parallel=self.parallel_tool_calls,
            answer=answer_of(self.extra),
            stop=self.stops(),
            max_tokens=self.max_completion_tokens or self.max_output_tokens or self.max_tokens,
            sampling=self.sampling(),
            effort="none" if thinks is False else effort,
            thinking_budget=min(budgets, default=None),
            shows_reasoning=self.include_reasoning and not any(setting.exclude for setting in settings),
            template_variables=(_THINKING_ON if thinks and not effort else {}) | (self.chat_template_kwargs or {}),
            prefill=prefill.text,
            omitted=(*omitted, *unoffered, *prefill.omitted, *([_REASONING] if prefill.reasoning else ())),
        )

    def refuse_unsupported(self) -> None:
        for name, value in self.extra.items():
            if name in _UNSUPPORTED and value not in _UNSUPPORTED[name]:
                raise Unsupported(f"This server does not support {name}.", name)

    def stops(self) -> tuple[str, ...]:
        return tuple(filter(None, [*_listed(self.stop), *(self.stop_sequences or ())]))

    def thinks(self) -> bool | None:
        """None if the request does not say. Where its fields disagree, off wins."""
        said = [self.enable_thinking]
        for setting in (self.thinking, self.reasoning):
            if isinstance(setting, Thinking):
                said += [setting.enabled, None if setting.type is None else setting.type != "disabled"]
            else:
                said.append(setting)
        stated = [switch for switch in said if switch is not None]
        return all(stated) if stated else None

    def _rules(self) -> list[types.Message]:
        rules = [types.Message("system", _VERBOSITY[self.verbosity])] if self.verbosity in _VERBOSITY else []
        for name, content in (("system", self.system), ("instructions", self.instructions)):
            if content and (message := Content().add(content, name).message("system")) not in rules:
                rules.append(message)
        return rules

    def _split(self, messages: list[types.Message], prefilled: bool) -> tuple[tuple[types.Message, ...], types.Message]:
        """The conversation, and the start of the reply."""
        if not messages:
            raise InvalidRequest("At least one message is required.", "input")
        if not (prefilled or self.continue_final_message):
            if not self.add_generation_prompt:
                name = "add_generation_prompt"
                raise Unsupported(f"{name} can be false only with continue_final_message.", name)
            return tuple(messages), _NO_PREFILL
        if messages[-1].role != "assistant" or messages[-1].calls:
            raise InvalidRequest("Only an assistant's text can be continued.", "continue_final_message")
        return tuple(messages[:-1]), without_images(messages[-1])

    def sampling(self) -> types.Sampling:
        given = {_SAMPLING_NAMES[name]: value for name, value in self.extra.items() if name in _SAMPLING_NAMES}
        return wire.validate(types.Sampling, given)


def _listed(stop: str | list[str]) -> list[str]:
    return [stop] if isinstance(stop, str) else stop
