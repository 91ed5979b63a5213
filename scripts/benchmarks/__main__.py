"""The command line of `scripts/bench`."""

import argparse
import shlex
import signal
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from scripts.benchmarks import (
    accuracy,
    agents,
    answers,
    batch,
    confidence,
    drafts,
    embedded,
    late_changes,
    many_tools,
    overhead,
    repairs,
    report,
    sharing,
    speed,
    tasks,
    values,
)
from scripts.benchmarks.servers import Sides


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench", formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    option = parser.add_argument
    option(
        "runs",
        nargs="*",
        default=["speed", "accuracy", "overhead"],
        help="also: agents, changes, confidence, drafts, values, answers, repairs, embedded, tools, tasks, sharing, "
        "batch",
    )
    option("--model", default=overhead.MODEL, help="a hub id or a folder")
    option("--parser", default="hermes", help="the tool parser that vLLM alone needs for this model")
    option("--head", help="the --speculative-config of the model's draft head. An MTP head is found by itself")
    option("--context", type=int, default=8192, help="context length")
    option("--vllm-args", type=shlex.split, default="", help="more options for every vLLM, as one string")
    option(
        "--together", action="store_true", help="keep all servers up and alternate between them: steadier, if they fit"
    )
    option("--url", action="append", default=[], metavar="NAME=URL", help="compare running servers instead")
    option("--concurrency", type=int, nargs="+", default=[1, 8, 32], help="levels to measure")
    option("--repeats", type=int, default=3, help="rounds, in alternating order")
    option("--cases", type=int, default=200, help="BFCL cases")
    option("--schemas", type=int, default=20_000, help="distinct schemas in the overhead run")
    option("--asked", type=int, default=50, help="questions that the tools run asks of the model")
    option("--pairs", type=Path, default=repairs.PAIRS, help="first and second tries for the repairs run")
    option("--parts", nargs="+", choices=agents.PARTS, default=agents.PARTS, help="parts of the agents run")
    option("--peer", choices=agents.PEERS, default="B", help="vLLM alone in the agents run: B speculates, A does not")
    option("--scale", type=int, default=1, help="multiplies the histories and the cache of the agents run, for a GPU")
    option("--out", type=Path, default=Path("bench-results"), help="folder for the JSON, Markdown and plot")
    args = parser.parse_args()
    sides: Sides
    runs: dict[str, Callable[[], report.Table]] = {
        "speed": lambda: speed.run(sides, args.concurrency, args.repeats),
        "accuracy": lambda: accuracy.run(sides, args.cases),
        "changes": lambda: late_changes.run(sides, min(args.cases, 30)),
        "agents": lambda: agents.run(sides, args.parts, args.peer, args.scale),
        "confidence": lambda: confidence.run(sides, args.cases),
        "drafts": lambda: drafts.run(sides, min(args.cases, 100)),
        "values": lambda: values.run(sides),
        "answers": lambda: answers.run(sides),
        "repairs": lambda: repairs.run(args.model, args.pairs),
        "overhead": lambda: overhead.run(args.schemas, args.repeats),
        "embedded": lambda: embedded.run(args.model, args.repeats),
        "batch": lambda: batch.run(args.repeats),
        "sharing": lambda: sharing.run(args.repeats),
        "tasks": lambda: tasks.run(args.repeats),
        "tools": lambda: many_tools.run(sides, args.cases, args.asked),
    }
    if unknown := set(args.runs) - runs.keys():
        parser.error(f"no run is called {min(unknown)}; there are {', '.join(runs)}")
    if not all("=" in url for url in args.url):
        parser.error("--url takes NAME=URL")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    urls = dict(url.split("=", 1) for url in args.url)
    setting = {"command": shlex.join(["scripts/bench", *sys.argv[1:]]), "model": args.model} | report.machine()
    tables = []
    for name in args.runs:
        sides = Sides(args.model, args.context, args.parser, args.vllm_args, urls, args.together, args.head)
        with closing(sides):
            tables.append(runs[name]())
        text = report.write(args.out, setting, tables)
    print(text)
    if any(table.is_binding and table.has_miss for table in tables):
        sys.exit("A target was missed.")


main()
