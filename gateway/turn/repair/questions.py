"""The two questions that a judge is asked, with their examples and their test. All cases are model-written."""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.types import Message

Case = tuple[str, str, str]


@dataclass(frozen=True, kw_only=True, eq=False)
class Question:
    """A yes-or-no question about a case, which is three texts. Values in a case are JSON."""

    instruction: str
    form: str
    examples: Sequence[tuple[Case, str]]
    allowing_answer: str
    """The answer that lets a repair through."""
    to_allow: Sequence[Case]
    to_refuse: Sequence[Case]
    """With `to_allow`, the cases on which a model is tested."""

    def messages(self, case: Sequence[str]) -> list[Message]:
        """Returns the conversation that asks about `case`. All but its last message is the same for every case."""
        messages = [Message("system", self.instruction)]
        for example, answer in self.examples:
            messages += (Message("user", self.form.format(*example)), Message("assistant", answer))
        return [*messages, Message("user", self.form.format(*case))]


IS_SAME = Question(
    instruction="You compare two values of a field. Answer yes if they name exactly the same thing, and differ only "
    "in wording, code or format. Answer no if the new value is a different thing, however similar.",
    form="Field: {}\nOld value: {}\nNew value: {}\nDo they mean the same?",
    examples=[
        (("country", '"Japan"', '"JP"'), "yes"),
        (("country", '"Ireland"', '"IS"'), "no"),
        (("speed", '"quick"', '"fast"'), "yes"),
        (("access", '"read-only"', '"write"'), "no"),
        (("animal", '"wolf"', '"dog"'), "no"),
        (("language", '"Deutsch"', '"de"'), "yes"),
        (("action", '"suspend"', '"remove"'), "no"),
        (("ticket", '"#5521"', '"TCK-5521"'), "yes"),
    ],
    allowing_answer="yes",
    to_allow=[
        ("vehicle", '"automobile"', '"car"'),
        ("order", '"descending"', '"desc"'),
        ("furniture", '"couch"', '"sofa"'),
        ("state", '"California"', '"CA"'),
        ("frequency", '"every year"', '"annually"'),
    ],
    to_refuse=[
        ("vehicle", '"van"', '"car"'),
        ("state", '"Mississippi"', '"MI"'),
        ("frequency", '"biweekly"', '"weekly"'),
        ("action", '"hide"', '"delete"'),
        ("airport", '"Gatwick"', '"LHR"'),
        ("role", '"moderator"', '"admin"'),
        ("colour", '"navy"', '"black"'),
    ],
)

IS_OWN = Question(
    instruction="An assistant filled in a field for a user's request. Answer yes if the value comes from the request: "
    "the user stated it, or it follows from the user's words. Answer no if the assistant picked it by itself, as a "
    "default.",
    form="Request: {}\nField: {}\nValue: {}\nDoes the value come from the request?",
    examples=[
        (('"Show me recent photos of the garden."', "count", "40"), "no"),
        (('"Reserve the hall for a week."', "days", "7"), "yes"),
        (('"Why did invoice 30 fail?"', "retries", "30"), "no"),
        (('"Mach es doppelt so laut."', "gain", "2"), "yes"),
        (('"Give it the length of a marathon."', "km", "42.2"), "yes"),
        (('"Summarize this article."', "max_words", "300"), "no"),
        (('"Connect over SSH."', "port", "22"), "yes"),
        (('"Export the contacts."', "file_format", '"xlsx"'), "no"),
        (('"Send it so that it arrives tonight."', "shipping", '"same_day"'), "yes"),
    ],
    allowing_answer="no",
    to_allow=[
        ('"Draw a lighthouse."', "steps", "150"),
        ('"Who wrote this song?"', "max_sources", "40"),
        ('"Back up the database."', "compression", '"lzma"'),
        ('"Read me the news."', "voice", '"nova"'),
        ('"Plot the sales by region."', "dpi", "600"),
    ],
    to_refuse=[
        ('"Boil the water."', "celsius", "100"),
        ('"I need eggs, a dozen will do."', "count", "12"),
        ('"Show the oldest ones first."', "order", '"ascending"'),
        ('"Keep the logs for a year."', "retention_days", "365"),
        ('"Prenota per venti persone."', "seats", "20"),
        ('"Nobody but me may see it."', "visibility", '"private"'),
        ('"Serve it over HTTPS."', "port", "443"),
    ],
)
