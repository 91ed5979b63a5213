"""Detection, grammar, reader and history, on every text model's template in the `trl` package."""

import json
from random import Random

import pytest
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers

from gateway.engines.base import ModelSource
from gateway.prompt.checkpoint import Checkpoint
from gateway.prompt.probing.probes import Probes
from gateway.prompt.prompter import Prompter
from gateway.prompt.template import Template, TemplateRefusal
from gateway.prompt.tokenizer import PromptTokenizer
from gateway.types import Call, Message, Request, Tool
from grammars import compile_arguments
from grammars.formats.learning import REPLY
from grammars.formats.rendering import write_calls
from grammars.turn.grammar import TurnGrammar
from grammars.turn.pieces import Prose, RawJson, Thought
from grammars.turn.read.turn import GrammarViolation, Reader
from grammars.turn.spec import TurnSpec
from tests.support.templates import NAMES, any_split, checkpoint, prompter

FAMILIES = {
    "hermes": ["qwen2_5", "qwen3", "smollm3"],
    "llama": ["llama3_1", "llama3_2"],
    "mistral": ["mistral_medium_3_5"],
    "mistral-nemo": ["mistral_nemo"],
    "phi4-mini": ["phi4_mini"],
    "deepseek-v3": ["deepseekv3", "deepseek_r1_distill"],
    "deepseek-v3.1": ["deepseekv3_v5"],
    "harmony": ["gptoss"],
    "qwen3-coder": ["qwen3_coder", "qwen3_5_think"],
    "glm": ["glm4_7", "glm5"],
    "gemma4": ["gemma4", "gemma4_v6"],
    "lfm": ["lfm2", "lfm2_2_5_v4"],
    "olmo": ["olmo3_instruct"],
    "learned JSON": ["mistral_7b_v0_3", "inkling"],
    "learned tags": ["nemotron_3_nano", "deepseekv4_1_flash", "glm4moe", "muse_spark", "minicpm5"],
    "generic": ["smollm2", "gemma3", "phi4"],
}
UNESCAPED = {"lfm2_2_5", "lfm2_2_5_v2", "lfm2_2_5_vl_v2"}
"""These write a string between quotes without escaping it, which no reader can undo."""

TEXTS = [
    "plain",
    "",
    " edge ",
    "\nlines\n\n",
    "é世🦊",
    'say "hi"',
    "it's",
    "back\\slash",
    "007",
    "true",
    "a, b)",
    "{x: [1]}",
    "<b>",
]
TEXT = {"type": "string", "description": "d"}
SCHEMA = {
    "type": "object",
    "properties": {
        "text": TEXT,
        "text2": TEXT,
        "count": {"type": "integer", "description": "d"},
        "ratio": {"type": "number", "description": "d"},
        "flag": {"type": "boolean", "description": "d"},
        "items": {"type": "array", "items": TEXT, "description": "d"},
        "extra": {"type": "object", "description": "d"},
    },
}
TOOLS = [Tool(name, f"about {name}", SCHEMA, "") for name in ("search", "search_all")]


def arguments(random, texts):
    values = {
        "text": random.choice(texts),
        "text2": random.choice(texts),
        "count": random.choice([0, -7, 10**30]),
        "ratio": random.choice([0.5, -1e-07, 3.0]),
        "flag": random.random() < 0.5,
        "items": random.sample(texts, random.randrange(3)),
        "extra": {"a": [1, None, {"b": random.choice(texts), "c": False}], "d": {}},
    }
    return {key: values[key] for key in random.sample(sorted(values), random.randrange(len(values) + 1))}


def written_by_template(model, message):
    """The template's own text for an assistant turn, from where a model would start to its end marker."""
    probes = Probes(model._template, model.vocabulary, model._quirks)
    probes.learn_turn()
    if model._quirks.written_calls:
        return write_calls(model.syntax.format, [(call.name, json.loads(call.arguments)) for call in message.calls])
    return probes.written(message)


def grammar(model, **shape):
    schema = compile_arguments(SCHEMA, model.syntax.notation)
    return TurnGrammar(TurnSpec(tuple((tool.name, schema) for tool in TOOLS), max_calls=4, **shape), model.syntax)


def read(turn, ids):
    reader = Reader(turn)
    return [piece for id_ in ids for piece in reader.feed([id_])] + reader.finish(cut=False)


@pytest.mark.parametrize("format_name", FAMILIES)
def test_families_are_detected(format_name):
    assert {prompter(name).syntax.format.name for name in FAMILIES[format_name]} == {format_name}


def test_every_template_that_renders_calls_is_spoken_natively():
    def renders_calls(name):
        call = {"id": "abcdefghi", "type": "function", "function": {"name": "search", "arguments": {"text": "needle"}}}
        as_text = call | {"function": {"name": "search", "arguments": '{"text": "needle"}'}}
        for content, entry in (("", call), (None, call), ("", as_text), (None, as_text)):
            chat = [{"role": "user", "content": "?"}, {"role": "assistant", "content": content, "tool_calls": [entry]}]
            try:
                if "needle" in prompter(name)._template.render(chat, [], False):
                    return True
            except TemplateRefusal:
                continue
        return False

    rendering = list(filter(renders_calls, NAMES))
    assert len(rendering) == 87
    assert [name for name in rendering if prompter(name).syntax.format.name == "generic"] == []


