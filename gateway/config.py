"""`models.yaml`."""

from pathlib import Path
from typing import Annotated, Literal, Self

import yaml
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FilePath,
    HttpUrl,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from gateway.errors import StartupError
from gateway.types import Sampling
from grammars.formats.known import FORMATS

FILE_NAME = "models.yaml"
_LAUNCH_KEYS = {"command", "args", "gpus", "speculation"}


def _beside_the_file(path: str | Path, info: ValidationInfo) -> Path:
    return Path(info.context or ".") / Path(path).expanduser()


LocalFile = Annotated[FilePath, BeforeValidator(_beside_the_file)]


class ModelConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    name: str = Field(min_length=1)
    aliases: list[str] = []
    engine: Literal["auto", "embedded", "vllm"] = "auto"
    context_length: int | None = Field(default=None, ge=64)
    format: str | None = None
    chat_template: LocalFile | None = None
    max_calls_per_turn: int = Field(default=16, ge=1, le=256)
    repairs: int = Field(default=2, ge=0, le=10)
    sampling: Sampling = Sampling()
    url: HttpUrl | None = None
    command: str | None = None
    args: list[str] = []
    gpus: list[int] | None = None
    speculation: Literal["auto", "off"] = "auto"

    @field_validator("format")
    @classmethod
    def _format_is_known(cls, name: str) -> str | None:
        if name.lower() not in (*FORMATS, "auto"):
            raise ValueError(f"the formats are auto, {', '.join(sorted(FORMATS))}")
        return None if name.lower() == "auto" else name.lower()

    @model_validator(mode="after")
    def _keys_fit_the_engine(self) -> Self:
        launch = sorted(self.model_fields_set & _LAUNCH_KEYS)
        if self.engine == "embedded" and (keys := ["url"] if self.url else launch):
            raise ValueError(f"`{keys[0]}` is for vLLM, but `engine` is embedded")
        if self.url and launch:
            raise ValueError(f"`{launch[0]}` is for a vLLM that Surecall starts, but `url` attaches to a running one")
        return self


class Config(BaseModel):
    model_config = ConfigDict(extra="forbid")

    models: list[ModelConfig] = Field(min_length=1)

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        names = [model.name for model in self.models]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"the model {twice[0]} is listed twice")
        return self


class _Loader(yaml.BaseLoader):
    """Leaves scalars as text for pydantic to type (YAML would read `off` as false), and skips empty entries."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[object, object]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        node.value = [(key, value) for key, value in node.value if not _empty(value)]
        return dict(super().construct_mapping(node, deep).items())

    def construct_sequence(self, node: yaml.SequenceNode, deep: bool = False) -> list[object]:
        return [self.construct_object(item, deep) for item in node.value if not _empty(item)]


def _empty(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in ("", "~", "null")


def load(model: str | None, path: Path | None) -> Config:
    """The configuration for `surecall serve [MODEL] [--config PATH]`."""
    if path:
        config = read(path)
    elif model:
        return Config(models=[ModelConfig(name=model, aliases=read(_packaged()).models[0].aliases)])
    else:
        config = read(Path(FILE_NAME) if Path(FILE_NAME).exists() else _packaged())
    if model:
        config.models = [entry for entry in config.models if entry.name == model]
        if not config.models:
            raise StartupError(f"{path} lists no model named {model}")
    return config


def read(path: Path) -> Config:
    try:
        with path.open("rb") as file:
            return Config.model_validate(yaml.load(file, _Loader) or {}, context=path.parent)
    except OSError as error:
        raise StartupError(f"cannot read {path}: {error.strerror}") from None
    except yaml.YAMLError as error:
        raise StartupError(f"{path}: {error}") from None
    except ValidationError as error:
        problems = (
            f"{path}: {'.'.join(map(str, problem['loc'])) or 'models'}: "
            + ("unknown key" if problem["type"] == "extra_forbidden" else problem["msg"].removeprefix("Value error, "))
            for problem in error.errors()
        )
        raise StartupError("\n".join(problems)) from None


def _packaged() -> Path:
    """A wheel carries the default inside the package; a checkout has it at the root."""
    package = Path(__file__).parent
    return package / FILE_NAME if (package / FILE_NAME).exists() else package.parent / FILE_NAME
