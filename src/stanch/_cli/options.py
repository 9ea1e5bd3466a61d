"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from .._model.errors import UsageError
from .._model.quantities import parse_size
from .._model.shares import parse_share

Command = TypeVar("Command", bound=Callable[..., Any])


def parsed_by(parse: Callable[[str], float]) -> Callable[..., float | None]:
    def callback(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
        try:
            return None if text is None else parse(text)
        except UsageError as error:
            raise UsageError(f"{option.opts[0]}: {error}") from None

    return callback


def output_options(command: Command) -> Command:
    path = click.Path(path_type=Path, readable=False, allow_dash=True)
    for option in (
        click.option("--out", type=path, metavar="DIR", help="Keep the recording in this folder."),
        click.option(
            "--json", "json_path", type=path, metavar="FILE", help="Also write the report as JSON."
        ),
        click.option(
            "--max-growth-per-unit",
            "tolerance",
            metavar="SIZE",
            callback=parsed_by(parse_size),
            help="Growth to tolerate, such as 2KiB.  [default: 100]",
        ),
    ):
        command = option(command)
    return command


def recording_options(command: Command) -> Command:
    """For a command that starts the program."""
    python = click.option(
        "--python", metavar="EXE", help="Use this Python, which need not have stanch installed."
    )
    return python(output_options(command))


def limit_options(command: Command) -> Command:
    for option in (
        click.option(
            "--max-disk",
            "disk_bytes",
            metavar="SIZE",
            default="256MiB",
            show_default=True,
            callback=parsed_by(parse_size),
            help="Thin the recording to stay under this.",
        ),
        click.option(
            "--cpu-budget",
            "cpu_share",
            metavar="PERCENT",
            default="1%",
            show_default=True,
            callback=parsed_by(parse_share),
            help="The share of one core that checkpoints may use in the long run.",
        ),
    ):
        command = option(command)
    return command