@pytest.mark.parametrize("name", NAMES)
def test_what_a_template_writes_is_read_back_at_any_split(name):
    model, random = prompter(name), Random(name)
    texts = [text for text in TEXTS if name not in UNESCAPED or not set(text) & set("'\"\\")]
    turn = grammar(model, thinking="closed")
    for _ in range(8):
        count = 1 if model._quirks.one_call_each else random.randint(1, min(3, turn.max_calls))
        calls = [(random.choice(TOOLS).name, arguments(random, texts)) for _ in range(count)]
        message = Message(
            "assistant", "", tuple(Call(f"abcdefgh{n}", t, json.dumps(a)) for n, (t, a) in enumerate(calls))
        )
        text = written_by_template(model, message)
        pieces = read(turn, any_split(model.vocabulary, text, random))
        assert [(piece.tool, json.loads(piece.json)) for piece in pieces] == calls, text


@pytest.mark.parametrize("name", NAMES)
def test_thought_text_and_calls_are_kept_apart(name):
    model, random = prompter(name), Random(name)
    format_, thinking = model.syntax.format, model.syntax.thinking
    thought = f"{thinking.open}\nHm 世.\n{thinking.close}" + ("" if format_.has_message_headers else "\n\n")
    call = write_calls(format_, [("search", {"text": "x"})])
    cases = [(f"{format_.text_open}{REPLY} é{format_.text_close}", f"{REPLY} é", 0), (call, "", 1)]
    if format_.follows_text:
        cases.append((f"{REPLY}\n{call}", REPLY, 1))
    for reply, text, calls in cases:
        pieces = read(grammar(model, thinking="optional"), any_split(model.vocabulary, thought + reply, random))
        joined = ["".join(piece.text for piece in pieces if isinstance(piece, kind)) for kind in (Thought, Prose)]
        assert (joined, [p for p in pieces if isinstance(p, RawJson)]) == (
            ["Hm 世.", text],
            [RawJson("search", '{"text": "x"}')] * calls,
        )


CALLS = (Call("call_first", "search", '{"text": "needle1"}'), Call("call_second", "search_all", '{"text": "needle2"}'))
START = [Message("system", "rule0"), Message("user", "ask0")]
RESULTS = [Message("tool", "result2", call_id="call_second"), Message("tool", "result1", call_id="call_first")]
CONVERSATIONS = {
    "loop": [*START, Message("assistant", "", CALLS), *RESULTS],
    "late system": [*START, Message("assistant", "said0", CALLS, reasoning="hm"), *RESULTS, Message("system", "rule1")],
    "two users": [*START, Message("user", "ask1"), Message("assistant", "", CALLS), *RESULTS, Message("user", "ask2")],
    "greeting": [
        Message("assistant", "said0"),
        Message("user", "ask0"),
        Message("assistant", "said1"),
        Message("system", "rule1"),
        Message("user", "ask1"),
    ],
    "later turn": [
        *START,
        Message("assistant", "said0", CALLS),
        *RESULTS,
        Message("assistant", "said1"),
        Message("user", "ask1"),
    ],
}


@pytest.mark.parametrize("name", NAMES)
def test_the_prompt_holds_the_whole_conversation(name):
    for label, messages in CONVERSATIONS.items():
        prompt = prompter(name).render(Request(tuple(messages)), TOOLS).rendered
        wanted = [message.text for message in messages] + ["about search_all"]
        wanted += ["needle1", "needle2"] if RESULTS[0] in messages else []
        assert [text for text in wanted if text not in prompt] == [], label
        assert prompt.find("result1") <= prompt.find("result2"), label


@pytest.mark.parametrize(
    ("name", "options", "state"),
    [
        ("qwen3", {}, "optional"),
        ("qwen3", {"effort": "none"}, "closed"),
        ("qwen3", {"template_variables": {"enable_thinking": False}}, "closed"),
        ("qwen3_5_think", {}, "open"),
        ("qwen3_5_nothink", {"effort": "high"}, "open"),
        ("deepseek_r1_distill", {"effort": "none"}, "closed"),
        ("mistral_medium_3_5", {"effort": "low"}, "optional"),
        ("gptoss", {}, "optional"),
    ],
)
def test_thinking_is_steered(name, options, state):
    assert prompter(name).render(Request(tuple(START), **options)).thinking == state


@pytest.mark.parametrize("name", ["qwen3", "glm5", "gptoss", "gemma4", "mistral_large_4"])
def test_earlier_reasoning_reaches_the_template(name):
    messages = (*START, Message("assistant", "", CALLS[:1], reasoning="needle0"), RESULTS[1])
    assert "needle0" in prompter(name).render(Request(messages), TOOLS).rendered


def test_a_result_never_looks_like_a_users_message():
    assert "<tool_response>\nresult1\n" in prompter("smollm3").render(Request(tuple(CONVERSATIONS["loop"]))).rendered


