"""A model's small files: its tokenizer, chat template and configuration. No weights are read here."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from gateway.errors import StartupError
from gateway.types import Sampling


@dataclass(frozen=True)
class Checkpoint:
    tokenizer: Any
    config: dict[str, Any]
    generation: dict[str, Any]

    @classmethod
    def load(cls, name: str, trust_remote_code: bool = False) -> Self:
        from transformers import AutoTokenizer, GenerationConfig
        from transformers.utils.hub import cached_file

        config = read_config(name)
        with _loading(name):
            # Mistral's own tokenizer class, the default where it is installed, has no template and no grammar support.
            tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=trust_remote_code, mistral_format=False)
            found = cached_file(name, "generation_config.json", _raise_exceptions_for_missing_entries=False)
            generation = GenerationConfig.from_pretrained(name).to_diff_dict() if found else {}
        if not tokenizer.is_fast:
            raise StartupError(f"{name} has only a slow tokenizer; grammars need one with a tokenizer.json")
        return cls(tokenizer, config, generation)

    @property
    def sampling(self) -> Sampling:
        """The model's own defaults. As in transformers, it is greedy unless it asks to sample."""
        stated = {key: value for key, value in self.generation.items() if key in Sampling.model_fields}
        if not self.generation.get("do_sample", "temperature" in stated):
            stated["temperature"] = 0
        return Sampling(**stated)

    @property
    def eos_ids(self) -> set[int]:
        stated = self.generation.get("eos_token_id", self.config.get("eos_token_id"))
        ids = [self.tokenizer.eos_token_id, *(stated if isinstance(stated, list) else [stated])]
        return {id_ for id_ in ids if id_ is not None}

    @property
    def vocabulary_size(self) -> int:
        """A tokenizer may have tokens that the model has not."""
        return min(len(self.tokenizer), int(self.config.get("vocab_size") or len(self.tokenizer)))


def read_config(name: str) -> dict[str, Any]:
    """The model's `config.json`, with the settings of its text model at the top."""
    from transformers import PreTrainedConfig

    with _loading(name):
        config, _ = PreTrainedConfig.get_config_dict(name)
    return dict(config | (config.get("text_config") or {}))


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise StartupError(f"cannot load {name} as a hub id or a model folder: {error}") from None
