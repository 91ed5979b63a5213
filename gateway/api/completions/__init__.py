"""OpenAI's Completions API."""

import asyncio
from dataclasses import replace

from fastapi import APIRouter, Request, Response

from gateway.api import openai_types, wire
from gateway.api.base import Api
from gateway.api.completions.request import CompletionRequest
from gateway.api.completions.response import CompletionEncoder
from gateway.api.sending import Begun, Sending, seeded
from gateway.service.exchange import Exchange
from gateway.types import Usage

router = APIRouter()
_LIGHT_BYTES = 8000


@router.post("/v1/completions")
async def create(http: Request) -> Response:
    exchange: Exchange = http.scope["exchange"]
    return CompletionReply(exchange, await wire.read(CompletionRequest, exchange.body))


class CompletionReply(Sending):
    def __init__(self, exchange: Exchange, body: CompletionRequest) -> None:
        self._body, self._asked = body, body.neutral(exchange.caller.identity)
        count = len(self._asked) * body.n
        super().__init__(exchange, CompletionEncoder(body, count), body.stream, count)

    async def _begin(self) -> Begun:
        completer = (await self._exchange.admit(self._body.model, "complete", self._running)).completer
        assert completer
        encoding = map(completer.encode, self._asked)
        prompts = list(encoding) if len(self._exchange.body) < _LIGHT_BYTES else await asyncio.to_thread(list, encoding)
        sampling = self._asked[0].sampling.over(completer.sampling)
        spending = self._exchange.spending = [[Usage() for _ in range(self._body.n)] for _ in prompts]
        choices = [
            completer.events(replace(asked, sampling=seeded(sampling, choice)), ids, usage)
            for asked, ids, group in zip(self._asked, prompts, spending, strict=True)
            for choice, usage in enumerate(group)
        ]
        return Begun(choices, sum(map(len, prompts)), sampling)


API = Api(
    name="completions",
    router=router,
    path="/v1/completions",
    key_header=openai_types.KEY_HEADER,
    error_body=openai_types.error_body,
    model_card=openai_types.model_card,
)
