"""A process that runs pickled calls for `pool.Workers`, one at a time, until its input closes."""

import json
import logging
import pickle
import resource
import signal
import sys
from typing import NamedTuple

from llguidance import LLMatcher, LLParserLimits

from gateway import logs
from gateway.schemas.detect import only_holds_schemas
from grammars import CompiledSchema, SchemaError, compile_arguments, compile_schema
from grammars.custom import compile_custom, compile_text
from grammars.schema.emit.lenient import Mode
from grammars.schema.notation import Notation

MAX_MEMORY = 2 * 2**30


class CompileJob(NamedTuple):
    """One schema to compile, which is also its key in the cache."""

    schema: str
    """The schema, as JSON text."""
    mode: Mode
    notation: Notation | None = None
    """How the model writes a tool's arguments. An answer's schema has none."""
    grammar: tuple[str, str] | None = None
    """The syntax and the definition of a client's own grammar, for a custom tool or an answer."""


def compile_all(jobs: list[CompileJob]) -> list[CompiledSchema | SchemaError]:
    return list(map(_compile, jobs))


def _compile(job: CompileJob) -> CompiledSchema | SchemaError:
    schema = json.loads(job.schema)
    try:
        if only_holds_schemas(schema):
            raise SchemaError("it holds schemas, but is none itself. Fields go under `properties`")
        if job.notation is None and job.grammar:
            compiled = compile_text(*job.grammar)
        elif job.notation is None:
            compiled = compile_schema(schema, job.mode)
        elif job.grammar:
            compiled = compile_custom(*job.grammar, job.notation)
        else:
            compiled = compile_arguments(schema, job.notation, mode=job.mode)
    except SchemaError as error:
        return error
    # A grammar that crashes llguidance does so here, and not in the gateway or the engine.
    problem = LLMatcher.validate_grammar(compiled.lark, limits=LLParserLimits(verbose_errors=False))
    return SchemaError(f"it is too large for a grammar: {problem.splitlines()[0]:.200}") if problem else compiled


def main() -> None:
    logs.configure()
    sys.excepthook = lambda *error: logging.error("A worker failed", exc_info=error)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    while size := int.from_bytes(sys.stdin.buffer.read(8)):
        seconds, function, arguments = pickle.loads(sys.stdin.buffer.read(size))
        signal.setitimer(signal.ITIMER_PROF, seconds)  # the kernel ends the process, even inside native code
        result = pickle.dumps(function(*arguments))
        signal.setitimer(signal.ITIMER_PROF, 0)
        sys.stdout.buffer.write(len(result).to_bytes(8) + result)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
