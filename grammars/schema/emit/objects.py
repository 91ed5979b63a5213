"""An object shape as rules: keys in any order, each once, the required ones present."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from itertools import combinations

from grammars import lark
from grammars.schema import limits
from grammars.schema.algebra import shapes
from grammars.schema.algebra.combinators import Algebra
from grammars.schema.algebra.shapes import ANYTHING, Object, String, Term
from grammars.schema.emit.rules import Braces, Rules
from grammars.schema.emit.scalars import strings

Entry = tuple[String, Term]
"""A set of keys, and the term for their value."""


class ObjectLayout:
    """The layout of an object. With `closed`, keys that the shape does not name are left out even if it allows them."""

    def __init__(self, shape: Object, algebra: Algebra, closed: bool) -> None:
        self._shape = shape
        self._closed = closed
        names = [case for case in algebra.union(shape.names) if isinstance(case, String)]
        self.deferred = ["propertyNames"] if any(case.deferred for case in names) else []
        # Names from an enum are few enough to be tracked like listed keys.
        keys = [*shape.by_key, *sorted({key for case in names for key in case.values or ()} - shape.by_key.keys())]
        allowed = [key for key in keys if not shape.names or any(case.admits(key) for case in names)]
        self._members = {key: shape.value(key) for key in sorted(allowed, key=lambda key: key not in shape.required)}
        self._extras = list(self._other_keys([case for case in names if case.values is None]))
        self._least, self._most = shape.least, shape.most
        self.parts = [*self._members.values(), *(term for _, term in self._extras)]

    def _other_keys(self, names: Sequence[String]) -> Iterator[Entry]:
        """Yields each kind of unlisted key with its value. Of many patterns, only one that a key matches applies."""
        patterns = self._shape.patterns
        exact = len(patterns) <= limits.MAX_KEY_PATTERNS
        for count in range(len(patterns) + 1 if exact else 2):
            for matched in combinations(patterns, count):
                tests = frozenset((p, p in matched) for p in patterns if exact or p in matched or not matched)
                region = String(patterns=tests, excluded=frozenset(self._shape.by_key))
                term = self._shape.other_value(list(matched)) if exact or not matched else self._one_pattern(*matched)
                if not shapes.contradictory(term):
                    yield from ((key, term) for name in names if (key := region.meet(name)))

    def _one_pattern(self, pattern: str) -> Term:
        return ANYTHING.union(*(t for others in self._shape.others for p, t in others.patterns if p == pattern))

    def viable(self, live: Set[Term]) -> bool:
        keys = {key for key, term in self._members.items() if term in live}
        return self._shape.required <= keys and (len(keys) >= self._shape.least or bool(self._live_extras(live)))

    def _live_extras(self, live: Set[Term]) -> list[Entry]:
        return [(key, term) for key, term in self._extras if term in live and strings.content(key)[0]]

    def keys(self, live: Set[Term]) -> tuple[dict[str, Term], list[Entry]]:
        """Returns what may be written: the named keys, the required ones first, and each kind of other key."""
        shape = self._shape
        members = {key: term for key, term in self._members.items() if term in live}
        if self._most == len(shape.required):
            return {key: term for key, term in members.items() if key in shape.required}, []
        if self._closed and len(members) >= shape.least:
            return members, []
        return members, self._live_extras(live)

    def _entries(self, rules: Rules) -> tuple[list[Entry], list[Entry]]:
        """Returns the keys whose presence a rule can track, and the others."""
        named, loose = self.keys(rules.live)
        members = list(named.items())
        if loose and len(self._shape.patterns) > limits.MAX_KEY_PATTERNS:
            self.deferred.append("patternProperties")
        if loose and self._least > len(self._shape.required) + 1:  # a repeated key would count twice
            self.deferred.append("minProperties")
        if len(members) > limits.MAX_TRACKED:
            self.deferred.append(f"presence and uniqueness of keys after the first {limits.MAX_TRACKED}")
            loose += self._untracked(members[limits.MAX_TRACKED :], rules)
        return [(String(values=frozenset({key})), term) for key, term in members[: limits.MAX_TRACKED]], loose

    def write(self, rules: Rules, braces: Braces | None = None) -> str:
        braces = braces or rules.braces()
        tracked, loose = ([braces.pair(*entry, self.deferred) for entry in group] for group in self._entries(rules))
        if not (tracked or loose):
            return braces.empty
        body = self._any_order(tracked, loose, rules, braces) if tracked else self._map(loose, rules, braces)
        if self._shape.required or self._least:
            return f"{braces.open} {body}"
        return f"{braces.open} {body} | {braces.empty}"

    def _untracked(self, members: list[tuple[str, Term]], rules: Rules) -> list[Entry]:
        by_value: defaultdict[str, list[tuple[str, Term]]] = defaultdict(list)
        for key, term in members:
            by_value[rules.value(term)].append((key, term))
        groups = list(by_value.values())
        if len(groups) > limits.MAX_OPEN_KEYS:
            rest = [(key, ANYTHING) for group in groups[limits.MAX_OPEN_KEYS :] for key, _ in group]
            groups[limits.MAX_OPEN_KEYS :] = [rest]
            self.deferred.append(f"the values of keys after the first {limits.MAX_OPEN_KEYS}")
        return [(String(values=frozenset(key for key, _ in group)), group[0][1]) for group in groups]

    def _map(self, pairs: list[str], rules: Rules, braces: Braces) -> str:
        least, most = self._least, self._most
        if max(least, most or 0) > limits.MAX_COUNT:
            self.deferred.append("the number of keys")
            least, most = 1, None
        pair = rules.add(" | ".join(pairs))
        more = lark.repeat(f"{braces.comma} {pair}", max(least - 1, 0), most and most - 1)
        return f"{pair} {more} {braces.close}"

    def _any_order(self, tracked: list[str], loose: list[str], rules: Rules, braces: Braces) -> str:
        """Writes the members in any order, under a rule whose parameter remembers those written.

        It has one bit for each tracked key, the required ones first. Above them is a count of the optional keys.
        """
        shape, size = self._shape, len(tracked)
        required = min(len(shape.required), size)
        least = max(self._least - required, 0)
        most = None if self._most is None or (not loose and self._most >= size) else self._most - required
        counted = bool(least) or most is not None
        width = max(least, most or 0).bit_length()
        if counted and (size + width > limits.MAX_TRACKED or size == limits.MAX_TRACKED):
            self.deferred.append("the number of keys")
            least, most, counted = 0, None, False
        counter = f"[{size}:{size + max(width, 1)}]"
        present = f"is_ones([0:{required}])" if required else None

        def room(uncounted: int) -> str | None:
            return None if most is None else f"lt({counter}, {max(most - uncounted, 0)})"

        def after_pair(uncounted: int) -> str:
            # A comma is allowed only while some key can follow it.
            go_on = _both(None if loose else f"not(is_ones([0:{size}]))", room(uncounted))
            go_on = f"or(not({present}), {go_on})" if present and most is not None else go_on
            close = _both(present, f"ge({counter}, {least - uncounted})" if least > uncounted else None)
            state = f"incr({counter})" if uncounted else "_"
            name = rules.name()
            rules.define_with_state(name, [(braces.close, close), (f"{braces.comma} {member}::{state}", go_on)])
            return name

        # A reference changes the parameter in one way only, so an optional key is counted at the next comma.
        member = rules.name()
        after_required = after_pair(0)
        after_optional = after_pair(1) if counted else after_required
        options = [
            (f"{pair} {after_required}::set_bit({bit})", f"bit_clear({bit})")
            if bit < required
            else (f"{pair} {after_optional}::set_bit({bit})", _both(f"bit_clear({bit})", room(0)))
            for bit, pair in enumerate(tracked)
        ]
        rules.define_with_state(member, [*options, *((f"{pair} {after_optional}::_", room(0)) for pair in loose)])
        return f"{member}::0"


def _both(a: str | None, b: str | None) -> str | None:
    return f"and({a}, {b})" if a and b else a or b


def share_keys(cases: Sequence[Object], algebra: Algebra) -> list[Object]:
    """Lets each case of a union take the keys of those it can overlap, which closing it would forbid."""
    shared = []
    for case in cases:
        fellows = [other for other in cases if other is not case and not algebra.disjoint(case, other)]
        added = {
            key: case.value(key) | term
            for other in fellows
            for key, term in other.properties
            if key not in case.by_key and not shapes.contradictory(term)
        }
        shared.append(replace(case, properties=(*case.properties, *added.items())))
    return shared
