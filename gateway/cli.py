"""The `surecall` command."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from gateway import access, inspection, logs, server
from gateway import config as configuration
from gateway.errors import GatewayError, StartupError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
ConfigOption = Annotated[Path | None, typer.Option(help="Default: ./models.yaml, else the packaged one.")]


@app.callback()
def main() -> None:
    """A gateway for open models whose tool calls always validate."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # the base install has no torch, by design
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # one text at a time only pays for waking the pool
    logs.configure()


@app.command()
def serve(
    model: Annotated[str | None, typer.Argument(help="A hub id or a folder, to serve alone.")] = None,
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
    api: Annotated[inspection.Api | None, typer.Option(help="Default: told from the request's fields.")] = None,
    config: ConfigOption = None,
) -> None:
    """Print the format, prompt and grammar that a request gives. Only the tokenizer is loaded."""
    with _reported():
        typer.echo(asyncio.run(inspection.report(request.read(), api, model, configuration.load(None, config))))


@app.command()
def key(name: Annotated[str, typer.Argument(help="Names the key in logs and metrics.")]) -> None:
    """Make an API key. Give the key to its user, and add the printed entry to models.yaml."""
    secret = access.new_key()
    try:
        entry = configuration.KeyConfig(name=name, sha256=access.digest(secret))
    except ValueError:
        raise typer.BadParameter("a name has up to 64 letters, digits and . _ @ -") from None
    typer.echo(f"{secret}\n\nThat key is not shown again. In models.yaml:\n")
    typer.echo(f'keys:\n  - name: "{entry.name}"\n    sha256: "{entry.sha256}"')


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except (StartupError, GatewayError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None
