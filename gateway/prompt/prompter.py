"""Renders a request through the model's own chat template."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from gateway.engines.base import VisionSpec
from gateway.errors import InvalidRequest
from gateway.prompt.checkpoint import Checkpoint
from gateway.prompt.history import arrange
from gateway.prompt.layout import notes
from gateway.prompt.probing.formats import probe
from gateway.prompt.probing.probes import ASK, OFFER, calling
from gateway.prompt.probing.round_trip import ThinkingState, thinking_state
from gateway.prompt.template import RESERVED, Template, TemplateRefusal
from gateway.prompt.tokenizer import PromptTokenizer
from gateway.prompt.vision import ImageTokens, image_markup
from gateway.types import EFFORTS, AnswerFormat, DecodedImage, ImageRef, Message, Request, Tool
from grammars.formats.learning import THOUGHT


@dataclass(frozen=True)
class Prompt:
    """A rendered request, before it is tokenized."""

    rendered: str
    """The prompt's text, with the client's own protected for `PromptTokenizer.encode`."""
    thinking: ThinkingState | None
    """Where the prompt leaves the thinking block. With None, the reply may hold no thought."""
    images: tuple[DecodedImage, ...] = ()
    image_tokens: int = 0
    """The tokens that the images add to those of `rendered`."""


class Prompter:
    """One model's template, tokenizer and syntax, which render its prompts.

    `format_name` and `template` override the model's own.
    """

    def __init__(self, checkpoint: Checkpoint, format_name: str | None = None, template: str | None = None) -> None:
        hf, added = checkpoint.tokenizer, checkpoint.added_tokens
        self._template = Template(hf, template)
        self.template_source = self._template.source
        self.shows_date = self._template.shows_date
        self.vocabulary_size = checkpoint.vocabulary_size
        findings = probe(self._template, checkpoint.vocabulary(), format_name)
        self.syntax, self.vocabulary = findings.syntax, findings.syntax.vocabulary
        image = image_markup(self._template, self.vocabulary) if checkpoint.processor else ""
        self.vision = VisionSpec(checkpoint.processor, image) if image else None
        self._image_tokens = self.vision and ImageTokens(self.vision, self.vocabulary)
        self._quirks = replace(findings.quirks, image=image)
        self.rewrites_for_user = self._quirks.rewrites_for_user
        self.summary = f"{self.syntax.format.name} ({findings.reason})"
        self.failures = findings.failures
        markup = "".join(self.syntax.format.markup)
        markers = {text: id_ for text, id_ in added.items() if len(text.strip()) > 3 and text in markup}
        self.tokenizer = PromptTokenizer(hf.backend_tokenizer, self.vocabulary.controls | markers)
        self._efforts = [effort for effort in EFFORTS if self._template.takes_effort(effort)]
        self.shows_reasoning = self.syntax.thinking.expected and self._shows_reasoning()
        """Whether the model thinks, and its template can show it the reasoning behind an earlier call."""

    def render(self, request: Request, tools: Sequence[Tool] = ()) -> Prompt:
        """Returns the prompt that offers `tools`, or raises `InvalidRequest` if the template refuses the request."""
        messages = [*_answer_instruction(request.answer, bool(tools)), *request.messages]
        variables = self._variables(request)
        # What the template refuses of a real conversation, it still takes as plain turns.
        for quirks in (self._quirks, self._quirks.plainest()):
            try:
                arranged = arrange(messages, tools, quirks, self.syntax.format, self.tokenizer.protect, request.note)
                prompt = self._with_thinking(arranged.render(self._template, True, **variables), request)
                prompt = self._prefilled(prompt, request) if request.prefill else prompt
                return self._with_images(prompt, arranged.images) if arranged.images else prompt
            except (TemplateRefusal, RecursionError) as error:
                problem = self.tokenizer.plain(str(error))
        raise InvalidRequest(f"The model's chat template refused the request: {problem}", "messages")

    def count_dropped_reasoning(self, messages: Sequence[Message], prompt: Prompt) -> int:
        """Returns how many messages' reasoning the template left out. Most keep none, or only the latest turn's."""
        thoughts = [message.reasoning.strip() for message in messages if message.reasoning.strip()]
        text = self.tokenizer.plain(prompt.rendered) if thoughts else ""
        end = len(text)
        while thoughts and (end := text.rfind(thoughts[-1], 0, end)) >= 0:
            thoughts.pop()
        return len(thoughts)

    def _shows_reasoning(self) -> bool:
        call = replace(calling([(OFFER[0].name, {})]), reasoning=THOUGHT)
        request = Request((ASK, call, Message("tool", "done", call_id=call.calls[0].id)))
        with suppress(InvalidRequest):
            return any(THOUGHT in self.render(replace(request, effort=e), OFFER).rendered for e in (None, "high"))
        return False

    def _with_images(self, prompt: Prompt, refs: Sequence[ImageRef]) -> Prompt:
        assert self._image_tokens
        if prompt.rendered.count(self._quirks.image) != len(refs):
            raise TemplateRefusal("it does not show every image")
        images = tuple(ref.image for ref in refs if ref.image)
        return replace(prompt, images=images, image_tokens=sum(map(self._image_tokens.count, refs)))

    def _with_thinking(self, rendered: str, request: Request) -> Prompt:
        """Returns the prompt with the state of its thinking block, which is closed if the request allows none."""
        thinking, state = self.syntax.thinking, thinking_state(rendered, self.syntax)
        if self._quirks.reply_open:
            return Prompt(rendered + self._quirks.reply_open, None)
        if state == "closed":
            return Prompt(rendered, "closed")
        may_think = request.effort != "none" and request.thinking_budget != 0 and not request.prefill
        if state == "open":
            return Prompt(rendered, "open") if may_think else Prompt(rendered + thinking.close, "closed")
        if may_think:
            free_text = request.answer is None and request.choice.mode in ("auto", "none")
            return Prompt(rendered, "optional" if thinking.expected or free_text else None)
        if thinking.expected:
            return Prompt(rendered + thinking.open + thinking.close, "closed")
        return Prompt(rendered, None)

    def _prefilled(self, prompt: Prompt, request: Request) -> Prompt:
        format_ = self.syntax.format
        if request.answer or (format_.has_message_headers and request.choice.mode in ("required", "named")):
            problem = "A prefilled reply cannot be combined with this output format or tool choice."
            raise InvalidRequest(problem, "messages")
        return Prompt(prompt.rendered + format_.text_open + self.tokenizer.protect(request.prefill), None)

    def _variables(self, request: Request) -> dict[str, Any]:
        if reserved := RESERVED & request.template_variables.keys():
            raise InvalidRequest(f"chat_template_kwargs cannot set {min(reserved)}.", "chat_template_kwargs")
        variables = self._template.clock(request.now) if request.now else {}
        if effort := request.effort:
            variables |= dict.fromkeys(("enable_thinking", "thinking"), effort != "none")
            alike = [level for level in self._efforts if (level == "none") == (effort == "none")]
            if alike:
                asked = EFFORTS.index(effort)
                variables["reasoning_effort"] = min(alike, key=lambda level: abs(EFFORTS.index(level) - asked))
        return variables | dict(self.tokenizer.protect(dict(request.template_variables)))


def _answer_instruction(answer: AnswerFormat | None, with_tools: bool) -> list[Message]:
    return [Message("system", notes.answer_format(answer, with_tools))] if answer and not answer.is_in_messages else []
