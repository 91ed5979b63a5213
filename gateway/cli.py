"""The `surecall` command."""

import asyncio
import logging
import os
from pathlib import Path
from typing import Annotated

import typer

from gateway import config as configuration
from gateway import server
from gateway.errors import StartupError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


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
    config: Annotated[Path | None, typer.Option(help="Default: ./models.yaml, else the packaged one.")] = None,
    host: str = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
) -> None:
    """Serve the configured models."""
    try:
        asyncio.run(server.serve(configuration.load(model, config), host, port))
    except StartupError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None
