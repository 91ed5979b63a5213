"""What a schema expects at each position in a value, in as much detail as respelling, streaming and drafting need."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from grammars.schema.algebra.shapes import ANYTHING, Array, Keyword, Number, Object, String, Term
from grammars.schema.emit.layouts import Layouts
from grammars.schema.emit.scalars import numbers

ObjectCase = tuple[Mapping[str, int], tuple[int, ...]]
"""The slots of an object's named keys, and those that its other keys may hold."""


class Slot(NamedTuple):
    """A summary of what one subschema takes. It refers to other slots by their index in the outline."""

    integers: bool
    fractions: bool
    booleans: bool
    null: bool
    choices: frozenset[str]
    """The strings that it lists."""
    other_strings: bool
    """Whether it takes strings besides `choices`."""
    bounded_strings: bool
    formats: frozenset[str | None]
    """The format of each kind of string that it takes."""
    objects: tuple[ObjectCase, ...]
    required: frozenset[str]
    """The keys that any of those cases requires."""
    always_required: frozenset[str]
    """The keys that all of them require."""
    arrays: tuple[tuple[int, ...], ...]
    """For each case, its items. The last one repeats."""


Outline = Sequence[Slot]
"""The slots of one schema, the root first."""


def outline(layouts: Layouts) -> Outline:
    """Returns a slot for each term that some value satisfies."""
    indexes = {term: index for index, term in enumerate(dict.fromkeys([layouts.root, *layouts.live]))}
    return tuple(_slot(layouts, term, indexes) for term in indexes)


def _slot(layouts: Layouts, term: Term, indexes: Mapping[Term, int]) -> Slot:
    cases = layouts.shapes(term)
    whole = [numbers.only_integers(shape) for shape in cases if isinstance(shape, Number)]
    texts = [shape for shape in cases if isinstance(shape, String)]
    arrays = [(*shape.prefix, shape.items) for shape in cases if isinstance(shape, Array)]
    required = [shape.required for shape in cases if isinstance(shape, Object)]
    return Slot(
        integers=any(whole),
        fractions=not all(whole),
        booleans=any(isinstance(shape, Keyword) and shape.values != {"null"} for shape in cases),
        null=any(isinstance(shape, Keyword) and "null" in shape.values for shape in cases),
        choices=frozenset().union(*(shape.values or () for shape in texts)),
        other_strings=any(shape.values is None for shape in texts),
        bounded_strings=any(shape != String() for shape in texts),
        formats=frozenset(min((name for name, holds in shape.formats if holds), default=None) for shape in texts),
        objects=tuple(
            ({key: indexes[part] for key, part in named.items()}, tuple(indexes[part] for _, part in others))
            for named, others in layouts.keys(term)
        ),
        required=frozenset().union(*required),
        always_required=frozenset.intersection(*required) if required else frozenset(),
        arrays=tuple(tuple(indexes.get(part, indexes[ANYTHING]) for part in items) for items in arrays),
    )


@dataclass(frozen=True)
class OutlineCursor:
    """A position in an outline: the slots of which one must fit a value. Under a union there are several."""

    outline: Outline
    indexes: frozenset[int] = frozenset({0})

    def member(self, key: str) -> Self:
        """Returns the cursor for the value of `key` in an object here."""
        found = (index for named, others in self.objects for index in ([named[key]] if key in named else others))
        return type(self)(self.outline, frozenset(found))

    def item(self, index: int) -> Self:
        """Returns the cursor for the item at `index` in an array here."""
        found = (items[min(index, len(items) - 1)] for slot in self._slots() for items in slot.arrays)
        return type(self)(self.outline, frozenset(found))

    @property
    def objects(self) -> list[ObjectCase]:
        return [case for slot in self._slots() for case in slot.objects]

    @property
    def required(self) -> frozenset[str]:
        """The keys that every object here must have."""
        keys = [slot.always_required for slot in self._slots() if slot.objects]
        return frozenset.intersection(*keys) if keys else frozenset()

    @property
    def takes_null(self) -> bool:
        return any(slot.null for slot in self._slots())

    @property
    def takes_booleans(self) -> bool:
        return any(slot.booleans for slot in self._slots())

    @property
    def takes_numbers(self) -> bool:
        return any(slot.integers or slot.fractions for slot in self._slots())

    @property
    def takes_strings(self) -> bool:
        return any(slot.choices or slot.other_strings for slot in self._slots())

    @property
    def scalars_only(self) -> bool:
        return bool(self.indexes) and not any(slot.arrays or slot.objects for slot in self._slots())

    @property
    def integers_only(self) -> bool:
        return any(slot.integers for slot in self._slots()) and not any(slot.fractions for slot in self._slots())

    @property
    def any_string(self) -> bool:
        """Whether no string is better than another here."""
        slots = list(self._slots())
        return any(slot.other_strings for slot in slots) and not any(slot.bounded_strings for slot in slots)

    @property
    def choices(self) -> list[frozenset[str]]:
        """The enums of which a string must be in one, or none if it need not."""
        return [] if any(slot.other_strings for slot in self._slots()) else [slot.choices for slot in self._slots()]

    @property
    def format(self) -> str | None:
        """The format that every string here has."""
        formats = {name for slot in self._slots() for name in slot.formats}
        return formats.pop() if len(formats) == 1 else None

    def _slots(self) -> Iterator[Slot]:
        return map(self.outline.__getitem__, self.indexes)
