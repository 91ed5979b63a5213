"""Sets of JSON values of one type, and their intersections. A schema is a union of such shapes.

A shape's `deferred` lists the constraints that were dropped from it, so a shape is never too small.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Generic, Self, TypeVar

from grammars.schema.emit.scalars import string_formats
from grammars.schema.normalize import regex

T = TypeVar("T")

Term = frozenset[int]
"""Subschemas that all apply to one value, by number. A negative number means that one must fail."""
ANYTHING: Term = frozenset()
NOTHING: Term = frozenset({-1})


@dataclass(frozen=True, kw_only=True)
class _Shape:
    """The base of every shape."""

    deferred: frozenset[str] = frozenset()

    def deferring(self, constraints: Iterable[str]) -> Self:
        """Returns a copy that also leaves `constraints` to the validator."""
        return replace(self, deferred=self.deferred.union(constraints))


@dataclass(frozen=True, kw_only=True)
class Keyword(_Shape):
    """A set of the values `null`, `true` and `false`."""

    values: frozenset[str] = frozenset({"null", "true", "false"})
    constant: bool = False
    """Whether the one value comes from `const`."""

    def meet(self, other: Self) -> Self | None:
        values = self.values & other.values
        constant, deferred = self.constant or other.constant, self.deferred | other.deferred
        return replace(self, values=values, constant=constant, deferred=deferred) if values else None


@dataclass(frozen=True, kw_only=True)
class _Scalar(_Shape, ABC, Generic[T]):
    """A shape whose members can be listed. Once they are, the list stands in place of every other constraint."""

    values: frozenset[T] | None = None
    excluded: frozenset[T] = frozenset()
    constant: bool = False
    """Whether the one value comes from `const`. A lenient grammar fixes that, but not an enum with one value left."""

    def meet(self, other: Self) -> Self | None:
        return replace(
            self._within_bounds_of(other),
            values=_common(self.values, other.values),
            excluded=self.excluded | other.excluded,
            constant=self.constant or other.constant,
            deferred=self.deferred | other.deferred,
        ).checked()

    def checked(self) -> Self | None:
        """Returns this shape without the listed values that break its bounds, or None if it is empty."""
        if self.values is None:
            return None if self._impossible() else self
        values = frozenset(filter(self.admits, self.values))
        return type(self)(values=values, constant=self.constant, deferred=self.deferred) if values else None

    def admits(self, value: T) -> bool:
        return (self.values is None or value in self.values) and value not in self.excluded and self._fits(value)

    @abstractmethod
    def _within_bounds_of(self, other: Self) -> Self: ...

    @abstractmethod
    def _impossible(self) -> bool: ...

    @abstractmethod
    def _fits(self, value: T) -> bool: ...


@dataclass(frozen=True, kw_only=True)
class Number(_Scalar[Fraction]):
    """A set of numbers.

    A bound is a value and a nudge: (1, 1) is just above 1, (1, -1) just below, and (1, 0) is 1 itself.
    """

    low: tuple[Fraction, int] | None = None
    high: tuple[Fraction, int] | None = None
    step: Fraction | None = None
    not_steps: frozenset[Fraction] = frozenset()

    def _within_bounds_of(self, other: Self) -> Self:
        steps = [step for step in (self.step, other.step) if step]
        step = Fraction(math.lcm(*(s.numerator for s in steps)), math.gcd(*(s.denominator for s in steps)) or 1)
        return replace(
            self,
            low=max(filter(None, (self.low, other.low)), default=None),
            high=min(filter(None, (self.high, other.high)), default=None),
            step=step if steps else None,
            not_steps=self.not_steps | other.not_steps,
        )

    def _impossible(self) -> bool:
        if self.step and any(self.step % step == 0 for step in self.not_steps):
            return True
        return bool(self.low and self.high and self.low > self.high)

    def _fits(self, value: Fraction) -> bool:
        return (
            (self.low or (value, 0)) <= (value, 0) <= (self.high or (value, 0))
            and not (self.step and value % self.step)
            and all(value % step for step in self.not_steps)
        )


@dataclass(frozen=True, kw_only=True)
class String(_Scalar[str]):
    """A set of strings. Each of `patterns` and `formats` comes with whether it must hold or must fail."""

    least: int = 0
    most: int | None = None
    patterns: frozenset[tuple[str, bool]] = frozenset()
    formats: frozenset[tuple[str, bool]] = frozenset()

    def _within_bounds_of(self, other: Self) -> Self:
        return replace(
            self,
            least=max(self.least, other.least),
            most=_lower(self.most, other.most),
            patterns=self.patterns | other.patterns,
            formats=self.formats | other.formats,
        )

    def _impossible(self) -> bool:
        contradicts = any(
            (name, not holds) in tests for tests in (self.patterns, self.formats) for name, holds in tests
        )
        return contradicts or _crossed(self.least, self.most)

    def _fits(self, value: str) -> bool:
        return (
            len(value) >= self.least
            and not _crossed(len(value), self.most)
            and all(regex.matcher(pattern)(value) == holds for pattern, holds in self.patterns)
            and all(string_formats.validator(name).is_valid(value) == holds for name, holds in self.formats)
        )


@dataclass(frozen=True)
class Contains:
    """How many of an array's items must match the subschema with this number."""

    subschema: int
    least: int
    most: int | None


