"""A model's chat template."""

from typing import Any

from gateway.errors import StartupError

RESERVED = frozenset(
    {"messages", "conversations", "tools", "chat_template", "add_generation_prompt", "continue_final_message"}
    | {"documents", "return_assistant_tokens_mask", "bos_token", "eos_token"}
)
"""Variables that a client's `chat_template_kwargs` may not set."""


class TemplateRefusal(Exception):
    """The template raised, on purpose or not."""


class Template:
    def __init__(self, tokenizer: Any, source: str | None = None) -> None:
        if not (source or tokenizer.chat_template):
            raise StartupError("it has no chat template; set `chat_template` to a Jinja file")
        self.source: str = source or tokenizer.get_chat_template(tools=[{}])
        self._special_tokens = tokenizer.special_tokens_map

    def render(
        self, chat: list[dict[str, Any]], tools: list[dict[str, Any]], generate: bool = True, /, **variables: Any
    ) -> str:
        from transformers.utils.chat_template_utils import render_jinja_template

        try:
            result: Any = render_jinja_template(
                [chat],
                list(tools) or None,
                None,
                self.source,
                add_generation_prompt=generate,
                **self._special_tokens | variables,
            )
        except Exception as error:
            raise TemplateRefusal(str(error) or type(error).__name__) from None
        return str(result[0][0])
