"""A repair touches only the faulty value, follows its field's policy, and reports each change."""

import json
from dataclasses import replace
from random import Random

import pytest

from gateway.errors import InvalidSchema
from gateway.types import AnswerFormat, ImageRef, Message, Request, Tool, ToolChoice
from grammars.formats.known import FORMATS
from grammars.formats.rendering import write_calls
from tests.support.masked import WORDS, Judging
from tests.support.templates import prompter, speaking
from tests.support.turns import NAMED, TEXT, arguments, got

WHOLE = {"type": "integer"}
COUNTRY = {"type": "string", "enum": ["DE", "GE", "US"]}
ORDER = {"type": "string", "pattern": r"^ORD-\d{6}$"}


def asking(said, schema, choice=NAMED, **more):
    return Request((Message("user", said),), (Tool("f", "", schema, ""),), choice, **more)


@pytest.fixture
def run(turn):
    """The first try is a call of `f`, or the answer. Each later one is JSON."""

    def run(request, first, *again, tool="f", model=None, **settings):
        model = model or prompter("qwen3")
        script = write_calls(model.syntax.format, [(tool, first)]) if request.tools else json.dumps(first)
        return turn(model, request, script, *map(json.dumps, again), **settings)

    return run


@pytest.mark.parametrize("name", [*FORMATS, "answer", "streamed answer"])
def test_a_second_try_can_change_no_valid_field(run, name):
    random = Random(name)
    kinds = [
        ({"type": "boolean"}, True, False),
        (WHOLE, 45, 450),
        (TEXT, "b.txt", "c.txt"),
        ({"enum": ["keep", "purge"]}, "keep", "purge"),
        ({"type": "array", "items": WHOLE}, [1, 2], [2]),
        (arguments(on={"type": "boolean"}), {"on": False}, {"on": True}),
    ]
    for _ in range(6):
        fields = {f"k{index}": kind for index, kind in enumerate(random.sample(kinds, 3))}
        fields = dict(random.sample([*fields.items(), ("id", (ORDER, "482913", "ORD-482913"))], 4))
        schema = arguments(**{key: kind[0] for key, kind in fields.items()})
        first, second = ({key: kind[side] for key, kind in fields.items()} for side in (1, 2))
        expected = first | {"id": "ORD-482913"}
        if random.random() < 0.5:  # the same one level down
            schema, first, expected = arguments(all=schema), {"all": first}, {"all": expected}
        request = asking("Use order 482913.", schema, random.choice([ToolChoice(), NAMED]), out_of_bounds="coerce")
        if name not in FORMATS:
            request = replace(request, tools=(), choice=ToolChoice(), answer=AnswerFormat(schema, ""))
        model = speaking(name if name in FORMATS else "hermes", random.random() < 0.5)
        again = {"id": second.pop("id"), **second}
        outcome = run(replace(request, streamed="streamed" in name), first, again, model=model)
        assert (got(outcome) or [json.loads(outcome.text)]) == [expected]
        assert [change[1:] for change in outcome.changes] == [('"482913"', '"ORD-482913"', "repaired")]


def test_a_repair_is_a_few_tokens_long_and_keeps_the_other_characters(run):
    first = {
        "body": " ".join(Random(0).choices(["one", "two", "red", "blue", "fish"], k=300)),
        "country": "Germany",
        "share": 1.10,
    }
    schema = arguments(body=TEXT, country=COUNTRY, share={"type": "number"})
    plain = run(asking("To Germany.", schema), first | {"country": "DE"})
    repaired = run(asking("To Germany.", schema), first, {"country": "DE"})
    assert repaired.calls[0].arguments == plain.calls[0].arguments
    assert repaired.end.usage.completion - plain.end.usage.completion < 25


def test_many_faults_are_corrected_in_few_tries(run):
    schema = arguments(rows={"type": "array", "items": arguments(to=COUNTRY)})
    tries = [{f"/rows/{at}/to": "DE" for at in part} for part in (range(32), range(32, 40))]
    outcome = run(asking("All 40 rows go to Germany.", schema), {"rows": [{"to": "Germany"}] * 40}, *tries)
    assert (got(outcome), outcome.repairs[0].tries) == ([{"rows": [{"to": "DE"}] * 40}], 2)
    assert [change.field for change in outcome.changes] == [f"/rows/{at}/to" for at in range(40)]