@dataclass(frozen=True, kw_only=True)
class Array(_Shape):
    """A set of arrays, whose leading items match `prefix` and whose other items match `items`."""

    prefix: tuple[Term, ...] = ()
    items: Term = ANYTHING
    least: int = 0
    most: int | None = None
    unique: bool = False
    contains: frozenset[Contains] = frozenset()

    def item(self, index: int) -> Term:
        return self.prefix[index] if index < len(self.prefix) else self.items

    def meet(self, other: Self) -> Self | None:
        return replace(
            self,
            prefix=tuple(self.item(i) | other.item(i) for i in range(max(len(self.prefix), len(other.prefix)))),
            items=self.items | other.items,
            least=max(self.least, other.least),
            most=_lower(self.most, other.most),
            unique=self.unique or other.unique,
            contains=self.contains | other.contains,
            deferred=self.deferred | other.deferred,
        ).checked()

    def checked(self) -> Self | None:
        """Returns this shape, or None if its counts contradict each other."""
        crossed = any(_crossed(wanted.least, _lower(wanted.most, self.most)) for wanted in self.contains)
        return None if crossed or _crossed(self.least, self.most) else self


@dataclass(frozen=True)
class OtherKeys:
    """What one schema asks of the keys that it does not list."""

    patterns: tuple[tuple[str, Term], ...] = ()
    otherwise: Term = ANYTHING

    def term(self, matched: Iterable[str]) -> Term:
        """Returns the term for the value of a key that matches just the patterns in `matched`."""
        terms = [term for pattern, term in self.patterns if pattern in matched]
        return ANYTHING.union(*terms) if terms else self.otherwise


@dataclass(frozen=True, kw_only=True)
class Object(_Shape):
    """A set of objects.

    Every required key is among `properties`, where a key's term already includes what `others` asks of it.
    """

    properties: tuple[tuple[str, Term], ...] = ()
    others: frozenset[OtherKeys] = frozenset()
    required: frozenset[str] = frozenset()
    names: Term = ANYTHING
    least: int = 0
    most: int | None = None
    listed: bool = False
    """Whether the schema lists its properties."""
    open: bool = False
    """Whether the schema says something of other keys."""

    @cached_property
    def by_key(self) -> dict[str, Term]:
        return dict(self.properties)

    @cached_property
    def patterns(self) -> list[str]:
        return sorted({pattern for others in self.others for pattern, _ in others.patterns})

    def value(self, key: str) -> Term:
        if key in self.by_key:
            return self.by_key[key]
        return self.other_value([pattern for pattern in self.patterns if regex.matcher(pattern)(key)])

    def other_value(self, matched: list[str]) -> Term:
        """Returns the term for the value of an unlisted key that matches just the patterns in `matched`."""
        return ANYTHING.union(*(others.term(matched) for others in self.others))

    def meet(self, other: Self) -> Self | None:
        return replace(
            self,
            properties=tuple((key, self.value(key) | other.value(key)) for key in self.by_key | other.by_key),
            others=self.others | other.others,
            required=self.required | other.required,
            names=self.names | other.names,
            least=max(self.least, other.least),
            most=_lower(self.most, other.most),
            listed=self.listed or other.listed,
            open=self.open or other.open,
            deferred=self.deferred | other.deferred,
        ).checked()

    def checked(self) -> Self | None:
        """Returns this shape, or None if it forbids a required key or its counts contradict each other."""
        forbidden = any(contradictory(self.by_key[key]) for key in self.required)
        return None if forbidden or _crossed(max(self.least, len(self.required)), self.most) else self


Shape = Keyword | Number | String | Array | Object
EVERYTHING: tuple[Shape, ...] = (Keyword(), Number(), String(), Array(), Object())


def meet(a: Shape, b: Shape) -> Shape | None:
    """Returns the intersection of two shapes, or None if it is plainly empty."""
    return a.meet(b) if type(a) is type(b) else None  # type: ignore[arg-type]


def contradictory(term: Term) -> bool:
    """Whether `term` holds `false`, or a subschema beside its own negation."""
    return term >= NOTHING or any(-number in term for number in term)


def _crossed(least: int, most: int | None) -> bool:
    return most is not None and least > most


def _lower(a: int | None, b: int | None) -> int | None:
    return b if a is None else a if b is None else min(a, b)


def _common(a: frozenset[T] | None, b: frozenset[T] | None) -> frozenset[T] | None:
    return b if a is None else a if b is None else a & b
