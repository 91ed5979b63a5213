"""One gateway with two scripted chat models and two copies of an embedder, an audit log and a recording.

Beside it is a real Valkey, for the tests that ask for one.
"""

import json
from contextlib import ExitStack, asynccontextmanager
from unittest.mock import patch

import numpy as np
import pytest
import redis

from gateway.config import Config
from tests.support import wire
from tests.support.faults import keys
from tests.support.models import EMBEDDER
from tests.support.processes import GRANITE, Process, free_port, wait_until
from tests.support.programs import program
from tests.support.scripted import Scripted, running


class Zeros:
    """An embedder's engine, which raises its `error` if it has one."""

    context_length, supports_images, error = 128, False, None

    async def generate(self, batch):
        if self.error:
            raise self.error
        yield np.zeros((len(batch.inputs), 4), np.float32)

    async def healthy(self):
        return True


class Pair:
    """`small` hands over to `large` on every occasion, and `large` has a template of its own."""

    def __init__(self, folder):
        self.small, self.large = Scripted(), Scripted()
        self.engines = {"small": self.small, "large": self.large, "vectors": Zeros(), "copy": Zeros()}
        self.audit, self.cases = folder / "audit.jsonl", folder / "cases.jsonl"

    def engine_of(self, config, checkpoint, prompter):
        self.engines[config.name].tokenizer = checkpoint.tokenizer
        return self.engines[config.name]

    def post(self, api="chat", key="app", headers=(), **options):
        body = wire.body(api, **{"model": "small"} | options)
        return self.http.post(wire.path(api, body), json=body, headers={"x-api-key": key, **dict(headers)})

    def audited(self, event):
        return [line for line in map(json.loads, self.audit.read_text().splitlines()) if line["event"] == event]


@pytest.fixture(scope="session")
def shared_pair(tmp_path_factory):
    from transformers import AutoTokenizer

    pair = Pair(folder := tmp_path_factory.mktemp("pair"))
    (template := folder / "large.jinja").write_text("LARGE" + AutoTokenizer.from_pretrained(GRANITE).chat_template)
    occasions = "unavailable, refused, unsure"
    models = [
        {"name": "small", "source": GRANITE, "aliases": "gpt-*", "fallback": "large", "fallback_on": occasions},
        {"name": "large", "source": GRANITE, "aliases": "gpt-*", "revision": "main", "chat_template": template},
        {"name": "vectors", "source": EMBEDDER, "task": "embed", "aliases": "text-*"},
        {"name": "copy", "source": EMBEDDER, "task": "embed", "aliases": "text-*"},
    ]
    rules = {"app": {"operator": True, "tokens_per_day": 10**9}, "narrow": {"models": "small"}}
    rules["taped"] = {"record": {"path": pair.cases}, "deny_tools": "save_note"}
    config = Config(models=models, keys=keys(**rules), audit={"path": pair.audit})

    @asynccontextmanager
    async def start_pooling(model_config, all_models, files):
        yield pair.engines[model_config.name]

    with ExitStack() as stack:
        with patch("gateway.service.models.engines.start_pooling", start_pooling):
            stack.enter_context(running(config, pair.engine_of, pair))
        yield pair


@pytest.fixture
def pair(shared_pair):
    shared_pair.small.say("Small.")
    shared_pair.large.say("Large.")
    shared_pair.audit.write_text("")
    shared_pair.cases.write_text("")
    return shared_pair


@pytest.fixture(scope="module")
def valkey(tmp_path_factory):
    port = free_port()
    command = [program("valkey-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with Process(command, tmp_path_factory.mktemp("valkey"), port) as server, redis.Redis("127.0.0.1", port) as client:
        wait_until(lambda: "Ready to accept" in server.log)
        server.redis, server.state_url = client, f"valkey://127.0.0.1:{port}"
        yield server
