"""The layouts that write an array shape as rules."""

from collections.abc import Sequence, Set
from dataclasses import replace

from grammars import lark
from grammars.schema import limits
from grammars.schema.algebra.keywords import term_of
from grammars.schema.algebra.shapes import ANYTHING, Array, Term
from grammars.schema.emit.rules import Layout, Rules

_EMPTY = "OPEN_ARRAY CLOSE_ARRAY"


class ListLayout:
    """The layout of a tuple's items, followed by any number of like ones."""

    def __init__(self, shape: Array) -> None:
        long = len(shape.prefix) > limits.MAX_TUPLE
        self._shape = shape = replace(shape, prefix=shape.prefix[: limits.MAX_TUPLE], items=ANYTHING) if long else shape
        self._least = max([shape.least, *(wanted.least for wanted in shape.contains)])
        self._most = shape.most if (shape.most or 0) <= limits.MAX_COUNT else None
        self.parts = [*shape.prefix, shape.items]
        self.deferred = ["contains"] if shape.contains else []
        if shape.unique and shape.most not in (0, 1):
            self.deferred.append("uniqueItems")
        if long:
            self.deferred.append(f"the items after the first {limits.MAX_TUPLE}")
        if self._most != shape.most or self._least > limits.MAX_COUNT:
            self.deferred.append("the number of items")
            self._least = min(self._least, limits.MAX_COUNT)

    def viable(self, live: Set[Term]) -> bool:
        return all(term in live for term in self.parts[: self._least])

    def write(self, rules: Rules) -> str:
        length = len(self._shape.prefix)
        dead = next((index for index, term in enumerate(self.parts) if term not in rules.live), None)
        most = min((limit for limit in (dead, self._most) if limit is not None), default=None)
        if most == 0:
            return _EMPTY
        fixed = max(length, 1) if most is None else min(max(length, 1), most)
        tail = ""
        if most != fixed:
            item = f"COMMA {rules.value(self._shape.items)}"
            tail = lark.repeat(item, max(self._least - fixed, 0), None if most is None else most - fixed)
        for index in reversed(range(fixed)):
            item = f"{'COMMA ' if index else ''}{rules.value(self._shape.item(index))} {tail}"
            tail = rules.add(item) if index < self._least else f"{rules.add(item)}?"
        return f"OPEN_ARRAY {tail} CLOSE_ARRAY"


class SetLayout:
    """The layout of distinct items from a few constants, each with a bit that says it was used."""

    def __init__(self, shape: Array, constants: Sequence[Layout]) -> None:
        self._least = shape.least
        self.most = len(constants) if shape.most is None else min(shape.most, len(constants))
        self._constants = constants
        self.parts: list[Term] = []
        self.deferred = ["contains"] if shape.contains else []

    def viable(self, live: Set[Term]) -> bool:
        return self._least <= self.most

    def write(self, rules: Rules) -> str:
        if self.most == 0:
            return _EMPTY
        item, more = rules.name(), rules.name()
        options = [
            (f"{c.write(rules)} {more}::set_bit({bit})", f"bit_clear({bit})") for bit, c in enumerate(self._constants)
        ]
        rules.define_with_state(item, options)
        self.deferred += [what for constant in self._constants for what in constant.deferred]
        close, go_on = f"bit_count_ge(_, {self._least})", f"bit_count_lt(_, {self.most})"
        rules.define_with_state(more, [("CLOSE_ARRAY", close), (f"COMMA {item}::_", go_on)])
        return f"OPEN_ARRAY {item}::0" if self._least else f"OPEN_ARRAY {item}::0 | {_EMPTY}"


class ContainsLayout:
    """The layout of any number of items, of which a stated number are hits: matches of `contains`."""

    def __init__(self, shape: Array) -> None:
        (self._wanted,) = shape.contains
        self._hit = shape.items | term_of(self._wanted.subschema)
        self._miss = shape.items | term_of(-self._wanted.subschema)
        self._any = shape.items
        self.parts = [self._hit, self._miss, self._any]
        self.deferred = ["uniqueItems"] if shape.unique else []

    @staticmethod
    def fits(shape: Array) -> bool:
        if len(shape.contains) != 1 or shape.prefix or shape.most is not None:
            return False
        (wanted,) = shape.contains
        return shape.least <= wanted.least and max(wanted.least, wanted.most or 0) <= limits.MAX_COUNT

    def viable(self, live: Set[Term]) -> bool:
        return self._wanted.least == 0 or self._hit in live

    def write(self, rules: Rules) -> str:
        least, most = self._wanted.least, self._wanted.most
        miss = rules.value(self._miss) if self._miss in rules.live else None
        options = []
        if self._hit in rules.live and most != 0:
            hit = rules.value(self._hit)
            run = rules.add(f"({miss} COMMA)* {hit}" if miss else hit)
            after = rules.value(self._any) if most is None and self._any in rules.live else miss
            runs = lark.repeat(f"COMMA {run}", max(least - 1, 0), (most or least) - 1)
            options.append(f"{run} {runs} (COMMA {after})*" if after else f"{run} {runs}")
        if least == 0:
            options.append(f"({miss} (COMMA {miss})*)?" if miss else '""')
        return f"OPEN_ARRAY {lark.either(options)} CLOSE_ARRAY"
