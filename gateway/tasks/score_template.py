"""The template that lays out a query and a document for a reranker that is a language model."""

import copy
import re

from gateway.errors import ContextLengthExceeded, InvalidRequest, StartupError
from gateway.prompt.checkpoint import Checkpoint
from gateway.prompt.template import Template, TemplateRefusal
from gateway.prompt.tokenizer import PromptTokenizer

_QUERY, _DOCUMENT, _INSTRUCTION = "zqquery", "zqdocument", "zqinstruction"
"""The words by which a probe finds out what a template shows."""


class ScoreTemplate:
    """A chat template for the roles `query` and `document`, as vLLM and sentence-transformers define it.

    The gateway renders it, so that both engines get the same tokens and no document can spell a control token.
    `source` is the operator's template, in place of the model's own.
    """

    def __init__(self, checkpoint: Checkpoint, source: str | None) -> None:
        self._template = Template(checkpoint.tokenizer, source)
        backend = checkpoint.tokenizer.backend_tokenizer
        controls = {
            text: id_
            for text, id_ in checkpoint.added_tokens.items()
            if id_ in checkpoint.special_ids or (text.strip() and text in self._template.source)
        }
        self._tokenizer = PromptTokenizer(backend, controls)
        self._plain = copy.deepcopy(backend)
        self._plain.encode_special_tokens = True  # a marker in a client's text takes as many tokens as other text
        self.shows_pair = self._shows("", _QUERY, _DOCUMENT)
        # sentence-transformers passes an instruction as a system message, and vLLM as a variable. That message would
        # upset a template that takes the others by their position, so it is sent only where the variable fails.
        self._as_system = False
        self._as_system = not self._shows(_INSTRUCTION, _INSTRUCTION)
        self.shows_instruction = self._shows(_INSTRUCTION, _INSTRUCTION, _QUERY, _DOCUMENT)
        # vLLM puts the tokenizer's start and end tokens around an operator's template, so those that were written
        # for it have none. A model's own template is whole.
        word = backend.encode("a", add_special_tokens=source is not None)
        own = [at for at, is_added in enumerate(word.special_tokens_mask) if not is_added]
        self._start, self._end = word.ids[: own[0]], word.ids[own[-1] + 1 :]

    def encode(self, query: str, document: str, instruction: str, client: str) -> list[int]:
        """Returns the token ids of one pair. An empty `instruction` leaves the template's own."""
        try:
            rendered = self._render(*self._tokenizer.protect([query, document, instruction]))
        except TemplateRefusal as error:
            raise InvalidRequest(f"The model's template refused a document: {error}", "documents") from None
        ids = self._tokenizer.encode(rendered, client)
        start = [] if ids[: len(self._start)] == self._start else self._start
        end = [] if ids[-len(self._end) :] == self._end else self._end
        return start + ids + end

    def fit(self, query: str, document: str, instruction: str, client: str, limit: int) -> list[int]:
        """Returns at most `limit` ids for one pair. The longer text loses its end, and the template stays whole."""
        while len(ids := self.encode(query, document, instruction, client)) > limit:
            in_query, in_document = self._token_starts(query), self._token_starts(document)
            room = len(in_query) + len(in_document) - (len(ids) - limit)
            if room < 2:
                message = f"This model's maximum context length is {limit} tokens. However, its template and the "
                message += "instruction leave no room for a query and a document."
                raise ContextLengthExceeded(message, len(ids), limit, "instruction")
            kept = min(len(in_query), max(room // 2, room - len(in_document)))
            query, document = _cut(query, in_query, kept), _cut(document, in_document, room - kept)
        return ids

    def shortened(self, text: str, tokens: int) -> str:
        """Returns the first `tokens` of `text`."""
        return _cut(text, self._token_starts(text), tokens)

    def _token_starts(self, text: str) -> list[int]:
        """Returns the index of the character at which each token of a client's text starts."""
        (encoding,) = self._plain.encode_batch([text], add_special_tokens=False)
        return [start for start, _ in encoding.offsets]

    def _render(self, query: str, document: str, instruction: str) -> str:
        chat = [{"role": "query", "content": query}, {"role": "document", "content": document}]
        if not instruction:
            return self._template.render(chat, [])
        if self._as_system:
            return self._template.render([{"role": "system", "content": instruction}, *chat], [])
        return self._template.render(chat, [], instruction=instruction, instruct=instruction)

    def _shows(self, instruction: str, *words: str) -> bool:
        try:
            rendered = self._render(_QUERY, _DOCUMENT, instruction)
        except TemplateRefusal:
            return False
        return all(word in rendered for word in words)


def _cut(text: str, starts: list[int], tokens: int) -> str:
    return text[: starts[tokens]] if tokens < len(starts) else text


def find_template(checkpoint: Checkpoint, source: str | None, engine_may_have_one: bool) -> ScoreTemplate | None:
    """Returns a reranker's template, or None if the engine is to join a query and a document itself."""
    # Many rerankers keep the chat template of the model that they were trained from. Such a one may show any role.
    if source or re.search("[\"']document[\"']", str(checkpoint.tokenizer.chat_template)):
        template = ScoreTemplate(checkpoint, source)
        if template.shows_pair:
            return template
        if source:
            raise StartupError("its `chat_template` does not show the messages of the roles `query` and `document`")
    architecture = (checkpoint.config.get("architectures") or [""])[0]
    if architecture.endswith(("ForCausalLM", "Qwen3ForSequenceClassification")) and not engine_may_have_one:
        raise StartupError("it scores with a template that its files lack; set `chat_template` to a Jinja file")
    return None
