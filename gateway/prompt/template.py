"""A model's chat template."""

import json
from datetime import datetime
from functools import lru_cache
from typing import Any

import jinja2
from jinja2.runtime import LoopContext
from jinja2.utils import Namespace

from gateway.errors import StartupError
from gateway.prompt import decimals

Entry = dict[str, Any]
"""A message or a tool, as a template takes it."""
RESERVED = frozenset(
    {"messages", "conversations", "tools", "chat_template", "add_generation_prompt", "continue_final_message"}
    | {"documents", "return_assistant_tokens_mask", "bos_token", "eos_token"}
)
"""The variables that a client's `chat_template_kwargs` may not set."""
_DICT_ATTRIBUTES = frozenset(dir(dict))


class TemplateRefusal(Exception):
    """An error that the template raised, on purpose or not."""


class Template:
    """A model's Jinja chat template, or its two for tools and for plain chat. `source` holds the text of both."""

    def __init__(self, tokenizer: Any, source: str | None = None) -> None:
        if not (own := source or tokenizer.chat_template):
            advice = "set `chat_template` to a Jinja file, or `task` to what it does"
            raise StartupError(f"it has no chat template; {advice}")
        named: dict[str, str] = own if isinstance(own, dict) else {"default": own}
        self._for_tools: str = named.get("tool_use") or named.get("default") or next(iter(named.values()))
        self._plain: str = named.get("default", self._for_tools)
        self.source = self._plain + self._for_tools
        self._special_tokens = tokenizer.special_tokens_map
        self._no_tools: list[Any] | None = None
        self._older_variables = False
        if not self._renders(self._for_tools):  # some loop over their tools, or count them, even where there are none
            self._no_tools = []
        self._older_variables = not self._renders(self._for_tools)
        self.shows_date = "strftime_now" in self.source or (self._older_variables and "datetime" in self.source)

    def clock(self, now: datetime) -> dict[str, Any]:
        """Returns the variables that tell the template that it is `now`."""
        return {"strftime_now": now.strftime} | ({"datetime": f"{now:%b %d %Y}"} if self._older_variables else {})

    def takes_effort(self, effort: str) -> bool:
        """Returns whether the template renders with this `reasoning_effort`. Templates raise on unknown levels."""
        return self._renders(self._plain, reasoning_effort=effort)

    def _renders(self, source: str, **variables: Any) -> bool:
        try:
            self._render(source, [{"role": "user", "content": "Hi"}], [], True, **variables)
        except TemplateRefusal:
            return False
        return True

    def render(self, chat: list[Entry], tools: list[Entry], generate: bool = True, /, **variables: Any) -> str:
        """Returns the prompt's text, or raises `TemplateRefusal`. `generate` is `add_generation_prompt`."""
        # A template for plain chat would leave earlier calls out.
        uses_tools = tools or (self._plain != self._for_tools and any("tool_calls" in entry for entry in chat))
        return self._render(self._for_tools if uses_tools else self._plain, chat, tools, generate, **variables)

    def _render(self, source: str, chat: list[Entry], tools: list[Entry], generate: bool, /, **variables: Any) -> str:
        offer = tools or self._no_tools
        given: dict[str, Any] = {"messages": chat, "tools": offer, "documents": None, "add_generation_prompt": generate}
        if self._older_variables:  # from before templates had `tools` and `strftime_now`
            functions = json.dumps([tool.get("function", tool) for tool in tools], ensure_ascii=False)
            given["functions"], variables = functions, self.clock(datetime.now()) | variables
        try:
            return decimals.restored(_compiled(source).render(self._special_tokens | variables | given))
        except Exception as error:
            raise TemplateRefusal(str(error) or type(error).__name__) from None


@lru_cache
def _compiled(source: str) -> jinja2.Template:
    """Returns the template in transformers' sandbox, with a short cut for the look-ups that the sandbox always allows.

    Those are a message's keys, and the public fields of a loop or a namespace. Its checks of them take half the time.
    """
    # The public function first copies all its data into plain JSON types. Ours are, and that doubles its time.
    from transformers.utils.chat_template_utils import _compile_jinja_template

    template: jinja2.Template = _compile_jinja_template(source)
    sandbox = template.environment
    checked = sandbox.getattr

    def look_up(obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else sandbox.undefined(obj=obj, name=attribute)
        is_public = issubclass(kind, (LoopContext, Namespace)) and not attribute.startswith("_")
        value = getattr(obj, attribute, None) if is_public else None
        return checked(obj, attribute) if value is None else value

    vars(sandbox)["getattr"] = look_up
    return template
