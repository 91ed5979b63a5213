"""Reduces a turn's compiled schemas to the sketch that a drafter works from."""

from grammars.drafting.hints import SUMMARY_JSON, UNKNOWN, SchemaSummary, SummaryNode
from grammars.drafting.stats import MAX_FACT_LENGTH
from grammars.schema import CompiledSchema
from grammars.schema.outline import Slot
from grammars.turn.spec import TurnSpec
from grammars.turn.syntax import ModelSyntax

_MAX_CHOICES = 200


def schema_summary(spec: TurnSpec, syntax: ModelSyntax) -> str:
    """Returns the `SchemaSummary` of a turn's tools and answer, as JSON."""
    nodes: list[SummaryNode] = []

    def add(schema: CompiledSchema) -> int:
        root = len(nodes)
        nodes.extend(_node(slot, root) for slot in schema.outline)
        return root

    tools = {name: add(schema) for name, schema in spec.tools}
    answer = add(spec.answer) if spec.answer else None
    format_ = syntax.format
    markup = " ".join([*format_.markup, *format_.argument_markup])
    controls = {text: id_ for text, id_ in syntax.vocabulary.controls.items() if text in markup}
    summary = SchemaSummary(format=format_, controls=controls, nodes=tuple(nodes), tools=tools, answer=answer)
    return SUMMARY_JSON.dump_json(summary, exclude_defaults=True).decode()


def _node(slot: Slot, root: int) -> SummaryNode:
    """Returns the node for the richest of a union's cases. Most unions only add null."""
    numbers = slot.integers or slot.fractions
    if slot.objects and slot.arrays and numbers:
        return UNKNOWN
    if slot.objects:
        members = {key: root + index for named, _ in slot.objects for key, index in named.items()}
        return SummaryNode("object", members=members, required=slot.required)
    if slot.arrays:
        return SummaryNode("array", item=root + slot.arrays[0][-1])
    if numbers:
        return SummaryNode("number")
    if slot.choices or slot.other_strings:
        short = sorted(choice for choice in slot.choices if len(choice) <= MAX_FACT_LENGTH)
        return SummaryNode("string", tuple(short[:_MAX_CHOICES]))
    return SummaryNode("boolean") if slot.booleans else UNKNOWN
