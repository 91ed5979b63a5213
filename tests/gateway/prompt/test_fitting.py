import re
from random import Random

import pytest

from gateway.prompt.fitting import fit
from gateway.types import Call, Message
from tests.support import wire
from tests.support.tools import FAN
from tests.support.wire import PATHS


def size(messages):
    return sum(5 + len(message.text) // 4 for message in messages)


def conversation(random, turns):
    def text(label):
        return f"<{label}{len(messages)}>" + "x" * int(random.lognormvariate(4, 2 if label == "result" else 1)) + "</>"

    messages = []
    for _ in range(turns):
        if random.random() < 0.15:
            messages.append(Message("system", text("rule")))
        messages.append(Message("user", text("ask")))
        for _ in range(random.randrange(4)):
            calls = tuple(Call(f"{len(messages)}.{n}", "f", "{}") for n in range(random.randint(1, 3)))
            for part in random.choice([[calls], [calls], [(call,) for call in calls]]):
                messages.append(Message("assistant", text("call"), part))
            if random.random() < 0.05:
                messages.append(Message("user", text("interruption")))
            for call in calls:
                messages.append(Message("tool", text("result"), call_id=call.id))
        if random.random() < 0.8:
            messages.append(Message("assistant", text("said")))
    return messages


@pytest.mark.parametrize("seed", range(5))
def test_fitting_never_breaks_its_rules(seed):
    random, outcomes = Random(seed), set()
    for _ in range(100):
        messages, room = conversation(random, random.randint(1, 25)), random.choice([200, 600, 3000])
        fitted = fit(messages, lambda kept, room=room: size(kept) <= room, room)
        outcomes.add(fitted and (bool(fitted.shortened), bool(fitted.dropped)))
        if fitted is None:
            continue
        originals = {message.text.partition(">")[0]: message for message in messages}
        kept = [originals[message.text.partition(">")[0]] for message in fitted.messages]
        assert size(fitted.messages) <= room
        assert kept == [message for message in messages if message in kept]
        latest = [message for message in messages if message.role == "user"][-1]
        assert {latest, messages[-1], *(message for message in messages if message.role == "system")} <= set(kept)
        assert {call.id for m in kept for call in m.calls} == {m.call_id for m in kept if m.role == "tool"}
        changed = [new for new, old in zip(fitted.messages, kept, strict=True) if new != old]
        assert all(m.role == "tool" and "characters omitted" in m.text and m.text.endswith("</>") for m in changed)
        assert (fitted.shortened, fitted.dropped) == (len(changed), len(messages) - len(kept))
    assert {None, (True, True), (False, False)} <= outcomes


def test_the_start_of_the_prompt_moves_rarely():
    messages, starts = [], set()
    for turn in range(200):
        messages += [Message("assistant", "y" * 80), Message("user", f"{turn:80}")]
        starts.add(fit(messages, lambda kept: size(kept) <= 2000, 2000).messages[0])
    assert len(starts) < 20


@pytest.mark.parametrize("api", PATHS)
def test_fitting_is_off_until_asked_for(model, api, monkeypatch):
    body = wire.body(api, "Read it.", [FAN])
    wire.history(api, body).extend(wire.exchange(api, "c", "read", {}, "HEAD " + "word " * 5000 + "TAIL"))
    message = wire.error(api, model.http.post(PATHS[api], json=body))["message"]
    assert re.search(
        r"takes 5\d\d\d: 1\d\d for tools and 5\d\d\d for the history, .* \(role tool\) takes 500\d", message
    )
    if api == "responses":
        body["truncation"] = "auto"
    else:
        monkeypatch.setattr(model.service.config.models[0], "fit_context", True)
    assert model.http.post(PATHS[api], json=body).headers["x-surecall-omitted"] == "results=1"
    assert re.search(r"HEAD .*characters omitted.*TAIL", model.prompt(), re.DOTALL)
    assert model.http.post(PATHS[api], json=body | wire.body(api, "word " * 5000)).status_code == 400