def test_one_refused_value_refuses_the_call_and_the_error_has_it_whole(run):
    schema, first = arguments(to=COUNTRY, amount=WHOLE | {"maximum": 1000}), {"to": "Germany", "amount": 2500}
    error = run(asking("Send 2500 to Germany.", schema), first, {"to": "DE", "amount": 1000}).error
    assert "correction of /amount, to 1000, was refused" in str(error)
    assert json.loads(error.json) == first


def test_the_faulty_value_is_found_in_its_own_branch_of_a_union(run):
    def case(kind, **more):
        return {"type": "object", "properties": {"kind": {"const": kind}, **more}, "required": ["kind"]}

    cases = [{"type": "null"}, case("cancel"), {"$ref": "#/$defs/ship"}]
    schema = arguments(job={"anyOf": cases}) | {"$defs": {"ship": case("ship", to=COUNTRY, id=ORDER)}}
    first, second = {"to": "Germany", "id": "482913"}, {"to": "DE", "id": "ORD-482913"}
    outcome = run(asking("Ship 482913 to Germany.", schema), {"job": {"kind": "ship"} | first}, second)
    assert got(outcome) == [{"job": {"kind": "ship"} | second}]


@pytest.mark.parametrize("choice", [ToolChoice(), NAMED])
def test_a_missing_value_is_filled_in_only_from_the_conversation(run, choice):
    schema = arguments(name=TEXT, email=TEXT | {"format": "email"}) | {"required": ["name", "email"]}
    given = run(asking("Jo, jo@acme.com", schema, choice), {"name": "Jo"}, {"email": "jo@acme.com"})
    assert given.changes == [("/email", None, '"jo@acme.com"', "rechosen")]
    for again in ("jo@example.com", None):
        assert not run(asking("Jo", schema, choice), {"name": "Jo"}, {"email": again}, judge=Judging(True, True)).calls
    request = asking("Send money to account 4471.", arguments(amount=WHOLE, to=TEXT), choice)
    assert not run(request, {"to": "4471"}, {"amount": 4471}).calls


@pytest.mark.parametrize("blank", ["", "N/A", "<order id>", None])
def test_a_blank_is_left_out_if_it_may_be_and_is_never_filled_in(run, blank):
    optional = run(asking("Go.", arguments(name=TEXT, id=ORDER)), {"name": "Jo", "id": blank})
    assert (got(optional), optional.changes) == ([{"name": "Jo"}], [("/id", json.dumps(blank), None, "repaired")])
    request, again = asking("Use any values.", arguments(id=ORDER), ToolChoice()), {"id": "ORD-123456"}
    assert run(request, {"id": blank}, again).text == WORDS
    assert run(replace(request, tools=(), answer=AnswerFormat(arguments(id=ORDER), "")), {"id": blank}, again).error


def test_a_key_that_the_tool_lacks_is_neither_dropped_nor_given_another_meaning(run):
    schema = arguments(to=TEXT)
    assert not run(asking("Only preview mailing Jo.", schema), {"to": "Jo", "dry_run": True}).calls
    for judge, sent in ((None, []), (Judging(own=True), []), (Judging(same=True), [{"to": "Jo"}])):
        assert got(run(asking("Mail Jo.", schema), {"recipient": "Jo"}, {"to": "Jo"}, judge=judge)) == sent


def test_a_model_that_knows_no_tools_loses_nothing_to_its_own_keys(run):
    request = asking("Weather in Oslo?", arguments(city=TEXT))
    nameless = run(request, {"argument": "Oslo"})
    assert (got(nameless), nameless.repairs[0].tries) == ([{"city": "Oslo"}], 0)
    for copied in (arguments(city=TEXT), {"argument": "value"}):
        assert got(run(request, copied, {"city": "Oslo"})) == [{"city": "Oslo"}]
    assert not run(request, {"city": "Oslo", "type": "forecast"}).calls


