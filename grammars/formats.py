"""How a model writes its calls. One description gives both the grammar and the reader."""

import json
import re
from dataclasses import dataclass

from grammars import lark
from grammars.vocabulary import Vocabulary

_JSON_STRING = rb'"(?:[^"\\]++|\\.)*+"'


@dataclass(frozen=True)
class CallFormat:
    """A call is `open`, `before_name`, the name as a JSON string, `before_arguments`, the arguments, then `close`."""

    name: str
    open: str
    before_name: str
    before_arguments: str
    close: str
    separator: str
    markers: tuple[str, ...]
    """Call markup, which text may not contain."""

    def write(self, name: str, arguments: str) -> str:
        quoted = json.dumps(name, ensure_ascii=False)
        return f"{self.open}{self.before_name}{quoted}{self.before_arguments}{arguments}{self.close}"

    def lark(self, arguments: dict[str, str], vocabulary: Vocabulary) -> str:
        """The grammar of one call, given the rule for each tool's arguments."""
        choices = lark.either(
            f"{lark.json_string(name)} {lark.literal(self.before_arguments)} {rule}" for name, rule in arguments.items()
        )
        return f"{vocabulary.lark(self.open + self.before_name)} {choices} {vocabulary.lark(self.close)}"

    def pattern(self, vocabulary: Vocabulary) -> re.Pattern[bytes]:
        """Matches one whole call in decoded output. Strings are skipped, so a marker inside one ends nothing."""
        head, middle, close = (
            re.escape(vocabulary.spell(part))
            for part in (self.open + self.before_name, self.before_arguments, self.close)
        )
        return re.compile(head + b"(" + _JSON_STRING + b")" + middle + b"((?:" + _JSON_STRING + b'|[^"])*?)' + close)


HERMES = CallFormat(
    name="hermes",
    open="<tool_call>",
    before_name='\n{"name": ',
    before_arguments=', "arguments": ',
    close="}\n</tool_call>",
    separator="\n",
    markers=("<tool_call>", "</tool_call>"),
)
