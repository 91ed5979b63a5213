"""The configuration in `models.yaml`: its sections, their checks, and how the file is found and read."""

import hashlib
import os
import re
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal, NoReturn, Self

import pydantic
import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from gateway.errors import StartupError
from gateway.types import KEY_VARIABLE, Occasion, OutOfBounds, RepairPolicy, Sampling, Task
from grammars.formats.known import FORMATS

FILE_NAME = "models.yaml"
_MOST_SECONDS = 10**10
"""The longest time that a setting may give, about 300 years. Timers and Valkey's expiries overflow on far longer."""
_LAUNCH_KEYS = {"command", "args", "gpus", "speculation"}
_BASE_KEYS = {*_LAUNCH_KEYS, "engine", "url", "task", "context_length", "trust_remote_code"}


def _beside_the_file(path: object, info: pydantic.ValidationInfo) -> object:
    if not isinstance(path, str):
        return path
    if re.search(r"[\0\ud800-\udfff]", path):
        raise ValueError("a path cannot hold a null character or half of a surrogate pair")
    try:
        return Path(info.context or ".") / Path(path).expanduser()
    except RuntimeError:
        home = Path(path).parts[0]
        raise ValueError(f"{home} is no user's home folder. Write ~/ for your own, or ./~ for a plain name") from None


_ANY_CASE = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)
_GLOB = re.compile(r"(?![-!])(?!\[[^]]*]\Z)(?:[\w.*?/:@+~-]|\[!?[\w.-]+])+")
_EMPTY_KEYS = [hashlib.sha256(key).hexdigest() for key in (b"", b"\n")]
_NEVER_BLANK = ("max_concurrent", "requests_per_minute", "tokens_per_day", "expires")
"""The settings that allow more when left out. So a blank one, as from a variable that was not set, is a mistake."""


def _listed(given: object) -> object:
    """Returns a list of words, which may have been typed with commas or as one word."""
    entries = [given] if isinstance(given, str) else given
    if not (isinstance(entries, list) and all(isinstance(entry, str) for entry in entries)):
        return given
    return [word.strip() for entry in entries for word in entry.split(",") if word.strip()]


def _plain_globs(globs: list[str]) -> list[str]:
    """Refuses an entry that is not one glob, since one that matches nothing by mistake would deny nothing."""
    if doubtful := [glob for glob in globs if not _GLOB.fullmatch(glob)]:
        advice = "Separate entries with commas, and write ? for an odd character"
        raise ValueError(f"{doubtful[0]!r} is not one glob. {advice}")
    return globs


def _no_regexes(globs: list[str]) -> list[str]:
    if doubtful := [glob for glob in globs if ".*" in glob or ".+" in glob]:
        raise ValueError(f"{doubtful[0]!r} looks like a regular expression. Write * for any text, and [.] for a dot")
    return globs


def _format_is_known(name: str) -> str | None:
    if name.lower() not in (*FORMATS, "auto"):
        raise ValueError(f"the formats are auto, {', '.join(sorted(FORMATS))}")
    return None if name.lower() == "auto" else name.lower()


def _is_a_key(sha256: str) -> str:
    if sha256 in _EMPTY_KEYS:
        raise ValueError("this is the hash of an empty key; make one with `surecall key`")
    return sha256


def _origins_are_whole(origins: list[str]) -> list[str]:
    origins = [origin.lower().rstrip("/") for origin in origins]
    if wrong := [origin for origin in origins if not re.fullmatch(r"[a-z-]+://[^/*]+", origin)]:
        raise ValueError(f"{wrong[0]} is not an origin, such as https://chat.example.com")
    return origins


def _mistake(location: tuple[int | str, ...], message: str) -> NoReturn:
    """Reports a mistake at a place within the part that is being checked, so that it gets that place's line."""
    raise pydantic.ValidationError.from_exception_data(
        FILE_NAME, [{"type": "value_error", "loc": location, "input": None, "ctx": {"error": message}}]
    )


def _in_utc(time: datetime) -> datetime:
    return time if time.tzinfo else time.replace(tzinfo=UTC)


Words = Annotated[list[str], BeforeValidator(_listed)]
Globs = Annotated[Words, AfterValidator(_plain_globs)]
LocalFile = Annotated[pydantic.FilePath, BeforeValidator(_beside_the_file)]
OutputFile = Annotated[Path, BeforeValidator(_beside_the_file)]
Occasions = Annotated[list[Annotated[Occasion, _ANY_CASE]], BeforeValidator(_listed), Field(min_length=1)]


class _Section(BaseModel):
    """A part of the file. An unknown key in it is a mistake."""

    model_config = pydantic.ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


