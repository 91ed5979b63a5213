"""OpenAI's Completions API."""

from dataclasses import replace

from fastapi import APIRouter, Request, Response

from gateway.api import wire
from gateway.api.base import Api
from gateway.api.openai import common
from gateway.api.openai.completions.request import CompletionRequest
from gateway.api.openai.completions.response import CompletionEncoder
from gateway.api.replying.event_response import EventResponse, StartedChoices, seeded
from gateway.offload import Work, offload
from gateway.service.context import RequestContext
from gateway.types import Usage

router = APIRouter()


@router.post("/v1/completions")
async def create(http: Request) -> Response:
    context: RequestContext = http.scope["context"]
    return CompletionReply(context, await wire.read(CompletionRequest, context.body))


class CompletionReply(EventResponse):
    def __init__(self, context: RequestContext, body: CompletionRequest) -> None:
        self._body, self._asked = body, body.to_request(context.caller.identity)
        count = len(self._asked) * body.n
        super().__init__(context, CompletionEncoder(body, count), body.stream, count)

    async def _begin(self) -> StartedChoices:
        completer = (await self._context.admit(self._body.model, "complete", self._running)).completer
        assert completer
        size = len(self._context.body)
        prompts = await offload(Work.TOKENIZE_PROMPT_BYTES, size, lambda: list(map(completer.encode, self._asked)))
        sampling = self._asked[0].sampling.over(completer.sampling)
        usage_by_prompt = self._context.usage_by_prompt = [[Usage() for _ in range(self._body.n)] for _ in prompts]
        choices = [
            completer.events(replace(asked, sampling=seeded(sampling, choice)), ids, usage)
            for asked, ids, group in zip(self._asked, prompts, usage_by_prompt, strict=True)
            for choice, usage in enumerate(group)
        ]
        return StartedChoices(choices, sum(map(len, prompts)), sampling)


API = Api(
    name="completions",
    router=router,
    path="/v1/completions",
    key_header=common.KEY_HEADER,
    error_body=common.error_body,
    model_card=common.model_card,
)
