"""Loads a request's images for a vision model, under limits. Only the hosts that the operator lists are asked."""

import asyncio
import hashlib
import threading
from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO

import aiohttp
import PIL.ExifTags
import PIL.Image
from cachetools import LRUCache, cached
from yarl import URL

from gateway.config import Config
from gateway.errors import InvalidRequest
from gateway.offload import offload_slow
from gateway.prompt.images import data_of, refuse_media_in_question, without_images
from gateway.service.access.keys import matches
from gateway.types import DecodedImage, ImageRef, Request

FETCH_SECONDS, REDIRECTS = 10, 3
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_ROTATED = (5, 6, 7, 8)
"""The EXIF orientations that swap width and height."""


class _Unusable(Exception):
    """An image cannot be used. The message says why."""


async def load_images(request: Request, supports_images: bool, vision_models: Sequence[str], config: Config) -> Request:
    """Returns `request` with its images loaded, or with placeholders for them if the model has no vision."""
    refs = [ref for message in request.messages for ref in message.pictures]
    if refs and not supports_images:
        request = replace(request, messages=tuple(map(without_images, request.messages)))
    refuse_media_in_question(request.messages, vision_models)
    if not (refs and supports_images):
        return request
    if len(refs) > (most := config.limits.images):
        raise InvalidRequest(f"This server takes at most {most} images in a request.", refs[most].param)
    loaded = {ref.mark: await _load(ref, request.client, config) for ref in refs}
    messages = (replace(m, pictures=tuple(loaded[ref.mark] for ref in m.pictures)) for m in request.messages)
    return replace(request, messages=tuple(messages))


async def _load(ref: ImageRef, client: str, config: Config) -> ImageRef:
    is_url = ref.source[:8].lower().startswith(("http://", "https://"))
    try:
        data = await (_fetch(ref.source, config) if is_url else offload_slow(lambda: data_of(ref.source)))
        if data is None:
            raise _Unusable("it is neither an http(s) URL, a data URL nor base64")
        if len(data) > config.limits.image_mb * 2**20:
            raise _Unusable(f"it is larger than this server's limit of {config.limits.image_mb} MB")
        found = await offload_slow(lambda: _decode(data, client, config.limits.image_megapixels))
    except _Unusable as problem:
        raise InvalidRequest(f"{ref.param}: this image cannot be used: {problem}.", ref.param) from None
    return replace(ref, image=DecodedImage(data, *found))


@cached(LRUCache(4096), lambda data, *rest: (hashlib.sha256(data).digest(), *rest), threading.Lock())
def _decode(data: bytes, client: str, megapixels: int) -> tuple[str, int, int]:
    """Returns an image's media type and size. It is cached for each client, who sends it again with each turn."""
    too_large = _Unusable(f"it has more than this server's limit of {megapixels} megapixels")
    try:
        with PIL.Image.open(BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > megapixels * 10**6:
                raise too_large
            image.load()
            is_rotated = image.getexif().get(PIL.ExifTags.Base.Orientation) in _ROTATED
            width, height = image.size[::-1] if is_rotated else image.size
            return PIL.Image.MIME[image.format or ""], width, height
    except PIL.Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError, EOFError):
        raise _Unusable("it is not a whole PNG, JPEG, WebP or GIF file") from None


async def _fetch(address: str, config: Config) -> bytes:
    """Returns the file, up to a byte more than the limit. Each redirect must lead to a listed host too."""
    try:
        url = URL(address)
        async with asyncio.timeout(FETCH_SECONDS), aiohttp.ClientSession(auto_decompress=False) as session:
            for _ in range(REDIRECTS + 1):
                if url.scheme not in ("http", "https") or not matches(url.host or "", config.image_hosts):
                    raise _Unusable(f"this server does not fetch from {url.host!r:.100}. Send it as a data URL")
                async with session.get(url, allow_redirects=False, headers={"Accept-Encoding": "identity"}) as response:
                    if response.status in (301, 302, 303, 307, 308) and "location" in response.headers:
                        url = url.join(URL(response.headers["location"]))
                        continue
                    if response.status != 200:
                        raise _Unusable(f"its URL gave status {response.status}")
                    return await response.content.readexactly(config.limits.image_mb * 2**20 + 1)
    except asyncio.IncompleteReadError as within_limit:
        return within_limit.partial
    except TimeoutError:
        raise _Unusable(f"fetching it took more than {FETCH_SECONDS} s") from None
    except (aiohttp.ClientError, ValueError) as error:
        raise _Unusable(f"fetching it failed ({type(error).__name__})") from None
    raise _Unusable(f"its URL redirects more than {REDIRECTS} times")
