"""Chooses the format in which a model writes its turns: the first that its template points to and that is proven."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

from gateway.errors import StartupError
from gateway.prompt.history import TemplateQuirks
from gateway.prompt.probing.probes import ASK, OFFER, Probes, calling
from gateway.prompt.probing.quirks import learn_history, learn_opening
from gateway.prompt.probing.round_trip import TRIAL, RoundTrip
from gateway.prompt.template import Template, TemplateRefusal
from gateway.types import Message
from grammars.formats import ANY_HOLE, CallFormat, Thinking, learning
from grammars.formats.departures import with_departures
from grammars.formats.known import FORMATS, GENERIC, format_meant_by, recognise
from grammars.formats.learning import IDS, TOOLS, ProbeCall
from grammars.turn.syntax import ModelSyntax
from grammars.vocabulary import Vocabulary

_WRAPPERS = (("<answer>", "</answer>"), ("<response>", "</response>"))
"""The tags that some models write around a reply, although their templates only mention them."""


@dataclass(frozen=True, kw_only=True)
class Findings:
    """What probing has learned of a model. `syntax.vocabulary` has the template's end tokens too."""

    syntax: ModelSyntax
    quirks: TemplateQuirks
    reason: str
    """Why this format was chosen, for the start-up log."""
    failures: tuple[str, ...]
    """The formats that were passed over, each with the turn that it could not carry."""


@dataclass(frozen=True)
class _Choice:
    """A format to try, with the quirks that it needs and the reason to try it."""

    format: CallFormat
    quirks: TemplateQuirks
    reason: str


def probe(template: Template, vocabulary: Vocabulary, forced: str | None) -> Findings:
    """Returns the findings for the first format that survives a round trip. `forced` names one to try first."""
    try:
        template.render([{"role": "user", "content": ASK.text}], [])
    except TemplateRefusal as refusal:
        raise StartupError(f"its chat template fails on a plain message: {refusal}") from None
    probes = Probes(template, vocabulary, TemplateQuirks())
    learn_opening(probes)
    probes.learn_turn()
    failures: list[str] = []
    choices = list(_choices(probes, forced))  # this finds the last of the end tokens
    for thinking, choice in product((probes.thinking, Thinking(expected=False)), choices):
        probes.format, probes.quirks = _completed(probes, choice.format), choice.quirks
        learn_history(probes)
        syntax = ModelSyntax(probes.vocabulary, probes.format, thinking)
        if not (failure := RoundTrip(probes, syntax).failure()):
            is_header = probes.text_open.strip() and not (probes.format.has_message_headers or _own_wrapper(probes))
            quirks = replace(probes.quirks, reply_open=probes.text_open if is_header else "")
            return Findings(syntax=syntax, quirks=quirks, reason=choice.reason, failures=tuple(failures))
        failures.append(f"{choice.format.name}, {choice.reason}, failed on {failure}")
    raise StartupError(f"no call format can carry its turns ({failures[-1]}); set `chat_template`")


def _choices(probes: Probes, forced: str | None) -> Iterator[_Choice]:
    """Yields the formats to try, the best first."""
    native = list(_native(probes))
    ours = replace(probes.quirks, tools="written", written_calls=True)
    if forced:
        own = [replace(choice, reason="set in the configuration") for choice in native if choice.format.name == forced]
        yield from own or [_Choice(FORMATS[forced], ours, "set in the configuration")]
    yield from native
    yield _Choice(GENERIC, ours, "as a last resort" if native else "its template writes no call that can be read back")


def _native(probes: Probes) -> Iterator[_Choice]:
    """Yields the formats that the template itself writes or points to."""
    variants = [
        replace(quirks, null_content=null, string_arguments=strings)
        for quirks in (probes.quirks, replace(probes.quirks, ids="named"))
        for strings, null in product((False, True), repeat=2)
    ]
    written = replace(probes.quirks, written_calls=True)
    for quirks in variants:
        probes.learn_calls_end(TRIAL, quirks)
    texts = [_calls_text(probes, quirks, [(TOOLS[0], {"keyone": "valueone"})]) for quirks in variants]
    known = next(filter(None, (format_meant_by(text, TOOLS[0]) for text in texts)), None)
    learned = _learned(probes, variants)
    if learned and learned.format.name in FORMATS:
        known = learned.format
    # Where calls have no marker, only the named format knows what else the model puts before them.
    needs_known = learned and known and known != learned.format and not known.follows_text
    if learned and not needs_known:
        yield learned
    if known:
        yield _Choice(known, written, "which its template misspells")
    elif not any("valueone" in text for text in texts) and probes.quirks.tools != "written":
        for hint in _hinted(probes):
            yield _Choice(hint, written, "its template takes tools, and it has this format's markers")


