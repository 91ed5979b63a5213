"""Lenient arguments, in a format that has a plain-text tag for each.

Models do not always close a raw value as their template does, and a value may itself hold tags:

    <parameter=path>                  the closer is left out
    a.txt
    <parameter=content>
    use <parameter=x></parameter>     no parameter is called x, so this is text
    </parameter>

So raw text runs up to the next opening tag, whatever closers it holds. If that tag names a parameter
that is still unwritten, the parameter follows. Otherwise the text goes on. `grammars.turn.read.tags`
reads by the same rule.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from grammars import lark
from grammars.schema.algebra.shapes import String, Term
from grammars.schema.emit import lenient
from grammars.schema.emit.objects import Entry
from grammars.schema.emit.rules import Rules
from grammars.schema.notation import BARE, RAW_ALPHABET, Listing, Tags

KEY_ENDS = r'\n<>"'
"""The characters that end a key, and so show that a tag names no parameter."""


@dataclass(frozen=True)
class ArgumentValue:
    """What an argument may be: raw text of these shapes, or else something that the expression `other` writes."""

    strings: Sequence[String]
    other: str | None


class TagWriter:
    """A writer of tagged arguments. `names` holds every key that the schema lists, and None if it takes others too."""

    def __init__(
        self, rules: Rules, listing: Listing, names: Collection[str | None], value: Callable[[Term], ArgumentValue]
    ) -> None:
        assert listing.tags
        self._rules = rules
        self._listing = listing
        self._tags: Tags = listing.tags
        self._names = names
        self._value = value

    def write(self, tracked: list[Entry], loose: list[Entry], required: int, deferred: list[str]) -> str:
        """Returns an expression for the arguments. Each of `tracked` has a bit. The first `required` are needed."""
        rules, listing, tags = self._rules, self._listing, self._tags
        if not (tracked or loose):
            return listing.empty
        member, after_value, after_tag, more_text = (rules.name() for _ in range(4))
        any_opener = lark.either(map(self._opener, dict.fromkeys((tags.before_value, tags.before_string))))
        members: list[tuple[str, str | None]] = []
        strays: list[tuple[str, str | None]] = []
        for bit, (names, term) in enumerate([*tracked, *loose]):
            key = rules.string(names, [BARE], deferred, key=True)
            state, unwritten = (f"set_bit({bit})", f"bit_clear({bit})") if bit < len(tracked) else ("_", None)
            options = self._argument(self._value(term), f"{after_value}::{state}", f"{after_tag}::{state}")
            members += [(f"{key} {option}", unwritten) for option in options]
            if unwritten:
                strays.append((f"{key} {any_opener} {more_text}::_", f"bit_set({bit})"))
        if None not in self._names:
            known = lark.one_of(name for name in self._names if name is not None)
            unknown = rules.terminal(f"(/[^{KEY_ENDS}]*/ & ~{known}) /[{KEY_ENDS}]/")
            strays.append((f"{unknown} {more_text}::_", None))
        present = f"is_ones([0:{min(required, len(tracked))}])" if required else None
        unwritten = None if loose else f"not(is_ones([0:{len(tracked)}]))"
        rules.define_with_state(member, members)
        rules.define_with_state(after_value, [(listing.close, present), (f"{listing.comma} {member}::_", unwritten)])
        rules.define_with_state(after_tag, members + strays)
        rules.define_with_state(more_text, [(text, None) for text in self._text(lark.ANY_TEXT, f"{after_tag}::_")])
        return f"{listing.open} {member}::0" if required else f"{listing.open} {member}::0 | {listing.empty}"

    def _argument(self, value: ArgumentValue, after_value: str, after_tag: str) -> list[str]:
        tags, rules = self._tags, self._rules
        closer = f"{rules.terminal(lark.one_of([tags.closer, tags.closer.lstrip()]))}?"
        options = []
        if value.other:
            options.append(f"{self._opener(tags.before_value)} {value.other} {closer} {after_value}")
        for shape in value.strings:
            opener, (body, _) = self._opener(tags.before_string), lenient.content(shape, RAW_ALPHABET, rules.mode)
            if shape.constant:
                text = rules.terminal(body) if any(shape.values or ()) else ""
                options.append(f"{opener} {text} {closer} {after_value}")
            else:
                options += [f"{opener} {text}" for text in self._text(body, after_tag)]
        return options

    def _opener(self, markup: str) -> str:
        """Returns a terminal for `markup`, with or without the line end that the template writes after it."""
        return self._rules.terminal(lark.one_of([markup, markup.rstrip()]))

    def _text(self, body: str, after_tag: str) -> list[str]:
        """Returns the options for raw text up to the next opening tag, or up to the call's end.

        The call may end there with a required key unwritten: masked, its closing markup would go into the text.
        """
        tags, rules = self._tags, self._rules
        # Text that has used up its room can still be closed in the usual way.
        closed = f"{body} {lark.literal(tags.closer)}?"
        tag, close = (lark.one_of([markup, markup.strip()]) for markup in (tags.separator, tags.close))
        options = [f"{rules.shortest(f'{closed} {tag}')} {after_tag}"]
        if tags.close_control:
            options.append(f"{rules.terminal(f'{closed} {close}?')} {tags.close_control}")
        else:
            options.append(rules.shortest(f"{closed} {close}"))
        if tags.first_closing_tag:  # with its end of turn masked there, a model would write on inside the value
            options.append(rules.terminal(rf"{closed} {lark.literal(tags.first_closing_tag)} /\n?/"))
        return options
