"""Reads the content of a message or a tool's result, in any API's parts. All but text and images is reported."""

from dataclasses import dataclass, field
from typing import Any

from gateway import exact_json
from gateway.errors import InvalidRequest
from gateway.prompt.images import data_of, new_image_ref, placeholder, without_images
from gateway.types import Call, ImageRef, MediaKind, Message, Omission, Role

ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system", "developer": "system"}
"""The neutral role for each role that OpenAI's APIs give a message."""

_TEXTS = ("text", "input_text", "output_text", "refusal")
_THOUGHTS = ("thinking", "reasoning", "reasoning_text", "summary_text", "reasoning.text", "reasoning.summary")
_HIDDEN_THOUGHTS = ("redacted_thinking", "reasoning.encrypted")
_FILES = ("document", "file", "input_file")
_MEDIA: dict[str, MediaKind] = {"image": "images", "screenshot": "images", "audio": "audio", "video": "videos"}
_PAYLOADS = {"source", "image_url", "input_audio", "audio_url", "video_url", "data", "base64"}
_PAYLOADS |= {"file", "file_id", "file_data", "file_url"}
_BESIDE_TEXT = {"type", "text", "annotations", "citations", "logprobs", "cache_control", "prompt_cache_breakpoint"}


@dataclass
class Content:
    """The text, thoughts, images and omissions of one message, gathered part by part."""

    texts: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    omitted: list[Omission] = field(default_factory=list)
    images: list[ImageRef] = field(default_factory=list)
    found_tools: list[str] = field(default_factory=list)
    """The names of the tools that a tool search found."""

    @property
    def text(self) -> str:
        return "\n".join(filter(None, self.texts))

    def to_message(
        self, role: Role, calls: tuple[Call, ...] = (), call_id: str | None = None, name: str | None = None
    ) -> Message:
        reasoning = "\n".join(dict.fromkeys(filter(None, self.thoughts)))  # some clients send it under two names
        omitted, images, found = tuple(self.omitted), tuple(self.images), tuple(self.found_tools)
        return Message(
            role, self.text, calls, call_id, name, reasoning, omitted=omitted, pictures=images, found_tools=found
        )

    def add(self, content: Any, param: str) -> "Content":
        """Adds a string, a part or a list of them, and returns itself. `param` is where the request holds it."""
        if isinstance(content, str):
            self.texts.append(content)
        elif isinstance(content, dict):
            self._add_part(content, param)
        elif isinstance(content, list):
            for index, part in enumerate(content):
                self.add(part, f"{param}[{index}]")
        elif content is not None:
            raise InvalidRequest(f"{param}: Input should be a string or a list of content parts", param)
        return self

    def add_result(self, result: Any, param: str) -> "Content":
        """Adds a tool's result. That may be any JSON, so only what is clearly a content part is read as one."""
        if isinstance(result, str) or _is_part(result):
            return self.add(result, param)
        if isinstance(result, list) and any(map(_is_part, result)):
            for index, entry in enumerate(result):
                self.add_result(entry, f"{param}[{index}]")
        elif result is not None:
            self.texts.append(exact_json.for_model(result))
        return self

    def add_thought(self, thought: Any, param: str) -> "Content":
        """Adds content as reasoning, which can hold no image."""
        inner = Content().add(thought, param)
        text_only = without_images(inner.to_message("assistant"))
        self.thoughts += ([text_only.text] if inner.images else inner.texts) + inner.thoughts
        self.omitted += text_only.omitted
        return self

    def _add_part(self, part: dict[str, Any], param: str) -> None:
        kind = str(part.get("type") or "text")
        if kind in _TEXTS and any(key in part for key in ("text", "refusal")):
            self.add(part.get("text"), f"{param}.text").add(part.get("refusal"), f"{param}.refusal")
        elif kind in _THOUGHTS:
            for key in ("thinking", "reasoning", "text", "content", "summary"):
                self.add_thought(part.get(key), f"{param}.{key}")
        elif kind in _HIDDEN_THOUGHTS:
            self.omitted.append(Omission("reasoning"))
        elif kind in _FILES:
            self._add_file(part | (part["file"] if isinstance(part.get("file"), dict) else {}), param)
        elif kind == "search_result":
            self.texts.append(f"{part.get('title')} ({part.get('source')})")
            self.add(part.get("content"), f"{param}.content")
        elif kind == "tool_reference":
            self.found_tools.append(name := str(part.get("tool_name")))
            self.texts.append(f"[tool: {name}]")
        elif _media_kind(kind) == "images" and (source := _image_source(part)) is not None:
            self._add_image(source, param)
        elif media := _media_kind(kind):
            self._add_placeholder(media, param)
        elif keys := [key for key in ("text", "content") if isinstance(part.get(key), str | list) and part[key]]:
            for key in keys:
                self.add_result(part[key], f"{param}.{key}")
        else:
            self.omitted.append(Omission("parts", kind))

    def _add_file(self, part: dict[str, Any], param: str) -> None:
        if title := part.get("title") or part.get("filename"):
            self.texts.append(f"[document: {title}]")
        self.add(part.get("context"), f"{param}.context")
        match part.get("source") or part:
            case {"type": "text", "data": str(text)}:
                self.texts.append(text)
            case {"type": "content", "content": content}:
                self.add(content, f"{param}.source.content")
            case {"file_data": str(data)} if data.startswith("data:image/") and not data.startswith("data:image/svg"):
                self._add_image(data, param)
            case {"file_data": str(data)} | {"data": str(data)} | {"base64": str(data)} if read := _text_of(data):
                self.texts.append(read)
            case _:
                self._add_placeholder("files", param)

    def _add_image(self, source: str, param: str) -> None:
        self.images.append(image := new_image_ref(source, param))
        self.texts.append(image.mark)

    def _add_placeholder(self, kind: MediaKind, param: str) -> None:
        self.texts.append(placeholder(kind))
        self.omitted.append(Omission(kind, param=param))


def _media_kind(kind: str) -> MediaKind | None:
    return next((media for word, media in _MEDIA.items() if word in kind), None)


def _is_part(entry: Any) -> bool:
    """Returns whether an entry of a tool's result is a content part, and not the tool's own data.

    A record may have a `type` of its own, even `text` or `image`. It then lacks a part's fields, or has others.
    """
    if not isinstance(entry, dict) or not isinstance(kind := entry.get("type"), str):
        return False
    if kind in _TEXTS:
        keys = {key for key, value in entry.items() if value is not None}
        if str(entry.get("id")).startswith("lc_"):  # LangChain numbers its parts
            keys.remove("id")
        return isinstance(entry.get("text"), str) and keys <= _BESIDE_TEXT
    if kind in _FILES or _media_kind(kind):
        return any(isinstance(entry.get(key), dict if key in ("source", "file") else dict | str) for key in _PAYLOADS)
    return (kind == "search_result" and "content" in entry) or (kind == "tool_reference" and "tool_name" in entry)


def _image_source(part: dict[str, Any]) -> str | None:
    """Returns an image's URL or data, or None for an image that only a vendor's servers hold."""
    for key in ("image_url", "source", "url", "data", "base64", "image"):
        if isinstance(value := part.get(key), dict):
            return _image_source(value)
        if isinstance(value, str):
            return value
    return None


def _text_of(data: str) -> str | None:
    """Returns the text of a data URL or of bare base64, or None if it holds anything but UTF-8 text."""
    try:
        text = (data_of(data) or b"").decode("utf-8-sig")
    except ValueError:
        return None
    return None if text.startswith("%PDF") or "\0" in text else text
