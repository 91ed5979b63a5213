"""What a reload does to each model, with no server and no engine."""

import pytest

from gateway.config import Config
from gateway.service.models.reconcile import Action, Running, reconcile

REMOVE, START, UPDATE, ADAPT = Action.REMOVE, Action.START, Action.UPDATE, Action.ADAPT
A, B = {"name": "a"}, {"name": "b"}
LORA = {"name": "lora", "base": "a"}


def running(config):
    """Returns what runs once `config` has been applied without a failure."""
    engines = {model.name: object() for model in config.models}
    return {model.name: Running(config, engines[model.base or model.name]) for model in config.models}


CHANGES = {
    "nothing": ([A, B, LORA], [A, B, LORA], {}),
    "the order": ([A, B, LORA], [LORA, B, A], {}),
    "a model is added": ([A], [A, B], {"b": START}),
    "a model is removed": ([A, B], [A], {"b": REMOVE}),
    "a model is renamed": ([A], [B | {"source": "a"}], {"a": REMOVE, "b": START}),
    "an adapter is added": ([A, B], [LORA, A, B], {"a": START, "lora": ADAPT}),
    "an adapter is removed": ([A, LORA], [A], {"lora": REMOVE, "a": START}),
    "an adapter's weights": ([A, LORA], [A, LORA | {"revision": "v2"}], {"a": START, "lora": ADAPT}),
    "an adapter's own setting": ([A, LORA], [A, LORA | {"repairs": 0}], {"lora": ADAPT}),
    "an adapter's format": ([A, LORA], [A, LORA | {"format": "hermes"}], {"lora": ADAPT}),
    "a setting that an adapter inherits": ([A, LORA], [A | {"repairs": 0}, LORA], {"a": UPDATE, "lora": ADAPT}),
    "a setting that an adapter overrides": (
        [A, LORA | {"repairs": 1}],
        [A | {"repairs": 0}, LORA | {"repairs": 1}],
        {"a": UPDATE},
    ),
    "a base's weights": ([A, LORA], [A | {"revision": "v2"}, LORA], {"a": START, "lora": ADAPT}),
    "an adapter's base": ([A, B, LORA], [A, B, LORA | {"base": "b"}], {"a": START, "b": START, "lora": ADAPT}),
    "an adapter becomes a model": ([A, LORA], [A, {"name": "lora"}], {"a": START, "lora": START}),
    "a model becomes an adapter": ([A, {"name": "lora"}], [A, LORA], {"a": START, "lora": ADAPT}),
}


@pytest.mark.parametrize(("old", "new", "expected"), CHANGES.values(), ids=CHANGES)
def test_a_change_gives_these_actions_in_this_order(old, new, expected):
    actions = reconcile(running(Config(models=old)), Config(models=new))
    assert list(actions.items()) == list(expected.items())


@pytest.mark.parametrize(
    ("setting", "value", "expected"),
    [
        ("source", "other", START),
        ("revision", "v2", START),
        ("task", "embed", START),
        ("engine", "vllm", START),
        ("url", "http://127.0.0.1:1", START),
        ("command", "vllm", START),
        ("args", ["--enforce-eager"], START),
        ("gpus", [1], START),
        ("speculation", "off", START),
        ("context_length", 1024, START),
        ("trust_remote_code", True, START),
        ("format", "hermes", START),
        ("chat_template", __file__, START),
        ("aliases", ["gpt-*"], UPDATE),
        ("sampling", {"temperature": 0}, UPDATE),
        ("sampling", {"temperature": 1}, UPDATE),
        ("repairs", 0, UPDATE),
        ("select_tools", {"keep": 4}, UPDATE),
    ],
)
def test_only_an_engines_setting_starts_it_anew(setting, value, expected):
    assert reconcile(running(Config(models=[A, B])), Config(models=[A | {setting: value}, B])) == {"a": expected}


@pytest.mark.parametrize(("limit", "expected"), [("tools", {"a": UPDATE, "lora": ADAPT}), ("queue", {})])
def test_of_the_limits_a_model_holds_only_that_on_tools(limit, expected):
    assert reconcile(running(Config(models=[A, LORA])), Config(models=[A, LORA], limits={limit: 7})) == expected


def test_a_first_start_begins_with_the_bases():
    assert list(reconcile({}, Config(models=[LORA, B, A])).items()) == [("b", START), ("a", START), ("lora", ADAPT)]


def test_what_an_earlier_reload_failed_to_do_is_tried_again():
    old, new = Config(models=[A, LORA]), Config(models=[A | {"revision": "v2"}, LORA])
    assert reconcile({"a": running(new)["a"]}, new) == {"lora": ADAPT}
    left_on_the_old_engine = running(new) | {"lora": running(old)["lora"]}
    assert reconcile(left_on_the_old_engine, new) == {"lora": ADAPT}
