"""A process that runs pickled calls for `pool.Workers`, one at a time, until its input closes."""

import json
import logging
import os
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
    """Returns each job's outcome. A schema that breaks the compiler does not take the others with it."""
    outcomes: list[CompiledSchema | SchemaError] = []
    for job in jobs:
        try:
            outcomes.append(_compile(job))
        except MemoryError:
            raise
        except RecursionError:
            outcomes.append(SchemaError("it is nested too deeply"))
        except BaseException as error:  # a panic in Rust is no `Exception`
            logging.exception("The schema compiler failed")
            outcomes.append(SchemaError(f"the compiler failed on it with {type(error).__name__}"))
    return outcomes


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


def _answer(call: bytes) -> bytes:
    """Returns the pickled result of a call or, if it raises, the name of the exception."""
    try:
        seconds, function, arguments = pickle.loads(call)
        signal.setitimer(signal.ITIMER_PROF, seconds)  # the kernel ends the process, even inside native code
        return pickle.dumps((function(*arguments), None))
    except MemoryError:
        os.abort()  # as native code does, and only a new process gives the memory back
    except BaseException as error:
        logging.exception("A call in a schema worker failed")
        return pickle.dumps((None, type(error).__name__))  # the message may quote a client's text
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def main() -> None:
    logs.configure()
    sys.excepthook = lambda *error: logging.error("A worker failed", exc_info=error)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    while size := int.from_bytes(sys.stdin.buffer.read(8)):
        result = _answer(sys.stdin.buffer.read(size))
        sys.stdout.buffer.write(len(result).to_bytes(8) + result)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
