"""The fields that a request may set beside its conversation and tools, in its API's spelling or another server's."""

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from gateway import types
from gateway.api import wire
from gateway.api.wire import WireModel

MAX_CHOICES = 128
TOKEN_LIMIT = AliasChoices("max_tokens", "max_new_tokens", "n_predict")
Alternatives = Annotated[int, Field(ge=0, le=20)]
"""How many of the likeliest tokens to give with each token's logprob."""
Stop = Annotated[str, Field(max_length=1000)]
Stops = Annotated[list[Stop], Field(max_length=64)]
Verbosity = Literal["low", "medium", "high"]

_THINKING_BUDGET = AliasChoices("thinking_token_budget", "thinking_budget")
_UNLIMITED = BeforeValidator(lambda value: None if value == -1 else value)
Limit = Annotated[Annotated[int, Field(ge=1)] | None, _UNLIMITED]
Budget = Annotated[Annotated[int, Field(ge=0)] | None, _UNLIMITED]

_SAMPLING_NAMES = {name: name for name in types.Sampling.model_fields}
_SAMPLING_NAMES |= {"repeat_penalty": "repetition_penalty", "random_seed": "seed"}
UNSUPPORTED: dict[str, tuple[object, ...]] = {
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
"""The fields that would change the output, each with the values at which they do not."""


class Thinking(WireModel):
    """The thinking settings, which are Anthropic's `thinking` and the `reasoning` of Responses and OpenRouter."""

    type: str | None = None
    enabled: bool | None = None
    effort: types.Effort | None = None
    budget: Budget = Field(default=None, validation_alias=AliasChoices("budget_tokens", "max_tokens"))
    exclude: bool = False


class Options(WireModel):
    """The fields that plain completions and chats share. Sampling settings are read from the undeclared ones."""

    model: str
    stream: bool = False
    stop: Stop | Stops = ""
    stop_sequences: Stops | None = None
    max_completion_tokens: Limit = None
    max_output_tokens: Limit = None
    max_tokens: Limit = Field(default=None, validation_alias=TOKEN_LIMIT)

    def token_limit(self) -> int | None:
        return self.max_completion_tokens or self.max_output_tokens or self.max_tokens

    def stops(self) -> tuple[str, ...]:
        """Returns the stop strings under either name, without empty ones."""
        stops = [self.stop] if isinstance(self.stop, str) else self.stop
        return tuple(filter(None, [*stops, *(self.stop_sequences or ())]))

    def sampling(self) -> types.Sampling:
        given = {_SAMPLING_NAMES[name]: value for name, value in self.extra.items() if name in _SAMPLING_NAMES}
        return wire.validate(types.Sampling, given)


class ChatOptions(WireModel):
    """The fields that only a chat has: its system prompt, its thinking, and how its template is rendered."""

    system: Any = None
    instructions: Any = None
    verbosity: Verbosity = "medium"
    parallel_tool_calls: bool = True
    thinking: Thinking | bool | None = None
    reasoning: Thinking | bool | None = None
    reasoning_effort: types.Effort | None = None
    enable_thinking: bool | None = Field(default=None, validation_alias=AliasChoices("enable_thinking", "think"))
    thinking_budget: Budget = Field(default=None, validation_alias=_THINKING_BUDGET)
    include_reasoning: bool = True
    chat_template_kwargs: dict[str, Any] | None = None
    continue_final_message: bool = False
    add_generation_prompt: bool = True

    def thinks(self) -> bool | None:
        """Returns whether thinking is on, or None if the request does not say. Where its fields disagree, off wins."""
        switches = {self.enable_thinking}
        for setting in (self.thinking, self.reasoning):
            if isinstance(setting, Thinking):
                switches |= {setting.enabled, None if setting.type is None else setting.type != "disabled"}
            else:
                switches.add(setting)
        switches.discard(None)
        return all(switches) if switches else None


class ChatBody(ChatOptions, Options):
    """The fields that Chat Completions, Messages and Responses share. `build_request` translates them."""

    store: bool = True
