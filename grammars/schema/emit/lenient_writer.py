"""Writes the lenient grammar, which never chooses in the model's place.

It takes any JSON, in the model's notation: any keys, any number of times, with values of any type. The schema
narrows that in only three ways:

    {"const": "v2"}        the value is "v2" or null, unless it tells the cases of a union apart
    {"type": "array"}      a string is led to the bracket, since "[1, 2]" is only a spelling of [1, 2]
    {"maxLength": 5}       a value that runs on is ended, far past its bound
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from grammars import lark
from grammars.schema import limits
from grammars.schema.algebra.shapes import ANYTHING, Array, Keyword, Number, Object, Shape, String, Term
from grammars.schema.emit import lenient
from grammars.schema.emit.arrays import SetLayout
from grammars.schema.emit.layouts import Layouts
from grammars.schema.emit.listing import marked_up
from grammars.schema.emit.rules import Rules
from grammars.schema.emit.tags import Argument, TagWriter
from grammars.schema.emit.writer import SchemaRules
from grammars.schema.notation import BARE, BARE_KEY, PYTHON_WORDS, RAW_ALPHABET, Listing, Notation, Quoting
from grammars.schema.outline import outline

T = TypeVar("T", bound=Hashable)

_DEFERRED = ("#: all but markup and constants",)


class _Place(NamedTuple):
    """A place for a value, and the terms of which it must fit one."""

    terms: frozenset[Term] = frozenset({ANYTHING})
    in_union: bool = False
    """Whether it lies in one of several cases. A constant there would pick the case."""
    is_followed: bool = True
    """Whether the grammar has room to tell it from other places."""

    @property
    def term(self) -> Term:
        """The term that the grammar follows. Following several at once could take exponentially many rules."""
        return next(iter(self.terms)) if len(self.terms) == 1 and self.is_followed else ANYTHING


_ANYWHERE = _Place()


class _Members(NamedTuple):
    """What the object cases of one place say of their keys."""

    named: dict[str, _Place]
    other: _Place | None
    """The place of an unlisted key's value, if such a key can be valid."""
    room: int | None


