"""Commands that start a search."""

import typer

commands = typer.Typer()
