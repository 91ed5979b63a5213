"""A vLLM that `surecall vllm` started, for a model whose end of turn is not its EOS token."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from gateway.types import AnswerFormat, ToolChoice
from tests.support import wire
from tests.support.processes import gateway
from tests.support.real import asking, check_every_format, check_readme, drafted_and_plain
from tests.support.tools import FAN, NOTE, WEATHER, user
from tests.support.vllm import vllm_server, with_another_eos

pytestmark = pytest.mark.vllm


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vllm")
    with vllm_server(folder, "--max-num-batched-tokens", "512", model=with_another_eos(folder)) as engine:
        yield engine.ready()


@pytest.fixture(scope="module")
def server(tmp_path_factory, engine):
    with gateway(tmp_path_factory.mktemp("attached"), name=engine.model, url=engine.url) as server:
        yield server.ready()


def test_the_readme_program_finishes(server):
    check_readme(server)


def test_the_size_of_the_cache_is_known(server, engine):
    def samples(url):
        families = text_string_to_metric_families(httpx.get(f"{url}/metrics").text)
        return {sample.name: sample for family in families for sample in family.samples}

    own = samples(engine.url)
    cache = own["vllm:cache_config_info"].labels
    assert samples(server.url)["surecall_cache_tokens"].value == int(cache["num_gpu_blocks"]) * int(cache["block_size"])
    assert own["vllm:time_to_first_token_seconds_count"].value > 0  # which tells one vLLM from a router


def test_every_format_forced_on_a_hot_model_gives_valid_calls(engine):
    check_every_format(engine.model, url=engine.url)


def test_a_request_that_samples_does_not_disturb_its_batch(server):
    line = "one two three four five six seven eight"

    def copied(temperature):
        messages = user(f"Repeat this exactly, and say nothing else: {line}")
        options = {"model": "gpt-4o", "messages": messages, "max_tokens": 12, "temperature": temperature}
        return server.client().chat.completions.create(**options).choices[0].message.content

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(copied, [0, 0.01] * 4)) == {copied(0)}


def test_drafts_save_steps_and_change_no_token(engine, server):
    city = AnswerFormat(WEATHER["function"]["parameters"], "")
    requests = [
        asking("What is the weather in Oslo?", FAN, WEATHER),
        asking("Set the fan to 2.", FAN, WEATHER),
        asking("Save this note: buy milk and call the dentist", NOTE, choice=ToolChoice("named", ("save_note",))),
        asking("I live in Lima.", answer=city),
    ]
    (drafted, steps), (plain, plain_steps) = drafted_and_plain(engine, requests)
    assert drafted == plain
    assert steps < 0.7 * plain_steps  # how much is drafted depends on the times that the engine measures
    assert "drafts calls from their schemas" in server.log
    assert "without drafts" not in engine.log


def test_a_seeded_prompt_of_several_steps_is_cached_and_gives_the_same_reply(server):
    options = {"model": "gpt-4o", "messages": user("Tell me a story. " * 120), "max_tokens": 6, "seed": 1}
    first, second = (server.client().chat.completions.create(**options, temperature=1.5) for _ in range(2))
    assert first.choices[0].message == second.choices[0].message
    assert second.usage.prompt_tokens - second.usage.prompt_tokens_details.cached_tokens <= 32


def test_a_long_run_stays_cached_through_late_changes(server):
    def usage(**change):
        body["input"] += wire.exchange("responses", f"c{len(body['input'])}", "set_fan", {"speed": 1}, "Done. " * 20)
        return server.client().responses.create(**body | change, max_output_tokens=1).usage

    body = wire.body("responses", "Keep the room cool.", [FAN, WEATHER])
    for number in range(12):
        body["input"] += wire.exchange("responses", f"w{number}", "get_weather", {"city": "Oslo"}, "Warm. " * 20)
    before = usage().input_tokens
    for change in [
        {"tool_choice": "none"},
        {"text": {"format": {"type": "json_schema", "name": "city", "schema": WEATHER["function"]["parameters"]}}},
        {"tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "set_fan"}]}},
        {"tools": [wire.offer("responses", NOTE), *body["tools"]]},
    ]:
        assert usage(**change).input_tokens_details.cached_tokens > before - 32, change


def sample(server, name, **labels):
    families = text_string_to_metric_families(httpx.get(f"{server.url}/metrics").text)
    return sum(s.value for f in families for s in f.samples if s.name == name and labels.items() <= s.labels.items())


def test_the_metrics_show_drafts_and_a_seeded_sample_gets_none(server):
    def drafted(**options):
        before = sample(server, "surecall_drafting_steps_total", outcome="drafted")
        create = server.client().chat.completions.create
        create(model="gpt-4o", messages=user("What is the weather in Oslo?"), tools=[WEATHER], seed=1, **options)
        return sample(server, "surecall_drafting_steps_total", outcome="drafted") - before

    assert drafted(temperature=0) > 0
    assert drafted(temperature=0.5, max_tokens=25) == 0
    assert sample(server, "surecall_drafting", state="on") == 1
    saved, spent = (sample(server, "surecall_drafting_seconds_total", kind=kind) for kind in ("saved", "spent"))
    assert min(saved, spent) > 0


def test_greedy_logprobs_are_those_of_vllms_own_sampler(server):
    def logprobs(**options):
        options |= {"messages": user("What is the weather in Oslo?"), "tools": [WEATHER], "top_logprobs": 2}
        reply = server.client().chat.completions.create(model="gpt-4o", temperature=0, logprobs=True, **options)
        return reply.choices[0].logprobs.content

    # Any penalty sends a request to vLLM's sampler.
    ours, its = logprobs(), logprobs(presence_penalty=1e-6)
    assert [entry.token for entry in ours] == [entry.token for entry in its]
    assert [entry.logprob for entry in ours] == pytest.approx([entry.logprob for entry in its], abs=0.05)
    assert [len(entry.top_logprobs) for entry in ours] == [len(entry.top_logprobs) for entry in its]
    assert ours[0].top_logprobs[1].logprob == pytest.approx(its[0].top_logprobs[1].logprob, abs=0.5)