def test_gpt_oss_may_put_the_recipient_after_the_channel():
    model = prompter("gptoss")
    text = '<|channel|>commentary to=functions.search <|constrain|>json<|message|>{"count":1}<|call|>'
    assert read(grammar(model, thinking="optional"), model.vocabulary.encode(text)) == [
        RawJson("search", '{"count":1}')
    ]


def test_a_call_without_a_marker_counts_only_at_the_start():
    model, text = prompter("llama3_1"), 'Like {"name": "search", "parameters": {}}'
    for turn, said in ((grammar(model), text), (grammar(model), '{"name": "Bob", "age": 3}')):
        assert "".join(piece.text for piece in read(turn, model.vocabulary.encode(said))) == said
    invented = model.vocabulary.encode('{"name": "invented", "parameters": {}}')
    assert read(grammar(model), invented) == [RawJson("invented", "{}")]  # for the model to be told of
    with pytest.raises(GrammarViolation):
        read(TurnGrammar(TurnSpec(), model.syntax), invented)


@pytest.mark.parametrize(
    ("schema", "raw", "readings"),
    [
        (TEXT, "12", ['"12"']),
        ({"type": "integer"}, "12", ["12"]),
        ({"type": ["string", "null"]}, "None", ["null", '"None"']),
        ({"type": ["string", "integer"]}, "007", ['"007"']),
        ({"type": ["string", "integer"]}, "[1]", ['"[1]"']),
        ({"enum": ["a </tool_call> b"]}, "a </tool_call> b", ['"a </tool_call> b"']),
        ({"type": "string", "pattern": "^a\n"}, "b", None),
        ({"type": "integer"}, "twelve", None),
    ],
)
def test_the_schema_types_a_raw_value(schema, raw, readings):
    model = prompter("qwen3_coder")
    compiled = compile_arguments({"properties": {"x": schema}}, model.syntax.notation)
    turn = TurnGrammar(TurnSpec((("f", compiled),)), model.syntax)
    head, tail = map(model.vocabulary.encode, write_calls(model.syntax.format, [("f", {"x": "@"})]).split("@"))
    ids = head + [i for c in raw for i in model.vocabulary.encode(c)] + tail
    if readings is None:
        with pytest.raises(GrammarViolation):
            read(turn, ids)
    else:
        (call,) = read(turn, ids)
        assert [call.json, *call.alternatives] == [f'{{"x": {reading}}}' for reading in readings]


@pytest.mark.parametrize("flag", ["special", "lstrip", "rstrip", "single_word", "normalized"])
@pytest.mark.parametrize("prepends", ["normalizer", "pre_tokenizer"])
def test_a_prompt_in_cached_parts_has_the_tokens_of_the_whole(flag, prepends):
    tokenizer = Tokenizer(models.BPE({char: n for n, char in enumerate(["▁", "a", " ", "\n", "aa"])}, [("a", "a")]))
    step = normalizers.Prepend("▁") if prepends == "normalizer" else pre_tokenizers.Metaspace(prepend_scheme="first")
    setattr(tokenizer, prepends, step)
    tokenizer.add_tokens([AddedToken("<m>", normalized=False), AddedToken("<f>", **{"normalized": False, flag: True})])
    controls = {text: tokenizer.token_to_id(text) for text in ("<m>", "<f>")}
    parted, random, text = PromptTokenizer(tokenizer, controls), Random(0), ""
    for _ in range(200):
        text += random.choice(["<m>", "<f>", " ", "\n", "a" * 101])
        assert parted.encode(text, "client") == list(parted._tokenize(text))


def test_a_client_has_its_earlier_turns_tokenized_once(monkeypatch):
    tokenizer, seen = Prompter(checkpoint("qwen3")).tokenizer, []
    monkeypatch.setattr(tokenizer, "_tokenize", lambda part, real=tokenizer._tokenize: seen.append(part) or real(part))
    first, second = f"<|im_start|>{'long ' * 100}", "<|im_end|>More"
    for text, client in [(first, "one"), (first + second, "one"), (first, "two")]:
        tokenizer.encode(text, client)
    assert seen == [first, second, first]


def test_a_mistral_repository_keeps_its_fast_tokenizer(tmp_path):
    checkpoint("mistral_nemo").tokenizer.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "mistral"}')
    (tmp_path / "tekken.json").write_text("{}")
    (settings := tmp_path / "tokenizer_config.json").write_text(
        json.dumps(json.loads(settings.read_text()) | {"tokenizer_class": "MistralCommonBackend"})
    )
    assert Prompter(Checkpoint.load(ModelSource(str(tmp_path)))).syntax.format.name == "mistral-nemo"


@pytest.mark.parametrize(
    "expression",
    [
        "messages[0].__class__.__name__",
        "messages[0].clear()",
        "messages.pop()",
        "namespace(a=1).__class__.__name__",
        "loop._iterator + 1",
    ],
)
def test_a_template_stays_in_its_sandbox(expression):
    source = "{% for message in messages %}{{ " + expression + " }}{% endfor %}"
    with pytest.raises(TemplateRefusal, match="unsafe"):
        Template(checkpoint("qwen3").tokenizer, source).render([{"role": "user", "content": "Hi"}], [])
