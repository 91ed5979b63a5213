"""A model's small files: its tokenizer, chat template and configuration. No weights are read here."""

import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from gateway.engines.base import ModelSource
from gateway.errors import StartupError
from gateway.types import Sampling
from grammars.vocabulary import Vocabulary

log = logging.getLogger(__name__)

_GENERATION = "generation_config.json"


@dataclass(frozen=True)
class Checkpoint:
    """A model's tokenizer, with the contents of its `config.json` and `generation_config.json`."""

    tokenizer: Any
    config: dict[str, Any]
    generation: dict[str, Any]
    processor: Any = None
    """The processor that prepares images. Only a vision model has one."""

    @classmethod
    def load(cls, source: ModelSource) -> Self:
        from transformers import AutoTokenizer, GenerationConfig
        from transformers.utils.hub import cached_file

        name, revision, config = source.name, source.revision, read_config(source)
        with _loading(name):
            # Mistral's own tokenizer class, the default where it is installed, has no template and no grammar support.
            tokenizer = AutoTokenizer.from_pretrained(name, mistral_format=False, **source.options)
            found = cached_file(name, _GENERATION, revision=revision, _raise_exceptions_for_missing_entries=False)
            generation = GenerationConfig.from_pretrained(Path(found).parent).to_diff_dict() if found else {}
        if not tokenizer.is_fast:
            raise StartupError(f"{name} has only a slow tokenizer; Surecall needs one with a tokenizer.json")
        tokenizer.backend_tokenizer.no_truncation()
        tokenizer.backend_tokenizer.no_padding()
        processor = _processor(source) if "vision_config" in config else None
        tokenizer.chat_template = getattr(processor, "chat_template", None) or tokenizer.chat_template
        return cls(tokenizer=tokenizer, config=config, generation=generation, processor=processor)

    def vocabulary(self) -> Vocabulary:
        """Returns a new vocabulary, whose end tokens are only those that the model's files state."""
        import llguidance.hf  # it imports transformers, which reads its settings from the environment

        return Vocabulary(llguidance.hf.from_tokenizer(self.tokenizer), self.added_tokens, self.eos_ids)

    @property
    def added_tokens(self) -> dict[str, int]:
        return {token.content: id_ for id_, token in self.tokenizer.added_tokens_decoder.items()}

    @property
    def sampling(self) -> Sampling:
        """The model's default sampling settings. As in transformers, a model is greedy unless it asks to sample."""
        stated = {key: value for key, value in self.generation.items() if key in Sampling.model_fields}
        if not self.generation.get("do_sample", "temperature" in stated):
            stated["temperature"] = 0
        return Sampling(**stated)

    @property
    def eos_ids(self) -> set[int]:
        stated = self.generation.get("eos_token_id", self.config.get("eos_token_id"))
        ids = [self.tokenizer.eos_token_id, *(stated if isinstance(stated, list) else [stated])]
        return {id_ for id_ in ids if id_ is not None}

    @cached_property
    def special_ids(self) -> frozenset[int]:
        return frozenset(id_ for id_, token in self.tokenizer.added_tokens_decoder.items() if token.special)

    @cached_property
    def vocabulary_size(self) -> int:
        """The number of token ids that the model takes. A tokenizer may have tokens that the model lacks."""
        return min(len(self.tokenizer), int(self.config.get("vocab_size") or len(self.tokenizer)))


def read_config(source: ModelSource) -> dict[str, Any]:
    """Returns the model's `config.json`, with the settings of its text model at the top."""
    from transformers import PreTrainedConfig

    with _loading(source.name):
        config, _ = PreTrainedConfig.get_config_dict(source.name, revision=source.revision)
    return dict(config | (config.get("text_config") or {}))


def read_adapter(source: ModelSource) -> tuple[str, int]:
    """Returns a LoRA adapter's folder, downloaded if need be, and its rank."""
    from huggingface_hub import snapshot_download

    with _loading(source.name):
        is_local = Path(source.name).is_dir()
        folder = Path(source.name if is_local else snapshot_download(source.name, revision=source.revision)).resolve()
        settings = json.loads((folder / "adapter_config.json").read_bytes())
    return str(folder), max([settings.get("r", 1), *(settings.get("rank_pattern") or {}).values()])


def _processor(source: ModelSource) -> Any:
    from transformers import AutoProcessor

    try:
        processor = AutoProcessor.from_pretrained(source.name, mistral_format=False, **source.options)
    except (ImportError, OSError, ValueError) as error:
        log.warning("%s is served without images, since its processor does not load: %s", source.name, error)
        return None
    return processor if hasattr(processor, "image_processor") else None


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Turns a failure to load the model `name` into a `StartupError` that names the cause."""
    gguf = f"{name} is in GGUF format, which Surecall cannot load. Give the hub id or the folder of its safetensors"
    if os.path.isfile(name):  # transformers would read all of it, as a config.json
        is_gguf = name.lower().endswith(".gguf")
        raise StartupError(gguf if is_gguf else f"{name} is a file. Give a hub id or a model's folder")
    try:
        yield
    except (OSError, ValueError) as error:
        if _is_gguf(name):
            raise StartupError(gguf) from None
        raise StartupError(f"cannot load {name} as a hub id or a model folder: {error}") from None


def _is_gguf(name: str) -> bool:
    """Returns whether a model that did not load is a folder of GGUF files, or is named as the hub names those."""
    if os.path.isdir(name):
        return any(Path(name).glob("*.gguf"))
    return bool(re.search(r"[-_.]gguf(:\w+)?$", name, re.IGNORECASE))
