"""What each field of a request means. A test finds any field that has no entry."""

from pydantic import BaseModel
from pydantic.alias_generators import to_snake

from gateway.api.anthropic import request as anthropic
from gateway.api.gemini import contents
from gateway.api.gemini import request as gemini
from gateway.api.openai.chat import request as chat
from gateway.api.openai.completions.request import CompletionRequest
from gateway.api.openai.pooling.request import EmbeddingRequest, RerankRequest
from gateway.api.openai.responses import request as responses
from gateway.api.openai.responses.items import Item
from gateway.api.parsing.options import Thinking

_LIMIT = "The most tokens to write, with reasoning and repairs. The default is the rest of the context."
_STOP = "Strings that end the text. They do not end a call, reasoning or a JSON answer."
_CHOICES = "How many replies to write."
_LOGPROBS = "Whether the reply gives the log probability of each token."
_ALTERNATIVES = "How many of the likeliest tokens to give with each token's log probability."
_SYSTEM = "A system prompt, which goes before the conversation."
_THINKING = "Whether the model thinks, and for how long."
_EFFORT = "How much the model thinks. With `none` it does not."
_BUDGET = "The most tokens of reasoning, or -1 for no limit."
_NO_EFFECT = "It is accepted, and does not change what the model writes."
_RELEVANCE = "What makes a document relevant, for a reranker whose template shows that."
_ARGUMENTS = "The call's arguments."
_CALL_ID = "The id that ties a call to its result."

_BY_NAME = {
    "model": "A model's name, its source or an alias. `GET /v1/models` lists the names.",
    "stream": "Whether the reply comes as server-sent events.",
    "stream_options": "Settings for a streamed reply.",
    "include_usage": "Whether a last chunk gives the request's tokens.",
    **dict.fromkeys(("stop", "stop_sequences"), _STOP),
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), _LIMIT),
    **dict.fromkeys(("n", "candidate_count"), _CHOICES),
    **dict.fromkeys(("logprobs", "response_logprobs"), _LOGPROBS),
    "top_logprobs": _ALTERNATIVES,
    # The conversation
    **dict.fromkeys(("messages", "contents"), "The conversation so far, with earlier calls and their results."),
    **dict.fromkeys(("system", "instructions", "system_instruction"), _SYSTEM),
    "role": "Who wrote it.",
    "content": "A text, or a list of parts such as texts and images.",
    "parts": "Its pieces, such as texts and images.",
    "verbosity": "`low` and `high` add a line to the system prompt, which asks for brief or for thorough answers.",
    "chat_template_kwargs": "Variables for the model's chat template.",
    "continue_final_message": "Whether the last message, which must be the assistant's, is the start of the reply.",
    "add_generation_prompt": "It can be false only with `continue_final_message`.",
    "store": "With `false`, the gateway neither keeps this turn's reasoning nor restores that of earlier turns.",
    # Tools
    "tools": "The tools on offer. Each call in the reply validates against its tool's schema.",
    "parallel_tool_calls": "Whether a reply may hold several calls.",
    "name": "The tool's name.",
    "id": _CALL_ID,
    "function": "The function, if `type` is `function`.",
    "custom": "The custom tool, if `type` is `custom`.",
    "mode": "With `auto` the model may call one of `tools`, and with `required` it must.",
    # Thinking
    **dict.fromkeys(("thinking", "reasoning", "thinking_config"), _THINKING),
    **dict.fromkeys(("reasoning_effort", "effort", "thinking_level"), _EFFORT),
    **dict.fromkeys(("thinking_token_budget", "thinking_budget", "budget_tokens"), _BUDGET),
    **dict.fromkeys(("enable_thinking", "enabled"), "Whether the model thinks."),
    **dict.fromkeys(("include_reasoning", "include_thoughts"), "Whether the reply shows the model's reasoning."),
    # Sampling
    "temperature": "How freely tokens are drawn. With 0 the likeliest is always taken.",
    "top_p": "Tokens are drawn from the likeliest that together have this probability.",
    "top_k": "Tokens are drawn from so many of the likeliest. 0 and -1 allow all.",
    "min_p": "A token is drawn only if its probability is at least this share of the likeliest one's.",
    "presence_penalty": "A penalty for each token that the reply already has.",
    "frequency_penalty": "A penalty for each time that the reply already has a token.",
    "repetition_penalty": "Above 1, the tokens of the prompt and of the reply so far become less likely.",
    "logit_bias": "A number to add to each of these tokens' logits, by the token's id.",
    "seed": "The seed for drawing tokens. Each further choice takes the next one.",
    # Embedding and reranking
    "truncate": "Whether a text that is too long for the model is cut. Otherwise the request is refused.",
    "truncate_prompt_tokens": "-1 is the same as `truncate`. A limit below the model's own is refused.",
    "prompt_name": "The name of one of the model's own prompts, which goes before the text.",
    **dict.fromkeys(("instruction", "instruct"), _RELEVANCE),
}
"""The meaning of a field in any part of a request, by its name in snake case."""

