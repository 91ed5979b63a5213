"""A model gets back the reasoning that its client dropped. Two gateways share a real Valkey, and a third has none."""

import re
import secrets
import signal
import threading
from contextlib import ExitStack
from unittest.mock import patch

import pytest

from gateway.config import Config
from gateway.errors import EngineError
from gateway.service.storage import thoughts
from grammars.formats.rendering import write_calls
from grammars.schema.fields import POLICY
from tests.support import wire
from tests.support.faults import keys
from tests.support.processes import free_port
from tests.support.scripted import Scripted, call, running
from tests.support.templates import NAMES, checkpoint, prompter
from tests.support.tools import FAN, WEATHER, tool

pytestmark = pytest.mark.xdist_group("restored reasoning")
FORMATS = ["qwen3", "qwen3_6", "glm5_3", "glm4moe", "gptoss", "gemma4", "lfm2_2_5", "mistral_medium_3_5"]
FORMATS += ["nemotron_3_nano", "deepseekv4_1_flash", "inkling", "muse_spark"]
"""A template for each call format that shows reasoning, and several of those whose format is learned."""
CONTEXT = 8000
PARIS, ROME = {"city": "Paris"}, {"city": "Rome"}
HIDDEN = {"include_reasoning": False}
THINKS = {"messages": {"thinking": {"type": "enabled"}}}
"""What an API needs for a model to think. Gemini's default is to think and to hide it."""


class Gateway:
    """A running gateway, with a scripted engine for each model."""

    def __init__(self):
        self.engines = {}

    def engine_of(self, config, files, _):
        engine = self.engines[config.name] = Scripted()
        engine.tokenizer, engine.context_length = files.tokenizer, CONTEXT
        return engine


class Chat:
    """A conversation whose client drops reasoning. Its requests go to each of `gateways` in turn."""

    def __init__(self, gateways, api="chat", model="qwen3"):
        self.gateways, self.api, self.model = list(gateways), api, model
        self.thought = f"Plan {secrets.token_hex(4)}:\n\n  first the weather, é世."
        question = f"Go, {secrets.token_hex(4)}."
        self.body = wire.body(api, question, [WEATHER, FAN], model=model, **THINKS.get(api, {}))
        self.history = wire.history(api, self.body)

    def next_gateway(self, *scripts):
        self.gateways.append(self.gateways.pop(0))
        self.engine = self.gateways[0].engines[self.model]
        self.engine.say(*scripts)
        return self.gateways[0]

    def post(self, *scripts, key="app", path=None, **options):
        body = self.body | options
        gateway = self.next_gateway(*scripts or ["Done."])
        reply = gateway.http.post(path or wire.path(self.api, body), json=body, headers={"x-api-key": key})
        assert reply.status_code == 200, reply.text
        return reply

    def thinking(self, *calls):
        return f"<think>\n{self.thought}\n</think>\n\n" + "\n".join(calls or [call("get_weather", **PARIS)])

    def first_ids(self, *scripts, **options):
        return ids_in(self.post(*scripts or [self.thinking()], **options).text)

    def answer(self, call_id, arguments=PARIS, name="get_weather", **fields):
        """Adds a call and its result to the history. `fields` go into the call's message."""
        made, result = wire.exchange(self.api, call_id, name, arguments, "Sunny.")
        self.history += [made | fields, result]
        return self

    def called(self, **options):
        return self.answer(self.first_ids(**options)[0])

    def restored(self, scripts=(), **options):
        """Sends the history, and returns how often the prompt has the thought. The reply must say the same."""
        reply = self.post(*scripts, **options)
        last = wire.events(self.api, reply)[-1] if options.get("stream") else reply.json()
        self.notes = last.get("surecall") or last.get("response", {}).get("surecall", {})
        count = self.engine.prompt().count(self.thought)
        assert self.notes.get("restored_reasoning") == (count or None)
        assert "omitted" not in self.notes
        return count


def ids_in(text):
    return list(dict.fromkeys(re.findall("call_[0-9a-f]{24}", text)))


def start(stack, folder, names, others=(), **settings):
    for name in names:
        if not (folder / name).exists():
            checkpoint(name).tokenizer.save_pretrained(folder / name)
            (folder / name / "config.json").write_text("{}")
    models = [{"name": name, "source": str(folder / name)} for name in names]
    models += ({"source": str(folder / "qwen3")} | other for other in others)
    config = Config(models=models, keys=keys(app={}, other={}), **settings)
    gateway = Gateway()
    return stack.enter_context(running(config, gateway.engine_of, gateway))


