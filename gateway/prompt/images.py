"""Pictures in a conversation: their marks in its text, and what becomes of them for a model that cannot see."""

import re
import secrets
import string
from base64 import b64decode
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import unquote_to_bytes

from gateway.errors import Unsupported
from gateway.types import ImageRef, Message, Omission, OmissionKind

MEDIA: dict[OmissionKind, str] = {"images": "image", "audio": "audio", "videos": "video", "files": "file"}
"""The kinds of omission that a model with other senses could have read, and the word for each in a placeholder."""
MARK = re.compile("(\ufffc[a-z]{12}\ufffc)")


def new_image_ref(source: str, param: str) -> ImageRef:
    """Its mark is random, so that no text can spell it."""
    return ImageRef(f"\ufffc{''.join(secrets.choice(string.ascii_lowercase) for _ in range(12))}\ufffc", source, param)


def placeholder(kind: OmissionKind) -> str:
    return f"[{MEDIA[kind]} omitted: it cannot be read here]"


def without_images(message: Message) -> Message:
    """`message` with a placeholder for each picture."""
    if not message.pictures:
        return message
    marks = {picture.mark for picture in message.pictures}
    text = MARK.sub(lambda found: placeholder("images") if found[0] in marks else found[0], message.text)
    omitted = (*message.omitted, *(Omission("images", param=picture.param) for picture in message.pictures))
    return replace(message, text=text, omitted=omitted, pictures=())


def refuse_media_in_question(messages: Sequence[Message], seeing: Sequence[str]) -> None:
    """An answer to it would be made up. But clients also move a tool's picture into a user message after its result.

    `seeing` names the models that the client could ask about an image.
    """
    spoken = (message for message in reversed(messages) if message.role != "system")
    last = next(spoken, None)
    media = [omission for omission in last.omitted if omission.kind in MEDIA] if last and last.role == "user" else []
    if not media:
        return
    before = next((message for message in spoken if message.role != "user" or not message.omitted), None)
    if not (before and before.role == "tool"):
        kind, param = MEDIA[media[0].kind], media[0].param
        others = f" These models take images, as data: {', '.join(seeing)}." if seeing and kind == "image" else ""
        raise Unsupported(f"{param}: this model cannot read this {kind}, and so cannot answer about it.{others}", param)


def data_of(source: str) -> bytes | None:
    """The bytes of a data URL, or of bare base64 in either alphabet."""
    head, _, body = source.partition(",") if source[:5].lower() == "data:" else (";base64", "", source)
    if not head.lower().endswith(";base64"):
        return unquote_to_bytes(body)
    letters = "".join(body.split()).rstrip("=").replace("-", "+").replace("_", "/")
    try:
        return b64decode(letters + "=" * (-len(letters) % 4), validate=True)
    except ValueError:
        return None
