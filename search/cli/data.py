"""Commands that read data without training."""

import typer

commands = typer.Typer()
