"""One value of JSON text is replaced, and every other character stays."""

import pytest

from gateway.turn.repair.splice import spliced, value_at

TEXT = '{ "a/b":1.10,\n"l": [ "x,]", {"k": 1e2} ],"e":{} }'


@pytest.mark.parametrize(
    ("pointer", "old", "new", "expected"),
    [
        ("/a~1b", "1.10", "2", '{ "a/b":2,\n"l": [ "x,]", {"k": 1e2} ],"e":{} }'),
        ("/l/1/k", "1e2", '"y"', '{ "a/b":1.10,\n"l": [ "x,]", {"k": "y"} ],"e":{} }'),
        ("/e/é", None, "0", '{ "a/b":1.10,\n"l": [ "x,]", {"k": 1e2} ],"e":{"é": 0} }'),
        ("/z", None, "0", '{ "a/b":1.10,\n"l": [ "x,]", {"k": 1e2} ],"e":{}, "z": 0 }'),
        ("/a~1b", "1.10", None, '{ "l": [ "x,]", {"k": 1e2} ],"e":{} }'),
        ("/e", "{}", None, '{ "a/b":1.10,\n"l": [ "x,]", {"k": 1e2} ] }'),
        ("/l/1/k", "1e2", None, '{ "a/b":1.10,\n"l": [ "x,]", {} ],"e":{} }'),
        ("", TEXT, "[]", "[]"),
    ],
)
def test_only_the_value_changes(pointer, old, new, expected):
    assert (value_at(TEXT, pointer), spliced(TEXT, pointer, new)) == (old, expected)