def test_the_key_of_a_map_is_a_value_too(run):
    schema = arguments(lamps={"type": "object", "propertyNames": {"maxLength": 4}})
    outcome = run(asking("The garage lamp.", schema), {"lamps": {"garage": True}}, {"lamps": {"hall": True}})
    assert "at /lamps" in str(outcome.error)


def test_a_tool_is_never_the_models_to_choose_again(run):
    tools = tuple(Tool(name, "", arguments(path=TEXT), "") for name in ("delete", "file_read", "copy_a_to_b"))
    request = Request((Message("user", "Archive b.txt"),), tools)
    for judge in (None, Judging(own=True)):
        outcome = run(request, {"path": "b.txt"}, {"tool": "delete"}, tool="archive", judge=judge)
        assert (outcome.calls, outcome.text, outcome.steered) == ([], WORDS, False)
    assert run(request, {"path": "b.txt"}, tool="read_file").changes == [("", '"read_file"', '"file_read"', "repaired")]
    assert not run(request, {"path": "b.txt"}, tool="copy_b_to_a").calls
    same = run(request, {"path": "b.txt"}, {"tool": "delete"}, tool="remove", judge=Judging(same=True))
    assert (same.calls[0].name, got(same)) == ("delete", [{"path": "b.txt"}])


def test_a_judge_must_be_surer_of_a_code_that_looks_like_the_name(run):
    request, cautions = asking("Test the potassium.", arguments(v={"enum": ["K", "P"]})), []
    for code in "KP":
        run(request, {"v": "potassium"}, {"v": code}, judge=(judge := Judging()))
        cautions.append(judge.cases[0][1])
    assert cautions == [0, 5]


def test_a_value_that_may_come_from_an_image_is_not_the_models_own(run):
    request = asking("Log this receipt.", arguments(total=WHOLE | {"maximum": 100}))
    seen = replace(request, messages=(replace(request.messages[0], pictures=(ImageRef("<1>", "", ""),)),))
    for asked, sent in ((request, [{"total": 100}]), (seen, [])):
        assert got(run(asked, {"total": 250}, {"total": 100}, judge=Judging(own=True))) == sent


@pytest.mark.parametrize("where", ["field", "above", "operator", "operator's tool"])
@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (None, ["repaired", "rechosen", None]),
        ("never", [None, None, None]),
        ("Same", ["repaired", None, None]),
        ("any", ["repaired", "rechosen", "coerced"]),
    ],
)
def test_a_field_can_have_a_policy_that_the_model_does_not_see(run, where, policy, expected):
    cases = [("to", COUNTRY, "Germany", "DE"), ("limit", {"maximum": 50}, 99, 50), ("n", {"maximum": 9}, 12, 9)]
    annotation = {"x-surecall-repair": policy}
    outcomes = []
    for key, field, first, second in cases:
        schema = arguments(**{key: field | annotation if where == "field" else field})
        pattern = {"operator": f"f/{key}", "operator's tool": "f*"}.get(where)
        policies = {pattern: policy.lower()} if pattern and policy else {}
        request = asking("Ship the 12 kg to Germany.", schema | annotation if where == "above" else schema)
        outcome = run(request, {key: first}, {key: second}, repair_policies=policies)
        outcomes.append(outcome.changes[0].outcome if outcome.calls else None)
        assert "x-surecall" not in "".join(outcome.prompts)
    assert outcomes == expected


def test_the_strictest_policy_holds_and_a_mistyped_one_is_refused(run):
    def request(policy):
        return asking("Send 12.", arguments(n={"maximum": 9, "x-surecall-repair": policy}), out_of_bounds="coerce")

    assert not run(request("same"), {"n": 12}, {"n": 9}).calls
    assert not run(request("any"), {"n": 12}, {"n": 9}, repair_policies={"f": "never"}).calls
    with pytest.raises(InvalidSchema, match="`never`, `same` or `any`"):
        run(request("nevr"), {"n": 9})


