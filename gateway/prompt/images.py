"""Images in a conversation: their marks in its text, and what becomes of them for a model without vision."""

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
    """Returns a reference to the image at `source`. Its mark is random, so that no text can spell it."""
    return ImageRef(f"\ufffc{''.join(secrets.choice(string.ascii_lowercase) for _ in range(12))}\ufffc", source, param)


def placeholder(kind: OmissionKind) -> str:
    """Returns the text that the model reads in place of omitted media."""
    return f"[{MEDIA[kind]} omitted: it cannot be read here]"


def without_images(message: Message) -> Message:
    """Returns `message` with a placeholder and an omission for each image."""
    if not message.pictures:
        return message
    marks = {image.mark for image in message.pictures}
    text = MARK.sub(lambda found: placeholder("images") if found[0] in marks else found[0], message.text)
    omitted = (*message.omitted, *(Omission("images", param=image.param) for image in message.pictures))
    return replace(message, text=text, omitted=omitted, pictures=())


def refuse_media_in_question(messages: Sequence[Message], vision_models: Sequence[str]) -> None:
    """Raises `Unsupported` if the user's last message lost media, since an answer about it would be made up.

    A message that follows a tool's result passes, since clients move a tool's image there. `vision_models` names the
    models that the client could ask about an image.
    """
    latest_first = (message for message in reversed(messages) if message.role != "system")
    last = next(latest_first, None)
    media = [omission for omission in last.omitted if omission.kind in MEDIA] if last and last.role == "user" else []
    if not media:
        return
    before = next((message for message in latest_first if message.role != "user" or not message.omitted), None)
    if not (before and before.role == "tool"):
        kind, param = MEDIA[media[0].kind], media[0].param
        names = ", ".join(vision_models) if kind == "image" else ""
        others = f" These models take images, as data: {names}." if names else ""
        raise Unsupported(f"{param}: this model cannot read this {kind}, and so cannot answer about it.{others}", param)


def data_of(source: str) -> bytes | None:
    """Returns the bytes of a data URL, or of bare base64 in either alphabet, or None if they do not decode."""
    head, _, body = source.partition(",") if source[:5].lower() == "data:" else (";base64", "", source)
    if not head.lower().endswith(";base64"):
        return unquote_to_bytes(body)
    letters = "".join(body.split()).rstrip("=").replace("-", "+").replace("_", "/")
    try:
        return b64decode(letters + "=" * (-len(letters) % 4), validate=True)
    except ValueError:
        return None
