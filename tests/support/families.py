"""One running gateway that serves a masked, scripted model for each of many templates."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

import openai

from gateway.config import Config
from tests.support.masked import Masked
from tests.support.replies import outcome
from tests.support.scripted import running
from tests.support.templates import checkpoint
from tests.support.tools import user


class Families:
    def __init__(self):
        self.engines = {}

    def ask(self, name, *scripts, stream=False, messages=None, **options):
        """What the client gets when the model of the template `name` wants to write `scripts`, one for each job."""
        engine = self.engines[name]
        engine.scripts, engine.prompts, engine.steered = list(scripts), [], False
        reply = self.client.chat.completions.create(
            model=name, messages=messages or user("Go."), stream=stream, **options
        )
        if stream:
            state = openai.lib.streaming.chat.ChatCompletionStreamState()
            for chunk in reply:
                state.handle_chunk(chunk)
            reply = state.current_completion_snapshot
        text, calls, finish = outcome(reply)
        thought = getattr(reply.choices[0].message, "reasoning_content", None)
        return SimpleNamespace(
            text=text, calls=calls, finish=finish, thought=thought, steered=engine.steered, prompts=engine.prompts
        )


@contextmanager
def families(folder, names):
    def engine_of(config, _, prompter):
        handle.engines[config.aliases[0]] = Masked(prompter.syntax, [], explains=False)
        return handle.engines[config.aliases[0]]

    for name in names:
        checkpoint(name).tokenizer.save_pretrained(folder / name)
        (folder / name / "config.json").write_text(json.dumps({}))
    config = Config(models=[{"name": str(folder / name), "aliases": [name]} for name in names])
    with running(config, engine_of, handle := Families()):
        yield handle