@pytest.mark.parametrize(
    ("said", "name", "schema", "clamped", "meant"),
    [
        ("Set the baud rate to 96000", "baud", {"enum": [9600, 115200]}, 9600, 96000),
        ("Make her admin-readonly", "role", {"enum": ["admin", "guest"]}, "admin", "admin-readonly"),
        ("Play it in 720p", "quality", {"enum": ["480p", "1080p"]}, "480p", "720p"),
        ("Extract: total 400 JPY", "currency", {"enum": ["EUR", "USD"]}, "USD", "JPY"),
        ("Send $2,500 to Jo", "amount", {"maximum": 1000}, 1000, 2500),
        ("Cool it to -18 degrees", "degrees", {"minimum": 0}, 0, -18),
        ("Show the top 200", "limit", {"maximum": 50}, 50, 200),
    ],
)
def test_a_near_miss_that_the_model_clamped_counts_as_its_first_try(run, said, name, schema, clamped, meant):
    error = run(asking(said, arguments(**{name: schema})), {name: clamped}, {name: clamped}).error
    assert json.loads(error.json) == {name: meant}


@pytest.mark.parametrize(
    ("said", "first"),
    [
        ("Show mail from 2023", {"limit": 50}),
        ("Great stay in room 214", {"rating": 5}),
        ("A high-priority bug", {"priority": "high"}),
        ("A bug in the high-level API", {"priority": "high"}),
        ("The low-end laptops crash", {"priority": "low"}),
        ("It is in low_memory.py", {"priority": "low"}),
        ("Send the max amount, 2500 or so", {"amount": 1000}),
        ("Send 2500, or 1000 if that is too much", {"amount": 1000}),
        ("Send the amount due on invoice 2500", {"amount": 1000, "note": "invoice 2500"}),
        ("Send the amount of 2500", {"amount": 900}),
    ],
)
def test_a_valid_value_without_a_near_miss_takes_no_further_step(run, said, first):
    bounds = {"limit": {"maximum": 50}, "rating": {"maximum": 5}, "amount": {"maximum": 1000}}
    schema = {"properties": bounds | {"priority": {"enum": ["low", "high"]}, "note": TEXT}}
    outcome = run(asking(said, schema), first)
    assert (got(outcome), len(outcome.prompts)) == ([first], 1)


@pytest.mark.parametrize(
    ("said", "policy", "sent"), [("Go.", None, True), ("Go.", "same", False), ("Set it to 20.5", None, False)]
)
def test_a_loop_is_replaced_only_if_it_was_the_models_own(turn, said, policy, sent):
    request, model = (
        asking(said, arguments(v={"type": "array", "x-surecall-repair": policy}), max_tokens=800),
        prompter("qwen3"),
    )
    scripts = (write_calls(model.syntax.format, [("f", {"v": [20.5] * count})]) for count in (500, 2))
    assert got(turn(model, request, *scripts)) == ([{"v": [20.5] * 2}] if sent else [])


def test_a_table_that_the_user_only_implied_is_let_through(run):
    request = asking("Set it for every hour of the week.", arguments(v={"type": "array"}), max_tokens=8000)
    assert got(run(request, {"v": [20.5] * 168})) == [{"v": [20.5] * 168}]


@pytest.mark.parametrize(("said", "is_sent"), [("Deploy to production-eu.", False), ("It is production-ready.", True)])
def test_an_answer_has_a_near_miss_only_where_a_name_is_plainly_meant(run, said, is_sent):
    form = AnswerFormat(arguments(target={"enum": ["staging", "production"]}), "")
    outcome = run(Request((Message("user", said),), answer=form), {"target": "production"}, {"target": "production"})
    assert (outcome.error is None) == is_sent


def test_no_digit_of_a_long_decimal_escapes_its_bound(turn):
    model, request = prompter("qwen3"), asking("Go.", arguments(v={"type": "number", "maximum": 1000}))
    script = write_calls(model.syntax.format, [("f", {"v": 31337})])
    assert "at /v" in str(turn(model, request, script.replace("31337", "1000.00000000000000001"), repairs=0).error)
    below = turn(model, request, script.replace("31337", "999.99999999999999999"))
    assert below.calls[0].arguments == '{"v": 999.99999999999999999}'