class LenientWriter:
    """A writer of one schema's lenient rules."""

    def __init__(self, layouts: Layouts, prefix: str, notation: Notation) -> None:
        self._layouts = layouts
        self._notation = notation
        self._rules = Rules(prefix, notation, str, layouts.live)
        self._symbols: dict[tuple[Term, bool], str] = {}
        self._bodies: dict[str, str] = {}
        self._unwritten: deque[tuple[str, _Place]] = deque()

    def write(self, arguments: bool) -> SchemaRules:
        """Returns the rules of a tool's `arguments`, or else of a JSON value."""
        layouts, rules, root = self._layouts, self._rules, _Place(frozenset({self._layouts.root}))
        types: dict[str | None, frozenset[type[Shape]]] = {}
        if listing := self._notation.listing:
            members = self._members(root)
            places = [*members.named.items(), (None, members.other)]
            types = {key: self._kinds(place) for key, place in places if place}
            start = self._listed(members, listing, types)
        else:
            start = self._object(root) if arguments else self._answer(root)
        while self._unwritten:
            name, place = self._unwritten.popleft()
            rules.written[name] = self._options(place)
        return SchemaRules(root=start, rules=rules.written, deferred=_DEFERRED, types=types, outline=outline(layouts))

    def _answer(self, root: _Place) -> str:
        """Returns the rule for a whole answer. Its bracket is markup: a model may want to start with prose instead."""
        kinds = self._kinds(root)
        if not lenient.is_bracketed(kinds):
            return self._value(root)
        options = [write(root) for kind, write in ((Array, self._array), (Object, self._object)) if kind in kinds]
        return self._rule([*options, self._words(PYTHON_WORDS if Keyword in kinds else ["null"])])

    def _value(self, place: _Place) -> str:
        """Returns the symbol for the value at `place`."""
        shapes = self._layouts.shapes(place.term)
        if self._constant(place):
            return self._rule([self._fixed(place), self._words(["null"])])
        if not any(isinstance(shape, Array | Object) for shape in shapes):
            return self._rule([self._options(place)]) if lenient.string_room(shapes) else self._value(_ANYWHERE)
        key = place.term, place.in_union and place.term != ANYTHING
        if key not in self._symbols:
            self._symbols[key] = self._rules.name()
            self._unwritten.append((self._symbols[key], _Place(frozenset({place.term}), key[1])))
        return self._symbols[key]

    def _options(self, place: _Place) -> str:
        kinds, room = self._kinds(place), lenient.string_room(self._layouts.shapes(place.term))
        options = [self._words(PYTHON_WORDS), self._rules.terminal(lenient.NUMBER)]
        if not lenient.is_bracketed(kinds):
            options += (self._quoted(lenient.text(q.alphabet, room), q) for q in self._notation.strings)
        options.append(self._array(place if Array in kinds else _ANYWHERE))
        options.append(self._object(place if Object in kinds else _ANYWHERE))
        return " | ".join(options)

    def _member(self, place: _Place) -> str:
        """Returns the rule for a key's value, where a number may be like `2,500`."""
        if self._constant(place):
            return self._value(place)
        groups = lark.repeat(f'"," {self._rules.terminal(lenient.DIGIT_GROUP)}', 1, 8)
        return self._rule([self._value(place), self._rule([f"{self._rules.terminal(lenient.NUMBER)} {groups}"])])

    def _constant(self, place: _Place) -> Keyword | Number | String | None:
        match self._layouts.shapes(place.term):
            case [Keyword() | Number() | String() as shape] if shape.constant and not place.in_union:
                return shape
        return None

    def _fixed(self, place: _Place) -> str:
        ((shape, layout),) = self._layouts.viable(place.term)
        if isinstance(shape, String) and (values := shape.values):
            return lark.either(
                self._quoted(lenient.any_spelling(values, q.alphabet), q) for q in self._notation.strings
            )
        return layout.write(self._rules)

    def _array(self, place: _Place) -> str:
        items, room = self._items(place)
        more = room and max(room - len(items), 0)
        tail = lark.repeat(f"COMMA {self._value(items[-1])}", 0, more)
        for item in reversed(items[1:]):
            tail = self._rule([f"COMMA {self._value(item)} {tail}"]) + "?"
        return self._rule([f"OPEN_ARRAY ({self._value(items[0])} {tail} COMMA?)? CLOSE_ARRAY"])

    def _items(self, place: _Place) -> tuple[list[_Place], int | None]:
        """Returns the places of an array's items, of which the last repeats, and how many items to allow."""
        cases = [(shape, layout) for shape, layout in self._layouts.viable(place.term) if isinstance(shape, Array)]
        (shape, layout), live = cases[0], self._layouts.live
        if len(cases) > 1 or len(shape.prefix) > limits.MAX_TUPLE:
            return [_ANYWHERE], None
        terms, in_union = [*shape.prefix, shape.items], place.in_union or bool(shape.deferred)
        dead = next((index for index, term in enumerate(terms) if term not in live), None)
        bounds = shape.most, dead, layout.most if isinstance(layout, SetLayout) else None
        room = lenient.room(min((bound for bound in bounds if bound is not None), default=None))
        return [_Place(frozenset({term}), in_union) if term in live else _ANYWHERE for term in terms], room

    def _object(self, place: _Place) -> str:
        members = self._members(place)
        pairs = self._pairs(members, self._notation.keys, lambda value: f"COLON {self._member(value)}")
        more = lark.repeat(f"COMMA {pairs}", 0, members.room)
        # With its brace masked after a comma, a model would make up another key.
        return self._rule([f"OPEN_OBJECT ({pairs} {more} COMMA?)? CLOSE_OBJECT"])

    def _members(self, place: _Place) -> _Members:
        cases = self._layouts.keys(place.term)
        shapes = [shape for shape in self._layouts.shapes(place.term) if isinstance(shape, Object)]
        in_union = place.in_union or len(shapes) > 1 or bool(shapes[0].deferred)
        terms: defaultdict[str, set[Term]] = defaultdict(set)
        for named, _ in cases:
            for key, term in named.items():
                terms[key].add(term)
        for named, others in (case for case in cases if case[1]):
            for key in terms.keys() - named.keys():
                terms[key].update(term for _, term in others)
        other = frozenset(term for _, others in cases for _, term in others)
        bounds = [shape.most if others else len(terms) for shape, (_, others) in zip(shapes, cases, strict=True)]
        room = None if None in bounds else lenient.room(max(filter(None, bounds), default=0))
        places = {key: _Place(frozenset(own), in_union) for key, own in terms.items()}
        for key in list(places)[limits.MAX_OPEN_KEYS :]:
            places[key] = places[key]._replace(is_followed=False)
        return _Members(places, _Place(other, in_union) if other else None, room)

    def _pairs(self, members: _Members, quotings: Sequence[Quoting], value: Callable[[_Place], str]) -> str:
        """Returns the rule for a key and what `value` writes after it. Most keys need no mention of their own."""
        other = value(members.other or _ANYWHERE)
        values = {key: value(place) for key, place in members.named.items()}
        own = {key: text for key, text in values.items() if text != other or not re.fullmatch(BARE_KEY, key)}
        pairs = [f"{self._keys(keys, quotings)} {text}" for text, keys in _grouped(own).items()]
        return self._rule([*pairs, f"{self._other_keys(own, quotings)} {other}"])

    def _keys(self, keys: Collection[str], quotings: Sequence[Quoting]) -> str:
        return lark.either(self._rules.enclosed(lenient.any_spelling(keys, q.alphabet), q) for q in quotings)

    def _other_keys(self, keys: Collection[str], quotings: Sequence[Quoting]) -> str:
        options = []
        for quoting in quotings:
            tests = [quoting.within or lenient.text(quoting.alphabet)]
            if keys and sum(map(len, keys)) <= limits.MAX_LITERAL_CHARACTERS // 10:
                tests.append(f"~{lenient.any_spelling(keys, quoting.alphabet)}")
            options.append(self._rules.enclosed(f"({' & '.join(tests)})", quoting))
        return lark.either(options)

    def _listed(self, members: _Members, listing: Listing, names: Collection[str | None]) -> str:
        """Returns the rule for arguments that are written one by one."""
        if listing.tags:
            return self._rule([self._tagged(members, listing, names)])

        def value(place: _Place) -> str:
            argument, options = self._argument(place, listing), []
            if listing.raw and argument.text:
                options.append(f"{listing.before_raw} {self._quoted(argument.text, listing.raw)}")
            return self._rule([*options, marked_up(argument.value, listing)] if argument.value else options)

        pairs = self._pairs(members, [BARE], value)
        more = lark.repeat(f"{listing.comma} {pairs}", 0, members.room)
        last_comma = "" if listing.after_value else f"({listing.comma})?"
        return self._rule([f"{listing.open} {pairs} {more} {last_comma} {listing.close}", listing.empty])

    def _tagged(self, members: _Members, listing: Listing, names: Collection[str | None]) -> str:
        named = [(key, self._argument(place, listing)) for key, place in members.named.items()]
        tracked = [(self._keys([key], [BARE]), argument) for key, argument in named[: limits.MAX_TRACKED]]
        groups = _grouped(dict(named[limits.MAX_TRACKED :]))
        loose = [(self._keys(keys, [BARE]), argument) for argument, keys in groups.items()]
        other = self._other_keys(members.named, [BARE]), self._argument(members.other or _ANYWHERE, listing)
        return TagWriter(self._rules, listing, names).write(tracked, loose, other)

    def _argument(self, place: _Place, listing: Listing) -> Argument:
        """Returns how an argument may be written. `KeyedReader` tells raw text from a value by the same rule."""
        kinds, constant = self._kinds(place), self._constant(place)
        marks_strings = listing.before_raw != listing.before_value
        if not listing.raw or lenient.is_bracketed(kinds) or isinstance(constant, Keyword | Number):
            return Argument(None, self._member(place), takes_strings=False)
        if constant and constant.values:
            text = lenient.any_spelling([*constant.values, *(() if marks_strings else ("null", "None"))], RAW_ALPHABET)
        elif kinds <= {Keyword, Number}:
            text = lenient.text(RAW_ALPHABET, limits.MAX_RAW_SCALAR)
        else:
            room = lenient.string_room(self._layouts.shapes(place.term)) if kinds <= {Keyword, String} else None
            text = lenient.text(RAW_ALPHABET, room)
        return Argument(text, self._member(place) if marks_strings else None, String in kinds)

    def _kinds(self, place: _Place) -> frozenset[type[Shape]]:
        return frozenset(type(shape) for term in place.terms for shape in self._layouts.shapes(term))

    def _quoted(self, body: str, quoting: Quoting) -> str:
        if quoting.text_close and not (quoting.close or quoting.alphabet.escapes):
            return f"{quoting.open} {self._rules.shortest(f'{body} {lark.literal(quoting.text_close)}')}"
        return self._rules.enclosed(body, quoting)

    def _words(self, words: Collection[str]) -> str:
        python = [PYTHON_WORDS[word] for word in words if self._notation.python_words]
        return self._rules.terminal(lark.one_of([*words, *python]))

    def _rule(self, options: Iterable[str]) -> str:
        """Returns the name of the rule with these options, which it adds if it is new."""
        if (body := " | ".join(options)) not in self._bodies:
            self._bodies[body] = self._rules.add(body)
        return self._bodies[body]


def _grouped(values: Mapping[str, T]) -> dict[T, list[str]]:
    """Returns the keys that have each value."""
    groups: defaultdict[T, list[str]] = defaultdict(list)
    for key, value in values.items():
        groups[value].append(key)
    return groups
