"""How a vision model takes an image: the markup that its template writes, and the tokens that this becomes."""

import threading
from os.path import commonprefix
from typing import Any

import PIL.Image
from cachetools import LRUCache, cached

from gateway.engines.base import VisionSpec
from gateway.errors import InvalidRequest
from gateway.prompt.template import Template, TemplateRefusal
from gateway.types import ImageRef
from grammars.vocabulary import Vocabulary

_QUICK_PIXELS = 4 * 10**6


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
        self._count = cached(LRUCache(4096), self._layout, threading.Lock())(self._count_blank)
        self._processor_lock = threading.Lock()

    def count(self, ref: ImageRef) -> int:
        assert ref.image
        try:
            return self._count(ref.image.width, ref.image.height)
        except (ValueError, ZeroDivisionError) as error:
            raise InvalidRequest(f"{ref.param}: the model cannot take this image: {error}", ref.param) from None

    def _count_blank(self, width: int, height: int) -> int:
        """Returns the tokens that the processor adds for a blank image, as small as still gives the same layout."""
        layout = self._layout(width, height)
        while width * height > _QUICK_PIXELS and min(width, height) > 1:
            if self._layout(width // 2, height // 2) != layout:
                break
            width, height = width // 2, height // 2
        blank = PIL.Image.new("RGB", (width, height))
        with self._processor_lock:
            made = self._processor(text=[self._markup], images=[[blank]], add_special_tokens=False)
        return len(made["input_ids"][0]) - self._markup_tokens

    def _layout(self, width: int, height: int) -> Any:
        """Returns a key that is equal for sizes that are tiled alike.

        The processor's quick count tells that, but cannot be the answer: it leaves out the markers between tiles.
        """
        if quick := getattr(self._processor, "_get_num_multimodal_tokens", None):
            return quick(image_sizes=[(height, width)]).num_image_tokens[0], width > height
        return width, height
