"""OpenAI's Chat Completions API."""

import asyncio
from dataclasses import replace

from fastapi import APIRouter, Request, Response

from gateway.api import wire
from gateway.api.chat.request import ChatRequest
from gateway.api.chat.response import ChatEncoder
from gateway.api.reply import Reply
from gateway.turn import Turn

router = APIRouter()


@router.post("/v1/chat/completions")
async def chat_completions(http: Request) -> Response:
    body = await asyncio.to_thread(wire.parse, ChatRequest, await http.body())
    model = http.app.state.models.get(body.model)
    request = body.neutral(wire.client(http))
    plan = await model.planner.plan(request)
    sampling = request.sampling.over(model.sampling)
    seeds = [None if sampling.seed is None else sampling.seed + choice for choice in range(body.n)]
    turns = [Turn(model, replace(request, sampling=sampling.model_copy(update={"seed": s})), plan) for s in seeds]
    return Reply(turns, ChatEncoder(model.name, body), body.stream)
