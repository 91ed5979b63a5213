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
        # The public function first copies all its data into plain JSON types. Ours are, and that doubles its time.
        from transformers.utils.chat_template_utils import _compile_jinja_template

        given = {"messages": chat, "tools": tools or None, "documents": None, "add_generation_prompt": generate}
        try:
            return str(_compile_jinja_template(self.source).render(self._special_tokens | variables | given))
        except Exception as error:
            raise TemplateRefusal(str(error) or type(error).__name__) from None
