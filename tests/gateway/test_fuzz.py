"""Seeded fuzzing: no input may give a 5xx, a crash or a hang."""

import json
import subprocess
from copy import deepcopy
from random import Random

import numpy
import pytest
from pydantic.json_schema import models_json_schema

from gateway.api.chat.request import ChatRequest
from gateway.api.messages.request import MessagesRequest
from gateway.api.responses.request import ResponsesRequest
from gateway.engines.base import Step
from grammars import SchemaError, Unsatisfiable, compile_arguments
from grammars.custom import compile_custom
from grammars.formats.known import FORMATS
from grammars.reader import Prose, Reader, Written
from grammars.turn import TurnGrammar, TurnShape
from tests.gateway import wire
from tests.gateway.templates import prompter
from tests.grammars import generate
from tests.grammars.matching import start
from tests.grammars.test_custom import PATCH, SUMS
from tests.processes import ROOT
from tests.tools import FAN, TAGS

EFFORT = pytest.mark.parametrize("effort", [1, pytest.param(15, marks=pytest.mark.slow)])
JUNK = [
    None,
    True,
    0,
    -1,
    1e308,
    10**30,
    "",
    "x",
    "\0",
    "#",
    "(",
    "\\",
    "<tool_call>",
    "$name",
    [],
    {},
    [[]],
    [None],
    {"type": 1},
]


def mutate(value, random):
    """`value` with one part replaced by junk, or by another of its parts."""
    root = [deepcopy(value)]
    places, pending = [], [root]
    while pending:
        parent = pending.pop()
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            places.append((parent, key))
            pending += [parent[key]] if isinstance(parent[key], dict | list) else []
    (parent, key), (other, name) = random.choice(places), random.choice(places)
    parent[key] = deepcopy(random.choice(JUNK) if random.random() < 0.8 else other[name])
    return root[0]


@pytest.fixture
def terse(model, monkeypatch):
    """An engine that is always cut off at once, which every grammar allows."""

    async def generate(job):
        yield Step([], "length")

    monkeypatch.setattr(model, "generate", generate)
    return model


