"""The real server and tokenizer around an engine that says what the test tells it to."""

import asyncio
import json
import socket
import threading
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from unittest.mock import patch

import anthropic
import httpx
import openai
import openai.lib.streaming.chat
from google import genai

from gateway.config import Config
from gateway.engines.base import Step
from gateway.server.process import Server
from gateway.service.service import Service
from gateway.types import TokenLogprobs
from tests.support.processes import GRANITE, wait_until

CONTEXT = 2000


def call(name, **arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {json.dumps(arguments, ensure_ascii=False)}}}\n</tool_call>'


class Scripted:
    """A script is text, or a list of text, token ids, pauses (seconds or events) and exceptions. The last repeats.

    A function gives a script for each prompt.
    """

    context_length = CONTEXT
    supports_images = False

    def __init__(self):
        self.running = 0
        self.say("Fine.")

    def say(self, *scripts):
        self.scripts, self.jobs = list(scripts), []

    async def generate(self, job):
        self.jobs.append(job)
        script = self.scripts.pop(0) if len(self.scripts) > 1 else self.scripts[0]
        script = script(self.prompt()) if callable(script) else script
        self.running, spent = self.running + 1, 0
        # The prompt may hold the head of a forced call, which a script repeats.
        head = self.tokenizer.decode(job.prompt[-30:]).rpartition("<tool_call>")
        written = "" if "<|end_of" in head[2] or not head[1] else head[1] + head[2]
        try:
            for part in (
                [script.lstrip().removeprefix(written) if written else script] if isinstance(script, str) else script
            ):
                if isinstance(part, Exception):
                    raise part
                if isinstance(part, threading.Event):
                    await asyncio.to_thread(part.wait, 60)
                    continue
                if isinstance(part, float):
                    await asyncio.sleep(part)
                    continue
                for id_ in self.tokenizer.encode(part, add_special_tokens=False) if isinstance(part, str) else [part]:
                    spent += 1
                    finish = "stop" if id_ in job.stop_tokens else "length" if spent == job.max_tokens else None
                    yield self._step(job, id_, finish, spent)
            yield self._step(job, self.tokenizer.eos_token_id, "stop", spent + 1)
        finally:
            self.running -= 1

    def _step(self, job, id_, finish, spent):
        """The nth token has a log probability of -n."""
        if job.logprobs is None:
            return Step([id_], finish)
        echoed = [TokenLogprobs(-0.5)] * (len(job.prompt) - 1) if job.wants_prompt_logprobs and spent == 1 else ()
        return Step([id_], finish, None, [TokenLogprobs(-spent, ((id_, -spent), (0, -99))[: job.logprobs])], echoed)

    async def healthy(self):
        return True

    def prompt(self, index=-1):
        return self.tokenizer.decode(self.jobs[index].prompt)

    def spelled(self, text):
        """`text` in ordinary tokens, whatever markers it holds."""
        return [id_ for char in text for id_ in self.tokenizer.encode(char, add_special_tokens=False)]

    def chat(self, messages="Go.", **options):
        messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        return self.client.chat.completions.create(**{"model": "gpt-4o", "messages": messages} | options)

    def streamed(self, **options):
        """The reply as the SDK's accumulator rebuilds it."""
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        for chunk in self.chat(stream=True, stream_options={"include_usage": True}, **options):
            type(chunk).model_validate(chunk.to_dict())
            state.handle_chunk(chunk)
        return state.current_completion_snapshot


@contextmanager
def serving(settings=None, context=CONTEXT, others=(), **model):
    engine = Scripted()
    engine.context_length = context

    def engine_of(config, checkpoint, prompter):
        engine.tokenizer, engine.supports_images = checkpoint.tokenizer, checkpoint.processor is not None
        return engine

    config = Config(
        models=[{"name": GRANITE, "aliases": ["gpt-*", "claude-*", "gemini-*"], **model}, *others], **settings or {}
    )
    with running(config, engine_of, engine):
        engine.jobs.clear()  # the model's test as a judge
        yield engine


@contextmanager
def running(config, engine_of, handle):
    """The real server, around the engines that `engine_of` gives. `handle` gets its address and clients."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    service = handle.service = Service(config)
    server = Server(service, listener)

    @asynccontextmanager
    async def start(model_config, all_models, files):
        yield engine_of(model_config, files.checkpoint, files.prompter)

    async def run():
        async with AsyncExitStack() as stack:
            handle.loop = asyncio.get_running_loop()
            with patch("gateway.service.models.engines.start", start):
                await service.models.start(stack)
            await server.serve([])

    thread = threading.Thread(target=asyncio.run, args=[run()])
    thread.start()
    try:
        wait_until(lambda: server.started or not thread.is_alive(), 300)
        assert server.started
        handle.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        handle.client = openai.OpenAI(base_url=f"{handle.url}/v1", api_key="unused", max_retries=0)
        handle.claude = anthropic.Anthropic(base_url=handle.url, api_key="unused", max_retries=0)
        handle.google = genai.Client(api_key="unused", http_options={"base_url": handle.url})
        with httpx.Client(base_url=handle.url, timeout=60) as handle.http:
            yield handle
    finally:
        server.should_exit = True
        thread.join()
