"""The HTTP connection to a vLLM: waiting for it, finding its model, and asking how it is."""

import asyncio
import json
import logging
import math
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import aiohttp
from pydantic_core import to_json

from gateway import spans
from gateway.engines.vllm.process import Child
from gateway.errors import EngineAbsent, EngineError, EngineUnavailable, GatewayError, StartupError, Unsupported

log = logging.getLogger(__name__)

ATTACH_PATIENCE = 900
"""The seconds to wait for an attached vLLM, which may be starting beside the gateway."""

_RETRY_SECONDS = 5
_JSON = {"Content-Type": "application/json"}


@dataclass(kw_only=True)
class Connection:
    """An HTTP session with a vLLM that serves the model. `child` is its process, if the gateway started it."""

    session: aiohttp.ClientSession
    child: Child | None
    served: str
    """vLLM's name for the model."""
    context_length: int
    names: frozenset[str]
    """The names of all the models that vLLM serves, adapters included."""
    _worked_at: float = -math.inf

    @asynccontextmanager
    async def post(self, path: str, body: dict[str, Any]) -> AsyncIterator[aiohttp.ClientResponse]:
        """Posts `body`, and yields a reply of status 200. Any failure, also while that is read, is a `GatewayError`."""
        data = to_json({"model": self.served} | body)
        try:
            async with self.session.post(path, data=data, headers=_JSON | spans.trace_headers()) as response:
                if response.status != 200:
                    raise refusal(response.status, await response.text(errors="replace"))
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise EngineUnavailable(f"The connection to vLLM failed ({type(error).__name__}).") from None

    def mark_ready(self) -> None:
        """Stops relaying the child's output, which from now on can quote generated text."""
        if self.child:
            self.child.ready = True

    async def healthy(self, path: str, short_job: dict[str, Any]) -> bool:
        """Returns whether vLLM can serve.

        A router says 503 once any one replica is down. Whether `short_job` succeeds then tells if others serve.
        """
        if self.child and self.child.relay.done():
            return False
        try:
            async with self.session.get("health", timeout=aiohttp.ClientTimeout(total=30)) as response:
                status = response.status
        except (aiohttp.ClientError, TimeoutError):
            return False
        if status != 503:
            return status == 200
        if time.monotonic() - self._worked_at > _RETRY_SECONDS:
            try:
                # One that waits its turn shows a busy engine. The supervisor notices one that hangs.
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RETRY_SECONDS), self.post(path, short_job):
                        pass
            except GatewayError:
                return False
            self._worked_at = time.monotonic()
        return True


def refusal(status: int, body: str) -> GatewayError:
    """Returns the gateway's error for an error reply of vLLM's."""
    try:
        message = str(json.loads(body)["error"]["message"])
    except (ValueError, LookupError, TypeError):
        message = body
    message = message.partition("\n")[0][:300]
    for name in ("min_p", "logit_bias"):
        if status == 400 and name in message:
            return Unsupported(f"vLLM refused {name}: {message}", name)
    return (EngineUnavailable if status in (429, 503) else EngineError)(f"vLLM failed with status {status}: {message}")


@asynccontextmanager
async def connect(name: str, context_length: int | None, server: Child | str) -> AsyncIterator[Connection]:
    """Waits for `server`, our own child or a URL, to serve the model `name`."""
    child = server if isinstance(server, Child) else None
    pool: dict[str, Any] = {"limit": 0, "keepalive_timeout": 2}  # vLLM closes an idle connection after 5 s
    key = os.environ.get("VLLM_API_KEY")
    async with aiohttp.ClientSession(
        "http://localhost/" if child else str(server).rstrip("/").removesuffix("/v1") + "/",
        connector=aiohttp.UnixConnector(str(child.socket), **pool) if child else aiohttp.TCPConnector(**pool),
        headers={"Authorization": f"Bearer {key}"} if key else None,
        timeout=aiohttp.ClientTimeout(sock_connect=10),
        read_bufsize=2**24,  # the first line of a reply repeats the prompt's token ids
    ) as session:
        cards = await _wait_for_models(session, name, child)
        names, cards = frozenset(card["id"] for card in cards), [card for card in cards if not card.get("parent")]
        matching = [card for card in cards if name in (card["id"], card.get("root"))]
        if not matching and len(cards) != 1:
            raise StartupError(f"vLLM serves {[card['id'] for card in cards]}; set `--served-model-name {name}`")
        card = (matching or cards)[0]
        if not (context := card.get("max_model_len") or context_length):
            raise StartupError("the server does not report its context length; set `context_length`")
        yield Connection(session=session, child=child, served=card["id"], context_length=context, names=names)


async def _wait_for_models(session: aiohttp.ClientSession, name: str, child: Child | None) -> list[dict[str, Any]]:
    deadline, warned = time.monotonic() + ATTACH_PATIENCE, False
    while True:
        try:
            async with session.get("v1/models", timeout=aiohttp.ClientTimeout(total=10)) as response:
                if response.status in (401, 403):
                    raise StartupError("vLLM wants an API key; set VLLM_API_KEY to it")
                if response.status < 500:
                    return list((await response.json())["data"])
                cause = f"status {response.status}"
        except (aiohttp.ContentTypeError, KeyError, TypeError):
            raise StartupError("the server at `url` is not vLLM: it has no /v1/models") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = str(error) or "timed out"
        if child:
            child.check()
        elif time.monotonic() > deadline:
            raise EngineAbsent(f"no vLLM answers at `url`: {cause}")
        elif not warned:
            log.warning("Waiting up to %d s for the vLLM of %s: %s", ATTACH_PATIENCE, name, cause)
            warned = True
        await asyncio.sleep(0.5)