@pytest.fixture(scope="module")
def shared(valkey, tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("models"), [*FORMATS, "smollm3", "qwen2_5"]
    others = [{"name": "copy"}, {"name": "off", "restore_reasoning": False}]
    others.append({"name": "first", "revision": "v2", "fallback": "qwen3"})
    with ExitStack() as stack, patch.object(thoughts, "WAIT_SECONDS", 60):  # a busy machine is no Valkey that hangs
        yield [start(stack, folder, names, others, state_url=valkey.state_url) for _ in range(2)]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    with ExitStack() as stack:
        yield [start(stack, tmp_path_factory.mktemp("model"), ["qwen3"])]


@pytest.fixture(params=["shared", "alone"])
def gateways(request):
    return request.getfixturevalue(request.param)


def scripts_run(valkey):
    return valkey.redis.info("commandstats").get("cmdstat_evalsha", {"calls": 0})["calls"]


@pytest.mark.slow
def test_every_format_that_shows_reasoning_is_tried():
    formats = {model.syntax.format.name for model in map(prompter, NAMES) if model.shows_reasoning}
    assert formats == {prompter(name).syntax.format.name for name in FORMATS}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gets_the_prompt_of_a_client_that_kept_it_and_no_other_key_does(shared, name):
    chat, syntax = Chat(shared, model=name), prompter(name).syntax

    def script(prompt):
        is_open = prompt.rstrip().endswith(syntax.thinking.open.strip())
        thought = ("" if is_open else syntax.thinking.open) + chat.thought + syntax.thinking.close
        return [thought + write_calls(syntax.format, [("get_weather", PARIS)])]

    chat.body["reasoning_effort"] = "high"
    message = chat.post(script).json()["choices"][0]["message"]
    chat.answer(message["tool_calls"][0]["id"])
    reply = [syntax.format.text_open + "Done."]
    assert chat.restored(scripts=[reply], key="other") == 0
    assert chat.restored(scripts=[reply]) == 1
    restored = chat.engine.prompt()
    chat.history[1]["reasoning_content"] = message["reasoning_content"]
    assert "surecall" not in chat.post(reply).json()
    assert chat.engine.prompt() == restored


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", wire.APIS)
def test_each_api_restores_it_for_its_key_and_says_so(gateways, api, stream):
    chat = Chat(gateways, api).called(stream=stream)
    assert chat.restored(stream=stream, key="other") == 0
    assert chat.restored(stream=stream) == 1


def test_each_prompt_starts_with_the_last_one_and_what_the_model_wrote(gateways):
    chat, before = Chat(gateways), ""
    for step in range(3):
        chat.thought += f" Step {step}."
        chat.called()
        assert chat.engine.prompt().startswith(before)
        before = chat.engine.prompt() + chat.thinking()


@pytest.mark.parametrize("api", wire.APIS)
def test_store_false_neither_keeps_nor_restores(shared, api):
    assert Chat(shared, api).called(store=False).restored() == 0
    chat = Chat(shared, api).called()
    assert (chat.restored(store=False), chat.restored(store=None)) == (0, 1)


def test_a_compaction_follows_store(shared):
    chat = Chat(shared, "responses").called()
    counts = [chat.restored(path="/v1/responses/compact", store=store) for store in (False, True)]
    assert counts == [0, 1]


@pytest.mark.parametrize("model", ["off", "smollm3", "qwen2_5"])
def test_a_model_that_is_set_not_to_or_cannot_show_it_asks_valkey_nothing(shared, valkey, model):
    before = scripts_run(valkey)
    assert Chat(shared, model=model).called().restored() == 0
    assert scripts_run(valkey) == before


def test_a_long_history_takes_one_round_trip_and_a_plain_call_none(shared, valkey):
    chat = Chat(shared).called()
    for number in range(30):
        chat.answer(f"mine{number}", {"city": str(number)})
    before = scripts_run(valkey)
    Chat(shared).post("<think>\nHm.\n</think>\n\nHello.")
    assert chat.restored() == 1
    assert scripts_run(valkey) == before + 1


@pytest.mark.parametrize("api", wire.APIS)
@pytest.mark.parametrize("rewrite", ["", "call_0", "{:.9}", "toolu_01AbCdEf"])
def test_a_client_without_our_ids_gets_it_in_the_same_conversation_only(shared, api, rewrite):
    chat, other = Chat(shared, api), Chat(shared, api)
    other.thought, call_id = chat.thought, rewrite.format(chat.first_ids()[0])
    assert chat.answer(call_id).restored(key="other") == 0
    assert chat.restored() == 1
    assert other.answer(call_id).restored() == 0


@pytest.mark.parametrize("rewrite", ["{}", "{:.13}", "toolu_{}|fc_1"])
def test_what_is_left_of_an_id_finds_it_after_the_conversation_has_changed(shared, rewrite):
    chat = Chat(shared)
    chat.answer(rewrite.format(chat.first_ids()[0]))
    assert chat.restored(system="It is now noon.") == 1


def test_a_turn_without_reasoning_gets_none_of_an_earlier_try(shared):
    chat = Chat(shared)
    chat.first_ids()
    assert chat.answer(chat.first_ids(call("get_weather", **PARIS))[0]).restored() == 0


def test_a_client_without_ids_gets_that_of_the_latest_try(gateways):
    chat = Chat(gateways)
    chat.first_ids()
    chat.thought = "A second plan."
    chat.first_ids()
    assert chat.answer("").restored() == 1


def test_each_choice_has_its_own(shared):
    chat, scripts = Chat(shared), []
    for chat.thought in ("The first plan.", "The second plan."):
        scripts.append(chat.thinking())
    for choice in chat.post(*scripts, n=2).json()["choices"]:
        del chat.history[1:]
        chat.thought = choice["message"]["reasoning_content"].strip()
        assert chat.answer(choice["message"]["tool_calls"][0]["id"]).restored() == 1


@pytest.mark.parametrize("shape", ["together", "reversed", "apart", "second alone"])
def test_parallel_calls_get_it_once(gateways, shape):
    chat = Chat(gateways)
    first, second = chat.first_ids(chat.thinking(call("get_weather", **PARIS), call("get_weather", **ROME)))
    history = chat.answer(first).answer(second, ROME).history
    if shape == "second alone":
        del history[1:3]
    elif shape != "apart":
        history[1]["tool_calls"].insert(shape == "together", history.pop(3)["tool_calls"][0])
    assert chat.restored() == 1


def test_an_edited_call_gets_none_and_a_reused_id_gets_it_once(shared):
    chat = Chat(shared)
    (call_id,) = chat.first_ids()
    assert chat.answer(call_id, ROME).answer(call_id, PARIS, "set_fan").restored() == 0
    assert chat.answer(call_id).answer(call_id).restored() == 1


def test_turns_that_think_the_same_each_get_it(gateways):
    assert Chat(gateways).called().called().called().restored() == 3


def test_a_change_in_the_last_digit_of_a_long_number_is_an_edit(shared):
    chat = Chat(shared)
    chat.body["tools"] = [tool("delete", id={"type": "integer"})]
    (call_id,) = chat.first_ids(chat.thinking(call("delete", id=2**60 + 1)))
    assert chat.answer(call_id, {"id": 2**60}, "delete").restored() == 0


def test_what_is_left_of_a_shortened_history_gets_it(shared):
    chat = Chat(shared, "responses")
    chat.history[:0] = [wire.message("responses", role, "Long ago. " * 500) for role in ("user", "assistant")]
    reply = chat.called(truncation="auto").post(truncation="auto")
    assert reply.json()["surecall"] == {"omitted": "messages=2", "restored_reasoning": 1}


def test_a_call_that_a_client_only_wrote_otherwise_gets_it(shared):
    chat = Chat(shared)
    chat.body["tools"] = [tool("go", to={"type": "string"}, speed={"type": "number"})]
    (call_id,) = chat.first_ids(chat.thinking(call("go", to="Köln", speed=2)))
    assert chat.answer(call_id, {"speed": 2.0, "via": None, "to": "Köln"}, "go").restored() == 1


def test_a_repaired_call_gets_it_as_it_was_sent(shared):
    chat = Chat(shared)
    chat.body["tools"] = [tool("ship", country={"type": "string", "pattern": "^[A-Z]{2}$", POLICY: "any"})]
    reply = chat.post(chat.thinking(call("ship", country="Germany")), '{"country": "DE"}')
    assert reply.json()["surecall"]["changes"][0]["sent"] == "DE"
    assert chat.answer(ids_in(reply.text)[0], {"country": "DE"}, "ship").restored() == 1


@pytest.mark.parametrize("api", ["chat", "responses", "gemini"])
def test_hidden_reasoning_is_kept_and_stays_hidden(shared, api):
    chat = Chat(shared, api)
    reply = chat.post(chat.thinking(), **HIDDEN)
    assert "Plan" not in reply.text
    assert chat.answer(ids_in(reply.text)[0]).restored() == 1


@pytest.mark.parametrize("empty", ["", " \n", None, [{"type": "thinking", "thinking": "", "signature": "unsigned"}]])
def test_an_empty_thought_or_a_bare_signature_counts_as_none(shared, empty):
    chat = Chat(shared)
    assert chat.answer(chat.first_ids()[0], reasoning_content=empty).restored() == 1


def test_what_the_client_sent_in_its_place_stays(shared):
    chat = Chat(shared, "responses").called()
    chat.history.insert(1, {"type": "reasoning", "summary": [{"type": "summary_text", "text": "In short."}]})
    assert chat.restored() == 0
    assert "In short." in chat.engine.prompt()


def test_reasoning_that_the_client_moved_into_the_text_is_not_doubled(shared):
    chat = Chat(shared)
    assert "surecall" not in chat.answer(chat.first_ids()[0], content=f"({chat.thought})").post().json()
    assert chat.engine.prompt().count(chat.thought) == 1


def test_what_the_template_drops_is_neither_restored_nor_omitted(shared):
    chat = Chat(shared).called()
    chat.history += [wire.message("chat", "assistant", "Sunny."), wire.message("chat", "user", "And now?")]
    assert chat.restored() == 0
    chat.history[-2]["reasoning_content"] = "The client's."
    assert chat.post().json()["surecall"] == {"omitted": "reasoning=1"}


def test_a_client_that_leaves_the_stream_at_a_call_gets_it(shared):
    chat, rest = Chat(shared), threading.Event()
    gateway = chat.next_gateway([chat.thinking() + "\n<tool_call>", rest])
    body = chat.body | {"stream": True}
    with gateway.http.stream("POST", wire.PATHS["chat"], json=body, headers={"x-api-key": "app"}) as reply:
        (call_id,) = next(filter(None, map(ids_in, reply.iter_lines())))
    try:
        assert chat.answer(call_id).restored() == 1
    finally:
        rest.set()


def test_only_the_same_weights_get_it(shared):
    chat = Chat(shared).called()
    for chat.model, count in (("copy", 1), ("qwen3_6", 0), ("first", 0), ("off", 0)):
        assert chat.restored(model=chat.model) == count


def test_a_fallbacks_reasoning_is_its_own(shared):
    chat = Chat(shared)
    for gateway in shared:
        gateway.engines["first"].say([EngineError("It is down.")])
    assert chat.called(model="first").restored(model="first") == 1
    assert "to=qwen3" in chat.notes["fallback"]
    chat.model = "first"
    assert chat.restored(model="first") == 0


@pytest.mark.parametrize("fits", [False, True])
def test_it_gives_way_to_what_the_client_sent(shared, fits):
    chat = Chat(shared, "responses")
    chat.thought = " ".join(map(str, range(600)))
    chat.called().history[-1]["output"] = "z" * (CONTEXT - 3000)
    assert chat.restored(truncation="auto" if fits else "disabled") == 0
    chat.history[-1]["output"] = "Sunny."
    assert chat.restored() == 1


@pytest.mark.parametrize("result", ["Sunny.", "z" * (CONTEXT - 3000)], ids=["restored", "no room"])
def test_counting_and_inspecting_agree_with_the_prompt(shared, result):
    chat = Chat(shared, "messages")
    chat.thought = " ".join(map(str, range(600)))
    chat.called().history[-1]["content"][0]["content"] = result
    assert chat.restored() == (result == "Sunny.")
    length = len(chat.engine.jobs[-1].prompt)
    assert chat.post(path="/v1/messages/count_tokens").json() == {"input_tokens": length}
    chat = Chat(shared).called()
    assert chat.thought in chat.post(path="/playground/inspect").json()["prompt"]


def test_a_valkey_that_hangs_is_waited_for_once(shared, valkey, caplog):
    chat = Chat(shared[:1]).called()
    kept = shared[0].service.thoughts
    valkey.popen.send_signal(signal.SIGSTOP)
    try:
        with patch.object(thoughts, "WAIT_SECONDS", 0.05), patch.object(kept, "_script", wraps=kept._script) as script:
            assert chat.restored() == 0
            assert chat.first_ids()
    finally:
        valkey.popen.send_signal(signal.SIGCONT)
        kept._resting_until = 0
    assert script.call_count == 1
    assert "is slow" in caplog.text
    assert chat.restored() == 1


def test_a_full_valkey_keeps_nothing_more_and_still_restores(shared, valkey):
    chat = Chat(shared).called()
    valkey.redis.config_set("maxmemory", 500_000)
    try:
        assert Chat(shared).called().restored() == 0
        assert chat.restored() == 1
    finally:
        valkey.redis.config_set("maxmemory", 0)


def test_a_valkey_that_is_down_fails_no_request(tmp_path):
    with ExitStack() as stack:
        gateway = start(stack, tmp_path, ["qwen3"], state_url=f"valkey://127.0.0.1:{free_port()}")
        assert Chat([gateway]).called().restored() == 0
