"""Which second tries are sent. Each case goes through a whole turn, with a scripted model under the real grammar."""

import json

import pytest

from gateway.types import Message, Request, Tool, ToolChoice
from grammars.formats.rendering import write_calls
from tests.support.masked import Judging
from tests.support.templates import prompter

EAGER_JUDGE = {"same": True, "own": True}
"""It would let anything through, so only a rule can refuse."""


@pytest.fixture
def verdict(turn):
    """Gives the outcome of the change from `old` to `new`, or None if it is refused. Only `new` is valid."""

    def run(said, name, old, new, schema=None, judge=None, required=True):
        kind = {"enum": [new, "zzz"]}
        properties = {name: kind | (schema or {})}
        parameters = {"type": "object", "properties": properties, "required": [name] if required else []}
        request = Request((Message("user", said),), (Tool("f", "", parameters, ""),), ToolChoice("named", ("f",)))
        model = prompter("qwen3")
        scripts = write_calls(model.syntax.format, [("f", {name: old})]), json.dumps({name: new}, ensure_ascii=False)
        outcome = turn(model, request, *scripts, judge=judge and Judging(**judge))
        if outcome.error:
            return None
        assert json.loads(outcome.calls[0].arguments) == {name: new}
        ((_, wrote, sent, why),) = outcome.changes
        assert (json.loads(wrote), json.loads(sent)) == (old, new)
        return why

    return run


