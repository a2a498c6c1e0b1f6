"""Commands that use a shipped model."""

import typer

commands = typer.Typer()