@EFFORT
def test_schemathesis_finds_no_server_error(terse, tmp_path, effort):
    shapes = {"chat": ChatRequest, "messages": MessagesRequest, "responses": ResponsesRequest}
    _, schemas = models_json_schema(
        [(s, "validation") for s in shapes.values()], ref_template="#/components/schemas/{model}"
    )
    paths = {}
    for path, shape in [
        *((wire.PATHS[api], s) for api, s in shapes.items()),
        ("/v1/messages/count_tokens", MessagesRequest),
    ]:
        schemas["$defs"][shape.__name__]["properties"]["model"] = {"enum": ["gpt-4o"]}
        content = {"application/json": {"schema": {"$ref": f"#/components/schemas/{shape.__name__}"}}}
        paths[path] = {
            "post": {"requestBody": {"required": True, "content": content}, "responses": {"200": {"description": ""}}}
        }
    spec = {
        "openapi": "3.1.0",
        "info": {"title": "", "version": ""},
        "paths": paths,
        "components": {"schemas": schemas["$defs"]},
    }
    (tmp_path / "openapi.json").write_text(json.dumps(spec))
    line = [ROOT / ".venv-tools/bin/st", "run", "openapi.json", "--url", terse.url, "--checks", "not_a_server_error"]
    line += ["--phases", "fuzzing", "--seed", "1", "-n", str(25 * effort), "--suppress-health-check", "all"]
    run = subprocess.run([*line, "--request-timeout", "20"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-4000:]


@EFFORT
@pytest.mark.parametrize("api", wire.PATHS)
def test_damaged_requests_get_an_answer_or_a_refusal(terse, api, effort):
    body = wire.body(api, [{"type": "text", "text": "Go."}], [FAN, TAGS], "set_fan", stream=True, temperature=1, seed=1)
    wire.history(api, body).extend(wire.exchange(api, "c", "set_fan", {"speed": 1}, [{"type": "text", "text": "ok"}]))
    custom = {"type": "custom", "name": "c", "format": {"type": "grammar", "syntax": "regex", "definition": "a+"}}
    body["tools"].append({"type": "namespace", "name": "n", "tools": [custom]})
    random, statuses = Random(api), set()
    for _ in range(200 * effort):
        response = terse.http.post(wire.PATHS[api], json=(damaged := mutate(body, random)))
        assert response.status_code < 500, damaged
        statuses.add(response.status_code)
    assert {200, 400} <= statuses


@EFFORT
def test_damaged_schemas_and_grammars_compile_or_are_refused(effort):
    random, refused = Random(0), 0
    notation = prompter("qwen3").language.notation
    for number in range(450 * effort):
        source = random.choice([PATCH, SUMS] if number % 3 == 1 else generate.PATTERNS)
        at = random.randrange(len(source))
        source = (
            source[:at]
            + random.choice([*'()[]{}|*+?\\^$-/"~:\n', "{2,}", "(?", ""])
            + source[at + random.randrange(2) :]
        )
        try:
            if number % 3 == 1:
                compiled = compile_custom("lark", source, notation)
            else:
                compiled = compile_arguments(
                    {"propertyNames": {"pattern": source}} if number % 3 else mutate(generate.schema(random), random)
                )
        except SchemaError:
            refused += 1
        else:
            start(compiled.lark)
            assert compiled.validator.is_valid("[]") is False
    assert 0 < refused < 400 * effort


@EFFORT
@pytest.mark.parametrize("template", ["smollm2", None], ids=["markers as text", "markers as tokens"])
@pytest.mark.parametrize("name", FORMATS)
def test_the_reader_reads_whatever_the_grammar_allows(name, template, effort):
    own = {"gemma4": "gemma4", "glm": "glm5", "harmony": "gptoss", "lfm": "lfm2", "olmo": "olmo3_instruct"}
    own |= {"deepseek-v4": "deepseekv4_1_flash", "mistral": "mistral_large_4", "mistral-nemo": "mistral_nemo"}
    language, random, read = prompter(template or own.get(name, "qwen3"), name).language, Random(name), 0
    vocabulary = language.vocabulary
    spelled = [vocabulary.decode([id_]) for id_ in range(vocabulary.tokenizer.vocab_size)]
    keyed = vars(language.format.keyed).values() if language.format.keyed else ()
    markups = list(
        map(vocabulary.encode, filter(None, [*keyed, *language.format.close, language.format.trigger, "</think>"]))
    )
    for _ in range(12 * effort):
        schema = {"properties": {"a": generate.schema(random, 2), "b": {"type": "string"}}, "required": ["a"]}
        try:
            compiled = compile_arguments(schema, language.notation)
        except Unsatisfiable:
            continue
        shape = TurnShape(
            (("f", compiled), ("f2", compiled)), random.random() < 0.7, 2, None, random.choice([None, "optional"])
        )
        grammar = TurnGrammar(shape, language)
        reader, matcher, pieces, cut = Reader(grammar), grammar.matcher(), [], True
        for _ in range(400):
            allowed = numpy.flatnonzero(numpy.frombuffer(matcher.compute_logit_bias(), numpy.uint8)).tolist()
            assert not matcher.is_error(), (schema, vocabulary.decode(reader.tokens))
            liked = random.choice([b"\xff", b"\"'}])", b"<\n/>", b"ab1,"])
            ids = [random.choice([id_ for id_ in allowed if spelled[id_][:1] in liked] or allowed)]
            if random.random() < 0.2 and matcher.validate_tokens(markup := random.choice(markups)) == len(markup):
                ids = markup
            if ids[0] in vocabulary.ends:
                cut = False
                break
            matcher.consume_tokens(ids)
            pieces += reader.feed(ids)
        pieces += reader.finish(cut)
        text = "".join(piece.text for piece in pieces if isinstance(piece, Prose))
        assert not any(marker in text for marker in language.format.markers)
        for call in (piece for piece in pieces if isinstance(piece, Written)):
            read += 1
            valid = any(map(compiled.validator.is_valid, (call.json, *call.alternatives)))
            assert valid or compiled.deferred or "twice" in compiled.validator.explain(call.json), (schema, call)
    assert read