def _calls_text(probes: Probes, quirks: TemplateQuirks, calls: Sequence[ProbeCall]) -> str:
    text = probes.written(calling(calls), quirks)
    for opener, closer in _own_wrapper(probes):
        text = text.strip().removeprefix(opener).removesuffix(closer).strip()
    return text


def _learned(probes: Probes, variants: Sequence[TemplateQuirks]) -> _Choice | None:
    """Returns the format that is read from the template's own calls, under any of the `variants` of its quirks."""
    renders = [(partial(_calls_text, probes, quirks), quirks) for quirks in variants]
    found = [(candidate, quirks) for render, quirks in renders for candidate in learning.candidates(render)]
    # A template that wants its arguments as text prints an object as Python does. That is not the model's way.
    for candidate, quirks in sorted(found, key=lambda entry: "{'" in "".join(entry[0].argument_markup)):
        if probes.text_open.strip() and not _own_wrapper(probes):
            candidate = replace(candidate, text_open=probes.text_open, text_close=probes.text_close)
        calls = TRIAL[: 2 if candidate.next else 1]
        empty_text = candidate.has_message_headers and candidate.first[0].startswith(candidate.text_open)
        round_trip = RoundTrip(probes, ModelSyntax(probes.vocabulary, candidate, probes.thinking))
        if not empty_text and round_trip.reads_calls(_calls_text(probes, quirks, calls), calls):
            return _Choice(recognise(candidate), quirks, "read back from its template")
    return None


def _hinted(probes: Probes) -> list[CallFormat]:
    """Returns the format, if any, that the prompt or tokenizer points to, for a template that writes no calls."""
    prompt, controls = probes.render([ASK], OFFER, True), probes.vocabulary.controls.keys()
    marked = [known for known in FORMATS.values() if known.follows_text]
    stems = {known: "".join(ANY_HOLE.split(known.first[0])[0].split()).removesuffix('"') for known in marked}
    taught = [known for known, stem in stems.items() if stem != known.trigger and stem in "".join(prompt.split())]
    own_tokens = [known for known in FORMATS.values() if known.markers and known.markers <= controls]
    named = [known for known in marked if known.markers == {known.trigger} and known.trigger in prompt]
    return [*taught, *sorted(own_tokens, key=lambda known: known.trigger not in prompt), *named][:1]


def _own_wrapper(probes: Probes) -> list[tuple[str, str]]:
    """Returns the pair of tags, if any, that the template writes around a text. Unlike a header, it is optional."""
    tag = re.fullmatch(r"<(\w+)>", probes.text_open.strip())
    return [(tag[0], probes.text_close)] if tag and probes.text_close == f"</{tag[1]}>" else []


def _completed(probes: Probes, format_: CallFormat) -> CallFormat:
    """Returns `format_` with the markup that this template puts around a text, and with its known departures."""
    if format_.has_message_headers:
        return with_departures(format_)
    result = probes.after_ask(calling(TRIAL[:1]), Message("tool", "done", call_id=IDS[0]), tools=OFFER)
    mentioned = [tags for tags in _WRAPPERS if tags[0] in probes.template.source and tags[0] not in result]
    wrappers = tuple(dict.fromkeys([*_own_wrapper(probes), *mentioned, *format_.wrappers]))
    text_open = probes.text_open if probes.text_open.isspace() else ""
    is_closed = not (probes.vocabulary.split_text(probes.text_close)[0] or _own_wrapper(probes))
    text_close = probes.text_close if is_closed else ""
    return with_departures(replace(format_, text_open=text_open, text_close=text_close, wrappers=wrappers))
