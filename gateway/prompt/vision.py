"""How a vision model takes an image: the markup that its template writes, and the tokens that this becomes."""

import threading
from os.path import commonprefix
from typing import Any

import PIL.Image
from cachetools import LRUCache

from gateway.engines.base import VisionSpec
from gateway.errors import InvalidRequest
from gateway.prompt.template import Template, TemplateRefusal
from gateway.types import ImageRef
from grammars.vocabulary import Vocabulary


def image_markup(template: Template, vocabulary: Vocabulary) -> str:
    """Returns the markup that the template writes for an image, or "" if that holds no control token."""
    before, after = ({"type": "text", "text": text} for text in ("before", "after"))
    try:
        contents = ([before, {"type": "image"}, after], [before, after])
        shown, plain = (template.render([{"role": "user", "content": content}], []) for content in contents)
    except TemplateRefusal:
        return ""
    pieces, without = vocabulary.pieces(shown), vocabulary.pieces(plain)
    start, end = len(commonprefix([pieces, without])), len(commonprefix([pieces[::-1], without[::-1]]))
    added = pieces[start : len(pieces) - end]
    controls = [index for index, piece in enumerate(added) if isinstance(piece, int)]
    span = added[controls[0] : controls[-1] + 1] if controls else []
    return "".join(p if isinstance(p, str) else vocabulary.visible(vocabulary.decode([p])).decode() for p in span)


class ImageTokens:
    """A counter of the tokens that an image adds to its markup."""

    def __init__(self, vision: VisionSpec, vocabulary: Vocabulary) -> None:
        self._processor, self._markup = vision.processor, vision.markup
        self._markup_tokens = len(vocabulary.encode(vision.markup))
        self._counts: LRUCache[object, int] = LRUCache(4096)
        self._lock = threading.Lock()

    def count(self, ref: ImageRef) -> int:
        assert ref.image
        width, height = ref.image.width, ref.image.height
        try:
            with self._lock:
                if (layout := self._layout(width, height)) not in self._counts:
                    blank = PIL.Image.new("RGB", (width, height))
                    made = self._processor(text=[self._markup], images=[[blank]], add_special_tokens=False)
                    self._counts[layout] = len(made["input_ids"][0]) - self._markup_tokens
                return self._counts[layout]
        except (ValueError, ZeroDivisionError) as error:
            raise InvalidRequest(f"{ref.param}: the model cannot take this image: {error}", ref.param) from None

    def _layout(self, width: int, height: int) -> Any:
        """Returns a key that is equal for sizes that are tiled alike.

        The processor's quick count tells that, but cannot be the answer: it leaves out the markers between tiles.
        """
        if quick := getattr(self._processor, "_get_num_multimodal_tokens", None):
            return quick(image_sizes=[(height, width)]).num_image_tokens[0], width > height
        return width, height
