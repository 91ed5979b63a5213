"""The text that an embedder or a reranker was trained to see around its input: its prompts, and its template."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from gateway.engines.base import ModelSource
from gateway.errors import InvalidRequest, StartupError
from gateway.prompt.checkpoint import Checkpoint
from gateway.tasks.score_template import ScoreTemplate

_SETTINGS = "config_sentence_transformers.json"
_QUERY = ("query", "search_query", "retrieval.query", "retrieval_query")
_DOCUMENT = ("document", "passage", "corpus", "search_document", "retrieval.passage", "retrieval_document")
_INPUT_TYPES = (_QUERY, _DOCUMENT, ("classification",), ("clustering",))
"""The kinds of input, each under all the names that APIs and models give it."""


@dataclass(frozen=True)
class Prompts:
    """A pooling model's prompts by name, and a reranker's template if it has one."""

    named: Mapping[str, str] = field(default_factory=dict)
    default: str = ""
    """The prompt of a request that chooses none."""
    template: ScoreTemplate | None = None

    @classmethod
    def load(cls, source: ModelSource, checkpoint: Checkpoint, template: ScoreTemplate | None) -> Self:
        """Returns the prompts in a model's files, where sentence-transformers and vLLM look for them."""
        from transformers.utils.hub import cached_file

        try:
            options = {"revision": source.revision, "_raise_exceptions_for_missing_entries": False}
            found = cached_file(source.name, _SETTINGS, **options)
            settings = json.loads(Path(found).read_bytes()) if found else {}
            given = (checkpoint.config.get("task_instructions") or {}) | (settings.get("prompts") or {})
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise StartupError(f"cannot read the prompts in {_SETTINGS}: {error}") from None
        named = {name: str(text or "") for name, text in given.items()}
        return cls(named, named.get(settings.get("default_prompt_name") or "", ""), template)

    def choose(self, prompt_name: str | None, input_type: str | None) -> str | None:
        """Returns the prompt that a request asks for, or None if it asks for none."""
        for_type = None if input_type is None else self._for_input_type(input_type)
        if prompt_name is None:
            return for_type
        if prompt_name not in self.named:
            raise self._unknown("prompt_name", prompt_name)
        if for_type and for_type != self.named[prompt_name]:
            raise InvalidRequest("prompt_name and input_type choose different prompts. Send one.", "prompt_name")
        return self.named[prompt_name]

    def _for_input_type(self, input_type: str) -> str:
        """Returns the prompt for a kind of input. It is empty where the model takes that kind as it is."""
        if self.named.get(input_type):
            return self.named[input_type]
        filled = {name.lower(): text for name, text in self.named.items() if text}
        names = next((names for names in _INPUT_TYPES if input_type.lower() in names), ())
        if own := next((filled[name] for name in (input_type.lower(), *names) if name in filled), None):
            return own
        # Among prompts with names of the model's own, such as `s2p_query`, one may be meant for this input.
        has_usual_names = not filled or not filled.keys().isdisjoint(_QUERY + _DOCUMENT)
        if input_type in self.named or (names and has_usual_names):
            return ""
        raise self._unknown("input_type", input_type)

    def _unknown(self, param: str, given: str) -> InvalidRequest:
        known = f"Its prompts are: {', '.join(self.named)}." if self.named else "Its files define none."
        return InvalidRequest(f"{param}: this model has no prompt for {given!r:.40}. {known}", param)
