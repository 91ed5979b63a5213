"""The wire APIs. Each package translates one protocol to and from the neutral types, and describes itself in `API`."""

import re

from fastapi import Request

from gateway.api import anthropic, gemini
from gateway.api.base import Api
from gateway.api.openai import chat, completions, pooling, responses

APIS = (gemini.API, anthropic.API, responses.API, completions.API, pooling.API, chat.API)
"""Every API. The first to claim a request takes it, and the last takes what none claims."""


def api_of(http: Request) -> Api:
    """Returns the API that claims a request by its path, or else by a header, or else Chat Completions."""
    for api in APIS:
        if re.match(api.path, http.scope["path"]):
            return api
    return next((api for api in APIS if api.own_header and api.own_header in http.headers), APIS[-1])
