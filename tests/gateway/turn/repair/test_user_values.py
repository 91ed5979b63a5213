"""Which repairs keep the user's values."""

import json

import pytest

from gateway.turn.repair.check import CheckedJson
from gateway.turn.repair.user_values import Conversation
from gateway.types import Message


def replaced(said, old, new, tool="f"):
    old, new = (value if isinstance(value, dict) else {"v": value} for value in (old, new))
    conversation = Conversation([Message("user", said)])
    return conversation.replaced(CheckedJson("f", json.dumps(old)), CheckedJson(tool, json.dumps(new)))


@pytest.mark.parametrize(
    ("said", "old", "new"),
    [
        ("Give 750mg.", 750, 500),
        ("Give 750 mg, never more than 500.", 750, 500),
        ("Give 0.75 g.", 750, 500),
        ("Send $2,500.00", 2500, 25),
        ("Sende 2.500,50 Euro", 2500.5, 1000),
        ("Sende 2,5 Kilo", 2.5, 2),
        ("Send 2.5k", 2500, 1000),
        ("Send two thousand five hundred and twenty-one", 2521, 1000),
        ("转账两千五百元", 2500, 1000),
        ("转账２５００元", 2500, 1000),
        ("Go to 20 below zero", -20, 20),
        ("Wait 3 hours", 180, 120),
        ("Set it to 150%", 1.5, 1),
        ("Use 3/2", 1.5, 1),
        ("Use 1e-7", 1e-7, 0.1),
        ("Give 750 mg", {"mg": 750}, {}),
        ("Give 750 mg", {"mg": 750}, {"mg": 500, "wanted": 750}),
        ("Give 750 mg to bed 4", {"mg": 9000, "bed": 4}, {"mg": 750, "bed": 5}),
        ("Delete /srv/a/b.", "/srv/a/b", "/srv/a"),
        ("Delete /srv/a/b.", "/srv/a/b", "srv/a/b"),
        ('{"path": "C:\\\\a\\nb"}', "C:\\a\nb", "C:\\a"),
        ("Cancel order 7781234", "ORD-7781234", "ORD-77812"),
        ("Cancel order 778", "778", "00778"),
        ("Use -20", "-20", "20"),
        ("Use 1.5", "1.5", "15"),
        ("Use 2,500", "2,500", 500),
        ("Use 2,500", "2,500", 2.5),
        ("Use 1,5", "1,5", 15),
        ("Use 1,5", "1,5", "15"),
        ("Use 5 kilos", 5000, 1000),
        ("Meet on March 5", "2027-03-05", "2027-05-03"),
        ("Meet on 30 February", "2027-02-30", "2027-02-28"),
        ("Meet on 30 February", "2027-02-30", "2027-03-30"),
        ("Meet on March 5", "March 5", "2027-05-05"),
        ("Meet at 3 am", "3 am", "15:00:00Z"),
        ("The Garage lamp", "garage", "hall"),
        ("The carpet", "carpet", "car"),
        ("Ship to Norway", "Norway", "US"),
        ("Code ABCDEF", "ABCDEF", "ABC"),
        ("打开车库的灯", "车库", "客厅"),
        ("Mail ann, bob and cy", ["ann", "bob", "cy"], ["ann", "bob"]),
        ("Mail ann", ["ann"], ["ann", "zed"]),
        ("Mail ann", ["ann"], ["ann", "ann"]),
        ("The garage lamp", {"garage": True}, {"hall": True}),
        ("Add 5, 5, 5 and 5", [5, 5, 5, 5], [5, 5, 5]),
    ],
)
def test_a_value_of_the_users_is_not_replaced(said, old, new):
    assert replaced(said, old, new)


@pytest.mark.parametrize(
    ("said", "old", "new"),
    [
        ("List the 1000th street's houses", {"limit": 100, "street": 1000}, {"limit": 50, "street": 1000}),
        ("List all", {"limit": 1000}, {}),
        ("Write about the budget", "All that there is to know about the budget", "The budget"),
        ("Set it to 75%", 75, 0.75),
        ("Fan 2, volume 50", {"fan": 50, "volume": 2}, {"fan": 2, "volume": 50}),
        ("Use Celsius", "Celsius", "celsius"),
        ("Use Fahrenheit", "Fahrenheit", "F"),
        ("Ship to New York", "New York", "NY"),
        ("Call (555) 123-4567", "(555) 123-4567", "5551234567"),
        ("Open example.com", "example.com", "https://example.com/"),
        ("Ask José", "José", "jose"),
        ("Cancel order 77812", "ORD-77812", "77812"),
        ("Meet on March 5, 2027", "March 5, 2027", "2027-03-05"),
        ("Meet at 3pm", "3pm", "15:00:00Z"),
        ("Meet tomorrow", "tomorrow", "2027-03-05"),
        ("Meet 2027-03-05 10:00", "2027-03-05 10:00", "2027-03-05T10:00:00Z"),
        ("Tag red, blue, red", ["red", "blue", "red"], ["blue", "red"]),
        ("Mail ann and bob", ["ann"], ["ann", "bob"]),
    ],
)
def test_it_may_be_respelled_and_one_that_was_made_up_may_go(said, old, new):
    assert replaced(said, old, new) is None


def test_another_tool_must_be_given_the_value_too():
    assert replaced("Give 750 mg", {"mg": 750}, {"dose": 500}, tool="g") == "750"
    assert replaced("Give 750 mg", {"mg": 750}, {"question": "Is 750 right?"}, tool="g") is None