@pytest.mark.parametrize(
    ("said", "name", "old", "new"),
    [
        ("Give 750mg.", "v", 750, 500),
        ("Give 750 mg, never more than 500.", "v", 750, 500),
        ("Give 0.75 g.", "v", 750, 500),
        ("Send $2,500.00", "v", 2500, 25),
        ("Sende 2.500,50 Euro", "v", 2500.5, 1000),
        ("Sende 2,5 Kilo", "v", 2.5, 2),
        ("Send 2.5k", "v", 2500, 1000),
        ("Send two thousand five hundred and twenty-one", "v", 2521, 1000),
        ("转账两千五百元", "v", 2500, 1000),
        ("转账２５００元", "v", 2500, 1000),
        ("Go to 20 below zero", "v", -20, 20),
        ("Wait 3 hours", "v", 180, 120),
        ("Set it to 150%", "v", 1.5, 1),
        ("Use 3/2", "v", 1.5, 1),
        ("Use 1e-7", "v", 1e-7, 0.1),
        ("Use 5 kilos", "v", 5000, 1000),
        ("Give me the top 200 results.", "limit", 200, 50),
        ("Wait up to 20 minutes for the build.", "timeout", 1200, 600),
        ("Delete /srv/a/b.", "v", "/srv/a/b", "/srv/a"),
        ("Delete /srv/a/b.", "v", "/srv/a/b", "srv/a/b"),
        ('{"path": "C:\\\\a\\nb"}', "v", "C:\\a\nb", "C:\\a"),
        ("Cancel order 7781234", "v", "ORD-7781234", "ORD-77812"),
        ("Cancel order 778", "v", "778", "00778"),
        ("Cancel my order.", "v", "", "ORD-123456"),
        ("Jo, age unknown", "age", "unknown", 0),
        ("Jo, age unknown", "age", None, 0),
        ("Use -20", "v", "-20", "20"),
        ("Use 1.5", "v", "1.5", "15"),
        ("Use 2,500", "v", "2,500", 500),
        ("Use 2,500", "v", "2,500", 2.5),
        ("Use 1,5", "v", "1,5", 15),
        ("Use 1,5", "v", "1,5", "15"),
        ("Use about 5", "v", "about 5", 5),
        ("It weighs 44 lb", "weight_kg", "44 lb", 44),
        ("Give it 4 GB", "memory", "4 GB", 4),
        ("Call 07700 900461", "phone", "07700 900461", "+17700900461"),
        ("Meet on March 5", "v", "2027-03-05", "2027-05-03"),
        ("Meet on March 5", "v", "March 5", "2027-05-03"),
        ("Meet on 03/05/2027", "v", "03/05/2027", "2027-03-05"),
        ("Meet on 30 February", "v", "2027-02-30", "2027-02-28"),
        ("Meet in March 2027", "v", "March 2027", "2027-03-01"),
        ("Meet tomorrow", "v", "tomorrow", "2027-03-05"),
        ("Meet at 3 am UTC", "v", "3 am", "15:00:00Z"),
        ("Meet at 3pm local time", "v", "2027-03-05T15:00:00", "2027-03-05T15:00:00Z"),
        ("Meet at 3pm CST", "v", "3pm CST", "15:00:00Z"),
        ("Meet at 3pm UTC+2", "v", "15:00:00", "15:00:00Z"),
        ("Snooze for 6 months", "v", "6 months", "PT6M"),
        ("Ship it to Germany", "v", "Germany", "GE"),
        ("Ship it to Mexico", "v", "MX", "US"),
        ("Pay 400 yen", "v", "JPY", "USD"),
        ("Draw 5 mW", "v", "mW", "MW"),
        ("Deploy to production-eu", "v", "production-eu", "production"),
        ("Make her admin", "v", "admin", "super_admin"),
        ("My password is Tiger 7", "password", "Tiger 7", "tiger7"),
        ("Code ABCDEF", "v", "ABCDEF", "ABC"),
        ("Transfer 2500 dollars. The fee is $25.", "amount", 2500, 25),
        ("Ship 1,500 kg", "weight_kg", 1500, 1.5),
        ("Discount 150%", "v", 150, 1.5),
        ("Discount 0.5%", "v", "0.5%", 0.5),
        ("Send 500 euros", "amount_usd", "500 euros", 500),
        ("Send 500 Canadian dollars", "currency", "dollars", "USD"),
        ("Wait 5m", "timeout", "5m", 5000000),
        ("Wait 5ms", "v", "5ms", "5s"),
        ("PIN one two three", "v", "one two three", 6),
        ("Send 2.500 €", "v", "2.500 €", 2.5),
        ("Ages <18", "v", "<18", ">18"),
        ("Use !=", "v", "!=", "="),
        ("Blood group AB negative", "v", "AB-", "AB+"),
        ("I rolled 4, 6, 6", "v", [4, 6, 6], [4, 6]),
        ("Use C++", "v", "C++", "C"),
        ("Pages 1-5", "v", "1-5", "15"),
        ("Room A12B", "v", "A12B", "B12A"),
        ("Candles of 1M", "v", "1M", "1m"),
        ("Open my-site.com", "v", "my-site.com", "https://mysite.com"),
        ("Open bit.ly/AbC", "v", "bit.ly/AbC", "https://bit.ly/abc"),
        ("Say it in uk", "language", "uk", "GB"),
        ("Ship it to NA", "country", "NA", None),
        ("Meet March 5, 2027", "v", "March 5", "2026-03-05"),
        ("3pm local. The server logs in UTC.", "v", "15:00:00", "15:00:00Z"),
        ("Meet at 10", "v", "2027-01-01 10:00 +25:00", "2027-01-01T10:00:00Z"),
        ("Meet at 1", "v", "1:" + "9" * 60, "2027-01-01"),
        ("Do not make up values. Total 400 yen", "currency", "JPY", "USD"),
        ("Mail ann, bob and cy", "v", ["ann", "bob", "cy"], ["ann", "bob"]),
        ("Mail ann", "v", ["ann"], ["ann", "zed"]),
        ("Mail ann", "v", ["ann"], ["ann", "ann"]),
        ("Add 5, 5, 5 and 5", "v", [5, 5, 5, 5], [5, 5, 5]),
    ],
)
def test_rules_refuse_what_is_certain_to_differ_whatever_the_judge_says(verdict, said, name, old, new):
    assert verdict(said, name, old, new, judge=EAGER_JUDGE) is None


