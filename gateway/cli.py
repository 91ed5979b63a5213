"""The `surecall` command."""

import asyncio
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from gateway import config as configuration
from gateway import inspection, server
from gateway.errors import GatewayError, StartupError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
ConfigOption = Annotated[Path | None, typer.Option(help="Default: ./models.yaml, else the packaged one.")]


@app.callback()
def main() -> None:
    """A gateway for open models whose tool calls always validate."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # the base install has no torch, by design
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    for name in ("gateway", "uvicorn.access"):
        logging.getLogger(name).setLevel(logging.INFO)


@app.command()
def serve(
    model: Annotated[str | None, typer.Argument(help="A hub id or a folder; with --config, one of its models.")] = None,
    config: ConfigOption = None,
    host: str = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
) -> None:
    """Serve the configured models."""
    with _reported():
        asyncio.run(server.serve(configuration.load(model, config), host, port))


@app.command()
def inspect(
    request: Annotated[typer.FileBinaryRead, typer.Argument(help="A request body, or - for standard input.")],
    model: Annotated[str | None, typer.Option(help="Default: the configured model that the request names.")] = None,
    config: ConfigOption = None,
) -> None:
    """Print the format, prompt and grammar that a request gives. Only the tokenizer is loaded."""
    with _reported():
        typer.echo(asyncio.run(inspection.report(request.read(), model, configuration.load(None, config))))


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except (StartupError, GatewayError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None
