"""Compiled schemas, kept for the requests that send them again, and the check of a value against one."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from cachetools import LRUCache

from gateway.errors import AnswerFailed, EngineError
from gateway.schemas.pool import WorkerFailed, WorkerLimitExceeded, Workers
from gateway.schemas.worker import CompileJob, compile_all
from grammars import CompiledSchema, SchemaError
from grammars.custom import mismatch
from grammars.schema.emit.lenient import Mode
from grammars.schema.errors import Problem
from grammars.schema.fields import Field, find_fields

COMPILE_SECONDS = 20
VALIDATE_SECONDS = 2
EXPLAIN_SECONDS = 0.5
CACHE_CHARACTERS = 32 * 2**20

Outcome = CompiledSchema | SchemaError


class SchemaChecker:
    """Compiles clients' schemas and validates values against them, in worker processes wherever that may take long."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._cache: LRUCache[CompileJob, tuple[Outcome, int]] = LRUCache(CACHE_CHARACTERS, lambda entry: entry[1])
        """Each job's outcome, with about how many characters the two take."""

    async def compile(self, sources: Sequence[CompileJob]) -> list[Outcome]:
        """Returns each job's compiled schema or its error. Raises `WorkerLimitExceeded` past the time limit."""
        found = {job: entry[0] for job in sources if (entry := self._cache.get(job))}
        if missing := [job for job in dict.fromkeys(sources) if job not in found]:
            outcomes = await self._workers.call(COMPILE_SECONDS, compile_all, missing)
            for job, outcome in zip(missing, outcomes, strict=True):
                found[job] = outcome
                size = 1000 + len(job.schema) + (0 if isinstance(outcome, SchemaError) else 2 * len(outcome.lark))
                if size < CACHE_CHARACTERS:
                    self._cache[job] = outcome, size
        return [found[job] for job in sources]

    async def compile_answer(self, schema: str, mode: Mode) -> CompiledSchema | None:
        """Returns the compiled form of a schema that we derived from a client's, or None if it cannot be compiled."""
        with suppress(WorkerFailed):
            (outcome,) = await self.compile([CompileJob(schema, mode)])
            return None if isinstance(outcome, SchemaError) else outcome
        return None

    async def is_valid(self, schema: CompiledSchema, text: str) -> bool:
        """Returns whether the JSON in `text` is valid. Raises `WorkerLimitExceeded` past the time limit."""
        if schema.validator.is_quick(text):
            return schema.validator.is_valid(text)
        return await self._workers.call(VALIDATE_SECONDS, schema.validator.is_valid, text)

    async def problems(self, schema: CompiledSchema, text: str) -> list[Problem]:
        """Returns why `text` cannot be let out. The list is empty only if it is valid."""
        try:
            if await self.is_valid(schema, text):
                return []
        except WorkerLimitExceeded:
            return [Problem(f"checking it against the schema took more than {VALIDATE_SECONDS} s")]
        except WorkerFailed as error:
            return [Problem(f"it could not be checked against the schema. {str(error).removesuffix('.')}")]
        try:
            found = await self._workers.call(EXPLAIN_SECONDS, schema.validator.problems, text)
        except WorkerFailed:
            return [Problem("it matches none of the forms that the schema allows")]
        return found or [Problem("it is not valid")]

    async def fields(self, schema: Any, text: str, pointers: Sequence[str]) -> list[Field]:
        """Returns the fields at `pointers` in the JSON `text`. Raises `WorkerLimitExceeded` past the time limit."""
        return await self._workers.call(VALIDATE_SECONDS, find_fields, schema, text, pointers)

    async def check_text(self, grammar: CompiledSchema, text: str, whole: bool) -> None:
        """Raises unless `text` matches a client's own grammar, which the reader does not follow.

        Text that is not `whole` needs only to be the start of a match.
        """
        try:
            problem = await self._workers.call(COMPILE_SECONDS, mismatch, grammar.lark, text, whole)
        except WorkerLimitExceeded:
            raise AnswerFailed(f"Checking the answer against its grammar took more than {COMPILE_SECONDS} s.") from None
        if problem:
            raise EngineError("The engine did not obey the grammar: it wrote text that the grammar forbids.")