_BY_MODEL: dict[type[BaseModel], dict[str, str]] = {
    Thinking: {"type": "`disabled` turns thinking off, and any other word on.", "exclude": "Whether it is hidden."},
    chat.ChatRequest: {
        "tool_choice": "With `auto`, the default, the model decides whether to call. With `required` it must, and with "
        "`none` it must not. An object forces one tool, or narrows the choice to `allowed_tools`.",
        "functions": "The older form of `tools`. The reply then has at most one `function_call`.",
        "function_call": "The older form of `tool_choice`.",
    },
    chat.Chosen: {"type": "`function` or `custom`."},
    chat.ToolChoice: {
        "type": "`function` or `custom` to force one tool, or `allowed_tools`.",
        "allowed_tools": "The tools that may be called, if `type` is `allowed_tools`.",
    },
    chat.Allowed: {"tools": "The tools that may be called."},
    chat.Message: {
        "name": "The name of the user, or of the tool whose result it is.",
        "tool_calls": "The calls that the assistant made.",
        "function_call": "The older form of `tool_calls`.",
        "tool_call_id": _CALL_ID,
    },
    chat.PastCall: {"arguments": _ARGUMENTS, "input": "The text for a custom tool."},
    responses.ResponsesRequest: {
        "input": "A user's text, or a list of items such as messages, calls and their outputs.",
        "previous_response_id": "A stored response, whose conversation goes before `input`.",
        "tool_choice": "With `auto` the model decides whether to call. With `required` it must, and with `none` it "
        "must not. An object forces one tool, or narrows the choice to its `tools`.",
        "truncation": "With `auto`, a conversation that does not fit the context is shortened.",
        "include": "`message.output_text.logprobs` asks for log probabilities.",
        "store": "With `false`, the response is not stored, and reasoning is neither kept nor restored.",
        "text": "The format of the answer.",
        **dict.fromkeys(("metadata", "max_tool_calls", "safety_identifier", "prompt_cache_key"), _NO_EFFECT),
    },
    responses.Chosen: {"type": "The kind of tool, or `namespace`.", "namespace": "The namespace that holds the tool."},
    responses.ToolChoice: {
        "type": "The kind of the tool to force, or `allowed_tools`.",
        "tools": "The tools that may be called, if `type` is `allowed_tools`.",
    },
    Item: {"type": "The kind of item. A message may leave it out.", "id": "Alone, it stands for a stored item."},
    anthropic.MessagesRequest: {"tool_choice": "Whether the model may, must or must not call, and which tool."},
    anthropic.ToolChoice: {
        "type": "With `auto` the model decides whether to call. With `any` it must, with `tool` it must call `name`, "
        "and with `none` it must not.",
        "disable_parallel_tool_use": "Whether a reply holds at most one call.",
    },
    gemini.GeminiRequest: {
        "tool_config": "Whether the model may, must or must not call, and which functions.",
        "generation_config": "The settings for sampling, length, thinking and the answer's format.",
    },
    gemini.ToolConfig: {"function_calling_config": "Whether functions must be called, and which may be."},
    gemini.Calling: {
        "mode": "With `auto` the model decides whether to call. With `any` it must, and with `none` it must not.",
        "allowed_function_names": "The functions that may be called. Left out, all may be.",
    },
    gemini.Tool: {"function_declarations": "The functions on offer."},
    gemini.Declaration: {
        "parameters": "The schema of the arguments, in Gemini's dialect.",
        "parameters_json_schema": "The schema of the arguments, as JSON Schema.",
        "response": "The schema of the result, in Gemini's dialect.",
        "response_json_schema": "The schema of the result, as JSON Schema.",
    },
    gemini.Generation: {
        "response_mime_type": "Whether the answer is free text, JSON, or one value of its schema's `enum`.",
        "response_schema": "The schema that the answer validates against, in Gemini's dialect.",
        "response_json_schema": "The schema that the answer validates against, as JSON Schema.",
        "response_modalities": "Only text can be asked for.",
        "logprobs": _ALTERNATIVES,
    },
    contents.Part: {
        "text": "A text.",
        "thought": "Whether `text` is the model's reasoning.",
        "inline_data": "An image or other file, as base64.",
        "file_data": "An image, by its URI.",
        "function_call": "A call that the model made.",
        "function_response": "The result of a call.",
    },
    contents.Blob: {"mime_type": "The file's type.", "data": "The file as base64.", "file_uri": "Where the file is."},
    contents.FunctionCall: {"args": _ARGUMENTS},
    contents.FunctionResponse: {"response": "The result, as any JSON."},
    CompletionRequest: {
        "prompt": "The text to continue, its token ids, or a list of either.",
        "suffix": "The text that follows the completion, for a model that can fill in the middle.",
        "echo": "Whether the reply repeats the prompt.",
        "logprobs": _ALTERNATIVES,
        "best_of": "It can only be the same as `n`.",
        **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), "The most tokens to write."),
    },
    EmbeddingRequest: {
        "input": "A text to embed, or a list of them.",
        "encoding_format": "Whether each vector is a list of numbers, or its 32-bit floats as base64.",
        "dimensions": "The length to which each vector is cut.",
        "input_type": "Whether the texts are queries or documents, which chooses among the model's own prompts.",
    },
    RerankRequest: {
        "query": "The text that the documents are ranked for.",
        "documents": "The texts or records to rank.",
        "top_n": "How many of the best documents to give. With 0, all are given.",
        "return_documents": "Whether each result repeats its document.",
        "chat_template_kwargs": "Another place for `instruction`.",
    },
}
"""The meanings that hold only in one part of a request, and in its subclasses."""


def meaning(model: type[BaseModel], field: str) -> str:
    """Returns what a field means, given its name in a request, or "" if it has no entry."""
    name, tables = to_snake(field), [*(_BY_MODEL.get(base, {}) for base in model.__mro__), _BY_NAME]
    return next((table[name] for table in tables if name in table), "")