class SelectionConfig(_Section):
    """A model's `select_tools`: how many of a request's tools it is shown, and which embedder picks them."""

    keep: int = Field(default=16, ge=1)
    above: int | None = Field(default=None, ge=1)
    model: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class ModelConfig(_Section):
    """One entry of `models`: where a model's files are, how its engine runs, and how its turns go."""

    name: str = Field(min_length=1)
    source: str = ""
    """A hub id or a folder. It is `name` unless it is given."""
    revision: str | None = None
    task: Annotated[Task, _ANY_CASE] = "chat"
    base: str | None = None
    """The name of the model for which `source` is a LoRA adapter, if it is one."""
    aliases: Words = Field(default_factory=list)
    engine: Annotated[Literal["auto", "embedded", "vllm"], _ANY_CASE] = "auto"
    context_length: int | None = Field(default=None, ge=64)
    format: Annotated[str, AfterValidator(_format_is_known)] | None = None
    chat_template: LocalFile | None = None
    max_calls_per_turn: int = Field(default=128, ge=1, le=256)
    repairs: int = Field(default=2, ge=0, le=10)
    repair_policies: dict[str, Annotated[RepairPolicy, _ANY_CASE]] = Field(default_factory=dict)
    """Policies by a pattern for a tool's name, which a JSON pointer may follow."""
    out_of_bounds: Annotated[OutOfBounds, _ANY_CASE] = "refuse"
    stream_arguments: bool = False
    confidence: bool = False
    min_confidence: float = Field(default=0, ge=0, le=1)
    fallback: str | None = None
    """The name of the model that answers in this one's place, on the occasions in `fallback_on`."""
    fallback_on: Occasions = Field(default=["unavailable"])
    sampling: Sampling = Sampling()
    select_tools: SelectionConfig | None = None
    fit_context: bool = False
    restore_reasoning: bool = True
    allow_token_ids: bool = False
    trust_remote_code: bool = False
    url: pydantic.HttpUrl | None = None
    command: str | None = None
    args: list[str] = Field(default_factory=list)
    gpus: list[int] | None = None
    speculation: Annotated[Literal["auto", "off"], _ANY_CASE] = "auto"

    @model_validator(mode="after")
    def _keys_fit_the_engine(self) -> Self:
        self.source = self.source or self.name
        if self.base and (keys := sorted(self.model_fields_set & _BASE_KEYS)):
            raise ValueError(f"`{keys[0]}` belongs to the base model, not to its adapter")
        launch = sorted(self.model_fields_set & _LAUNCH_KEYS)
        if self.engine == "embedded" and (
            keys := ["url"] if self.url else [key for key in launch if key != "speculation"]
        ):
            raise ValueError(f"`{keys[0]}` is for vLLM, but `engine` is embedded")
        if self.url and launch:
            raise ValueError(f"`{launch[0]}` is for a vLLM that Surecall starts, but `url` attaches to a running one")
        return self

    @model_validator(mode="after")
    def _occasions_can_arise(self) -> Self:
        if "fallback_on" in self.model_fields_set and not self.fallback:
            _mistake(("fallback_on",), "this needs a `fallback`, which names the model that takes over")
        if self.task != "chat" and set(self.fallback_on) != {"unavailable"}:
            _mistake(("fallback_on",), "only a chat model is ever refused or unsure")
        return self

    def has_weights_of(self, other: "ModelConfig") -> bool:
        """Returns whether the two are one model, whose token ids and vectors therefore mean the same."""
        return (self.source, self.revision) == (other.source, other.revision)

    @property
    def tasks(self) -> tuple[Task, ...]:
        """The tasks that the model can do. A chat model can also complete text."""
        return ("chat", "complete") if self.task == "chat" else (self.task,)


class RecordConfig(_Section):
    """A key's `record`: where its chats are kept as cases, what share of them, and up to what size of the file."""

    path: OutputFile
    rate: float = Field(default=1, ge=0, le=1)
    max_mb: float = Field(default=100, gt=0, le=10**9)


class KeyConfig(_Section):
    """One entry of `keys`: an API key's hash, what it may use, and its rate limits."""

    name: str = Field(pattern=r"^[\w.@-]{1,64}$")
    sha256: Annotated[str, _ANY_CASE, Field(pattern="^[0-9a-f]{64}$"), AfterValidator(_is_a_key)]
    models: Globs = Field(default=["*"])
    tools: Globs = Field(default=["*"])
    deny_tools: Annotated[Globs, AfterValidator(_no_regexes)] = Field(default_factory=list)
    max_concurrent: int | None = Field(default=None, ge=1)
    requests_per_minute: int | None = Field(default=None, ge=1)
    tokens_per_day: int | None = Field(default=None, ge=1)
    expires: Annotated[datetime, AfterValidator(_in_utc)] | None = None
    operator: bool = False
    record: RecordConfig | None = None


