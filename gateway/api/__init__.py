"""The wire APIs. Each package translates one protocol to and from the neutral types, and describes itself in `API`."""

from fastapi import Request

from gateway.api import chat, messages, responses
from gateway.api.base import Api

APIS = (messages.API, responses.API, chat.API)
"""The first to claim a request takes it, and the last takes what none claims."""


def api_of(http: Request) -> Api:
    for api in APIS:
        if http.scope["path"].startswith(api.path) or (api.own_header and api.own_header in http.headers):
            return api
    return APIS[-1]
