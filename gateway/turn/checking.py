"""Validates what a model wrote."""

from dataclasses import dataclass

from gateway.errors import AnswerFailed, GatewayError, ToolCallFailed
from gateway.schemas.cache import Schemas
from gateway.turn.plan import Plan
from grammars.turn.reader import Written


@dataclass(frozen=True)
class Checked:
    """The arguments of `tool`, or without one the answer. It is valid unless it has a `problem`."""

    tool: str | None
    json: str
    problem: str | None = None
    repairs: int = 0

    def failure(self) -> GatewayError:
        if self.tool is None:
            return AnswerFailed(f"The model's answer does not match the schema: {self.problem}")
        return ToolCallFailed(
            f"The model's call of {self.tool!r} does not match its schema: {self.problem}", tool=self.tool
        )


async def check(schemas: Schemas, plan: Plan, written: Written) -> Checked:
    """The first valid reading of `written`, or else the likeliest and what is wrong with it."""
    schema = plan.grammar.shape.answer if written.tool is None else plan.grammar.tools[written.tool]
    assert schema
    problems = []
    for text in (written.json, *written.alternatives):
        if (problem := await schemas.violation(schema, text)) is None:
            return Checked(written.tool, text)
        problems.append(problem)
    return Checked(written.tool, written.json, problems[0])