class AuditConfig(_Section):
    """Where the audit log is, and whether it holds the arguments of calls."""

    path: OutputFile
    arguments: bool = False


class TlsConfig(_Section):
    """The server's certificate and its private key."""

    certificate: LocalFile
    key: LocalFile


class Limits(_Section):
    """The server's bounds on sizes, counts and times."""

    body_mb: int = Field(default=32, ge=1)
    tools: int = Field(default=1024, ge=1)
    images: int = Field(default=100, ge=0)
    image_mb: int = Field(default=20, ge=1)
    image_megapixels: int = Field(default=50, ge=1, le=80)
    queue: int = Field(default=1024, ge=1)
    request_seconds: float = Field(default=1800, gt=0, le=_MOST_SECONDS)
    client_seconds: float = Field(default=30, gt=0, le=_MOST_SECONDS)
    engine_stall_seconds: float = Field(default=600, gt=0, le=_MOST_SECONDS)
    session_wait_seconds: float = Field(default=120, ge=0, le=_MOST_SECONDS)
    drain_seconds: int = Field(default=30, ge=0, le=_MOST_SECONDS)
    store_mb: int = Field(default=256, ge=0, le=10**9)
    store_seconds: float = Field(default=86400, gt=0, le=_MOST_SECONDS)
    reasoning_mb: int = Field(default=64, ge=0, le=10**9)
    reasoning_seconds: float = Field(default=3600, gt=0, le=_MOST_SECONDS)


@AfterValidator
def _names_differ(entries: list[ModelConfig] | list[KeyConfig]) -> object:
    if twice := [name for name, count in Counter(entry.name for entry in entries).items() if count > 1]:
        raise ValueError(f"{twice[0]} is listed twice")
    return entries


def _keys_differ(keys: list[KeyConfig]) -> list[KeyConfig]:
    owners: dict[str, str] = {}
    for key in keys:
        if (owner := owners.setdefault(key.sha256, key.name)) != key.name:
            raise ValueError(f"{owner} and {key.name} have the same hash, so it is unclear whose rules hold")
        if re.fullmatch(r"env-[0-9]+", key.name):
            raise ValueError(f"the name {key.name} is kept for a key from {KEY_VARIABLE}")
    return keys


def _adapters_inherit(models: list[ModelConfig]) -> list[ModelConfig]:
    """Gives each adapter its base's settings, but for those that it gives itself."""
    bases = {model.name: model for model in models if not model.base and "complete" in model.tasks}
    for index, model in enumerate(models):
        if model.base and model.base not in bases:
            raise ValueError(f"the `base` of {model.name} is {model.base}, which is no language model in this list")
        if model.base:
            own = model.model_fields_set | {"source", "revision", "aliases", "fallback", "fallback_on"}
            models[index] = bases[model.base].model_copy(update={key: getattr(model, key) for key in own})
    return models


def _fallbacks_fit(models: list[ModelConfig]) -> list[ModelConfig]:
    """Gives each `fallback` its model's own spelling, and refuses one that could not answer in its place."""
    by_name = {model.name.lower(): model for model in models} | {model.name: model for model in models}
    for index, model in enumerate(models):
        if model.fallback is None:
            continue
        where, other = (index, "fallback"), by_name.get(model.fallback) or by_name.get(model.fallback.lower())
        if other is None:
            _mistake(where, f"no model is named {model.fallback!r}. The names are {', '.join(m.name for m in models)}")
        if model.task not in other.tasks:
            _mistake(where, f"the task of {model.name} is {model.task}, and that of {other.name} is {other.task}")
        if model.task == "embed" and not model.has_weights_of(other):
            _mistake(where, f"{other.name} has another `source` or `revision`, so its vectors would not be comparable")
        model.fallback = other.name
    return models


def _fallbacks_end(models: list[ModelConfig]) -> list[ModelConfig]:
    fallbacks = {model.name: model.fallback for model in models}
    for index, model in enumerate(models):
        chain = [model.name]
        while (following := fallbacks[chain[-1]]) and following not in chain:
            chain.append(following)
        if following == model.name:
            _mistake((index, "fallback"), f"the fallbacks form a loop: {' -> '.join([*chain, following])}")
    return models