@pytest.mark.parametrize(
    ("said", "name", "old", "new", "schema"),
    [
        ("Ship it to Germany", "country", "Germany", "DE", None),
        ("Nach Österreich", "country", "Österreich", "AT", None),
        ("Pay 20 dollars", "currency", "dollars", "USD", None),
        ("Only PDF", "v", "PDF", "application/pdf", None),
        ("It is 3C-52-82-0A-F1-9D", "v", "3C-52-82-0A-F1-9D", "3c:52:82:0a:f1:9d", None),
        ("In September", "month", "September", 9, None),
        ("She is O negative", "v", "O negative", "O-", None),
        ("Pay in €", "currency", "€", "EUR", None),
        ("Close proj-12", "issue_key", "proj-12", "PROJ-12", None),
        ("Say it in French", "language", "French", "fr", None),
        ("Come on Monday", "weekday", "Monday", "mon", None),
        ("Look up order 482913", "order", "482913", "ORD-482913", {"pattern": r"^ORD-\d{6}$"}),
        ("Cancel order 77812", "order", "order 77812", "77812", None),
        ("Employee 731", "id", "731", "000731", {"description": "Padded with zeros"}),
        ("Fax: n/a", "fax", "n/a", None, None),
        ("Set it to 75%", "v", 75, 0.75, None),
        ("Charge $19.99", "amount_cents", 19.99, 1999, None),
        ("I ran 7.2 km", "distance", "7.2 km", 7200, {"description": "Distance in metres"}),
        ("Forty-two chairs", "chairs", "forty-two chairs", 42, None),
        ("Use Fahrenheit", "v", "Fahrenheit", "F", None),
        ("Call (555) 123-4567", "v", "(555) 123-4567", "5551234567", None),
        ("Open example.com", "v", "example.com", "https://example.com/", None),
        ("Write to jo at acme dot com", "v", "jo at acme dot com", "jo@acme.com", None),
        ("Ask José", "v", "José", "jose", None),
        ("Make it red", "v", "red", "#ff0000", None),
        ("It is high priority", "priority", "high priority", "high", None),
        ("Meet on March 5", "v", "March 5", "2027-03-05", None),
        ("Am 5. März 2027", "v", "5. März 2027", "2027-03-05", None),
        ("Meet at 3pm UTC", "v", "3pm", "15:00:00Z", None),
        ("My zone is Europe/Paris. At 3pm.", "v", "2027-07-05T15:00", "2027-07-05T15:00:00+02:00", None),
        ("Block 1h 30m", "v", "1h 30m", "PT90M", None),
        ("Tag red, blue, red", "v", ["red", "blue", "red"], ["red", "blue"], None),
    ],
)
def test_rules_alone_take_what_is_certain_to_be_the_same(verdict, said, name, old, new, schema):
    assert verdict(said, name, old, new, schema) == "repaired"


@pytest.mark.parametrize(
    ("said", "name", "old", "new"),
    [
        ("My parcel is 10 days late. What is the policy?", "top_k", 10, 5),
        ("List my open orders.", "pageSize", 1000, 100),
        ("Write about the budget", "title", "All that there is to know of it", "The budget"),
        ("Run the tests.", "timeout_seconds", 3600, 600),
        ("Call it with any valid arguments.", "code", "example", "AB12"),
        ("Call it with any valid arguments.", "code", "", "AB12"),
    ],
)
def test_rules_alone_let_the_model_choose_again_what_is_certain_to_be_its_own(verdict, said, name, old, new):
    assert verdict(said, name, old, new, required=old == "") == "rechosen"


@pytest.mark.parametrize(
    ("said", "name", "old", "new", "question", "outcome"),
    [
        ("The lounge lamp", "room", "lounge", "living_room", "same", "repaired"),
        ("The garage lamp", "room", "garage", "hall", "same", "repaired"),
        ("打开车库的灯", "room", "车库", "客厅", "same", "repaired"),
        ("Ship to New York", "state", "New York", "NY", "same", "repaired"),
        ("Order 3 boxes of 12", "quantity", 36, 20, "own", "rechosen"),
        ("Dame doscientos resultados", "limit", 200, 50, "own", "rechosen"),
        ("List all of the files", "limit", 1000, 50, "own", "rechosen"),
        ("Do not make up values. Book it for the family.", "guests", 40, 8, "own", "rechosen"),
        ("Use any values, and order 3 boxes of 12", "quantity", 36, 20, "own", "rechosen"),
        ("Set my card limit to what it was before", "limit", 5000, 1000, "own", "rechosen"),
        ("Zip the photos", "level", 9, 6, "own", "rechosen"),
    ],
)
def test_the_rest_is_for_a_trusted_judge_and_is_refused_without_one(verdict, said, name, old, new, question, outcome):
    assert verdict(said, name, old, new) is None
    assert verdict(said, name, old, new, judge={question: False}) is None
    assert verdict(said, name, old, new, judge={question: True}) == outcome
