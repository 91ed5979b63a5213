"""Lenient arguments, in a format that has a plain-text tag for each.

Models do not always close a raw value as their template does, and a value may itself hold tags:

    <parameter=path>                  the closer is left out
    a.txt
    <parameter=content>
    use <parameter=x></parameter>     no parameter is called x, so this is text
    </parameter>

So raw text runs up to the next opening tag, whatever closers it holds. If that tag names a parameter
that is still unwritten, the parameter follows. Otherwise the text goes on. `grammars.turn.read.tags`
reads by the same rule. Where no string is valid, as for a number, raw text ends at any opening tag.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from grammars import lark
from grammars.schema.emit.rules import Rules
from grammars.schema.notation import Listing, Tags

KEY_ENDS = r'\n<>"'
"""The characters that end a key, and so show that a tag names no parameter."""


@dataclass(frozen=True)
class Argument:
    """The ways to write an argument's value, as expressions: as raw `text`, or as a `value` of the notation."""

    text: str | None
    value: str | None
    takes_strings: bool


class TagWriter:
    """A writer of tagged arguments. `names` holds every key that the schema lists, and None if it takes others too."""

    def __init__(self, rules: Rules, listing: Listing, names: Collection[str | None]) -> None:
        assert listing.tags
        self._rules = rules
        self._listing = listing
        self._tags: Tags = listing.tags
        self._names = names
        self._member, self._after_value, self._after_tag = (rules.name() for _ in range(3))
        self._arguments: dict[Argument, str] = {}

    def write(
        self,
        tracked: Sequence[tuple[str, Argument]],
        loose: Sequence[tuple[str, Argument]],
        other: tuple[str, Argument],
    ) -> str:
        """Returns an expression for the arguments, from pairs of an expression for some keys and their argument.

        Each of `tracked` has a bit that says it was written. `other` is for the keys that the schema does not list.
        """
        rules, listing, tags = self._rules, self._listing, self._tags
        more_text = rules.name()
        any_opener = lark.either(map(self._opener, dict.fromkeys((tags.before_value, tags.before_string))))
        members: list[str] = []
        after_tag: list[tuple[str, str | None]] = []
        for bit, (key, argument) in enumerate(tracked):
            members.append(member := f"{key} {self._argument(argument, f'set_bit({bit})')}")
            after_tag += [(member, f"bit_clear({bit})"), (f"{key} {any_opener} {more_text}::_", f"bit_set({bit})")]
        *listed, unlisted = (f"{key} {self._argument(argument, '_')}" for key, argument in (*loose, other))
        after_tag += [(member, None) for member in (*listed, unlisted if None in self._names else "") if member]
        if None not in self._names:
            known = f" & ~{lark.one_of(filter(None, self._names))}" if any(self._names) else ""
            unknown = rules.terminal(f"(/[^{KEY_ENDS}]*/{known}) /[{KEY_ENDS}]/")
            after_tag.append((f"{unknown} {more_text}::_", None))
        rules.define_with_state(self._member, [(member, None) for member in (*members, *listed, unlisted)])
        after_value = [listing.close, f"{listing.comma} {self._member}::_"]
        rules.define_with_state(self._after_value, [(option, None) for option in after_value])
        rules.define_with_state(self._after_tag, after_tag)
        texts = self._text(lark.ANY_TEXT, f"{self._after_tag}::_")
        rules.define_with_state(more_text, [(text, None) for text in texts])
        return f"{listing.open} {self._member}::0 | {listing.empty}"

    def _argument(self, argument: Argument, state: str) -> str:
        """Returns the rule for all that follows a key, which it enters with the parameter `state`."""
        tags, rules, options = self._tags, self._rules, []
        if argument.value:
            closer = rules.terminal(lark.one_of([tags.closer, tags.closer.lstrip()]))
            options.append(f"{self._opener(tags.before_value)} {argument.value} {closer}? {self._after_value}::_")
        if argument.text:
            after_tag = self._after_tag if argument.takes_strings else self._member
            opener = self._opener(tags.before_string)
            options += [f"{opener} {text}" for text in self._text(argument.text, f"{after_tag}::_")]
        if argument not in self._arguments:
            self._arguments[argument] = rules.name()
            rules.define_with_state(self._arguments[argument], [(option, None) for option in options])
        return f"{self._arguments[argument]}::{state}"

    def _opener(self, markup: str) -> str:
        """Returns a terminal for `markup`, with or without the line end that the template writes after it."""
        return self._rules.terminal(lark.one_of([markup, markup.rstrip()]))

    def _text(self, body: str, after_tag: str) -> list[str]:
        """Returns the options for raw text up to the next opening tag, or up to the call's end."""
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