class Config(_Section):
    """The whole of `models.yaml`."""

    models: Annotated[
        list[ModelConfig],
        Field(min_length=1),
        _names_differ,
        AfterValidator(_adapters_inherit),
        AfterValidator(_fallbacks_fit),
        AfterValidator(_fallbacks_end),
    ]
    keys: Annotated[list[KeyConfig], _names_differ, AfterValidator(_keys_differ)] = Field(default_factory=list)
    cors_origins: Annotated[Words, AfterValidator(_origins_are_whole)] = Field(default_factory=list)
    image_hosts: Globs = Field(default_factory=list)
    tls: TlsConfig | None = None
    audit: AuditConfig | None = None
    limits: Limits = Limits()
    state_url: Annotated[str, Field(pattern=r"^(redis|valkey)s?://")] | None = None

    @model_validator(mode="after")
    def _recordings_stand_apart(self) -> Self:
        owners = {os.path.realpath(self.audit.path): "the audit log"} if self.audit else {}
        for index, key in enumerate(self.keys):
            own = f"the recording of {key.name}"
            if key.record and (owner := owners.setdefault(os.path.realpath(key.record.path), own)) != own:
                _mistake(("keys", index, "record", "path"), f"this file is already {owner}")
        return self

    def model(self, name: str | None) -> ModelConfig | None:
        """Returns the model of exactly this name, if there is one."""
        return next((model for model in self.models if model.name == name), None)

    def embedder_of(self, model: ModelConfig) -> ModelConfig | None:
        """Returns the embedding model that selects the tools of `model`, if it is among the configured ones."""
        named = self.model(model.select_tools.model) if model.select_tools else None
        return named if named and named.task == "embed" else None


class _Loader(yaml.BaseLoader):
    """A YAML loader that skips empty entries, and leaves scalars to pydantic, since YAML reads `off` as false."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[object, object]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(problem="a key must be a plain word", problem_mark=key.start_mark)
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        # An allow-list with nothing in it allows nothing.
        allowing = [key.value for key, value in node.value if key.value in ("models", "tools") and _empty(value)]
        node.value = [(key, value) for key, value in node.value if key.value in _NEVER_BLANK or not _empty(value)]
        return dict(super().construct_mapping(node, deep).items()) | {name: [] for name in allowing}

    def construct_sequence(self, node: yaml.SequenceNode, deep: bool = False) -> list[object]:
        node.value = [item for item in node.value if not _empty(item)]
        return list(super().construct_sequence(node, deep))


def _empty(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in ("", "~", "null")


def locate(path: Path | None) -> Path:
    """Returns the file to read: `path`, else ./models.yaml, else the packaged one."""
    local = Path(FILE_NAME)
    return path or (local if local.exists() else _packaged())


def load(model: str | None, path: Path | None) -> Config:
    """Returns the configuration for `surecall serve [MODEL] [--config PATH]`."""
    config = read(locate(path))
    if model:  # the file's keys and limits hold for it too
        alone = [ModelConfig(name=model, aliases=read(_packaged()).models[0].aliases)]
        config.models = _with_needed(config, model) or alone
    return config


def _with_needed(config: Config, name: str) -> list[ModelConfig]:
    """Returns the model of this name, if there is one, and then all the models that it depends on."""
    listed = [entry for entry in config.models if entry.name == name]
    for entry in listed:  # the list grows
        needed = (entry.base, entry.fallback, entry.select_tools and entry.select_tools.model)
        listed += [other for other in config.models if other.name in needed and other not in listed]
    return listed


def read(path: Path) -> Config:
    """Returns the configuration in a file. Raises `StartupError` with the line of each mistake."""
    try:
        with path.open("rb") as file:
            loader = _Loader(file)
            root = loader.get_single_node()
        return Config.model_validate((root and loader.construct_document(root)) or {}, context=path.parent)
    except OSError as error:
        raise StartupError(f"cannot read {error.filename or path}: {error.strerror}") from None
    except RecursionError:
        raise StartupError(f"{path} is nested too deeply") from None
    except yaml.YAMLError as error:
        raise StartupError(f"{path}: {error}") from None
    except pydantic.ValidationError as error:
        problems = (
            f"{path}, line {_line(root, problem['loc'])}: {'.'.join(map(str, problem['loc'])) or 'models'}: "
            + ("unknown key" if problem["type"] == "extra_forbidden" else problem["msg"].removeprefix("Value error, "))
            for problem in error.errors()
        )
        raise StartupError("\n".join(problems)) from None
    except (ValueError, OverflowError) as error:  # as YAML's scanner raises for an escape that is no character
        raise StartupError(f"{path}: {error}") from None


def _line(node: yaml.Node | None, location: tuple[int | str, ...]) -> int:
    """Returns the number of the line that a pydantic error's `location` leads to, or of the nearest above it."""
    line = 0
    for step in location:
        if isinstance(node, yaml.MappingNode):
            found, node = next(((key, value) for key, value in node.value if key.value == step), (None, None))
        else:
            found = node = node.value[step] if isinstance(node, yaml.SequenceNode) and isinstance(step, int) else None
        line = found.start_mark.line if found else line
    return line + 1


def _packaged() -> Path:
    """Returns the default file. A wheel carries it inside the package, and a checkout has it at the root."""
    package = Path(__file__).parent
    return package / FILE_NAME if (package / FILE_NAME).exists() else package.parent / FILE_NAME
