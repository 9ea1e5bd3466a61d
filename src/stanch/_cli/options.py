"""Options that several commands share."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import click

from .._model.errors import UsageError
from .._model.quantities import parse_duration, parse_size
from .._model.shares import parse_share

Value = TypeVar("Value")
Decorator = Callable[[Callable[..., int]], Callable[..., int]]

PATH = click.Path(path_type=Path, readable=False, allow_dash=True)

config_option = click.option(
    "--config",
    type=PATH,
    metavar="FILE",
    help="Read accepted leaks from here.  [default: the nearest pyproject.toml]",
)


def parsed_by(parse: Callable[[str], Value], *, above_zero: bool = False) -> Callable[..., Any]:
    """Return a callback that parses an option's value or values, and names the option in errors."""

    def parse_one(text: str) -> Value:
        if not (value := parse(text)) and above_zero:
            raise UsageError(f"{text!r} is zero. Give more than zero, or leave the option out.")
        return value

    def callback(context: click.Context, option: click.Parameter, given: Any) -> Any:
        try:
            if option.multiple:
                return tuple(map(parse_one, given))
            return None if given is None else parse_one(given)
        except UsageError as error:
            raise UsageError(f"{option.opts[0]}: {error}") from None

    return callback


def size_option(*names: str, above_zero: bool = False, **others: Any) -> Decorator:
    parse = parsed_by(parse_size, above_zero=above_zero)
    return click.option(*names, metavar="SIZE", callback=parse, show_default=True, **others)


def duration_option(*names: str, above_zero: bool = True, **others: Any) -> Decorator:
    parse = parsed_by(parse_duration, above_zero=above_zero)
    return click.option(*names, metavar="TIME", callback=parse, show_default=True, **others)


def count_option(*names: str, least: int, most: int | None = None, **others: Any) -> Decorator:
    # A callback checks the range, because `type=IntRange` would add [1<=x<=1000] to the help.
    numbers = click.IntRange(least, most)

    def check(context: click.Context, option: click.Parameter, given: int | None) -> Any:
        return None if given is None else numbers.convert(given, option, context)

    return click.option(*names, type=int, metavar="N", callback=check, show_default=True, **others)


def combined(*options: Decorator) -> Decorator:
    """Combine several options into one decorator. The help lists them in the order given."""
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


json_option = click.option(
    "--json", "json_path", type=PATH, metavar="FILE", help="Also write the report as JSON."
)
out_option = click.option(
    "--out", type=PATH, metavar="DIR", help="Keep the recording here, for stanch report."
)
output_options = combined(
    size_option(
        "--max-growth-per-unit",
        "tolerance",
        help="Growth to tolerate for each call or request, such as 2KiB. Where none is counted, it "
        "is for each second.  [default: 100 bytes]",
    ),
    json_option,
    out_option,
)
python_option = click.option(
    "--python", metavar="EXE", help="Use this Python, which need not have stanch installed."
)
limit_options = combined(
    click.option(
        "--always-on",
        "is_always_on",
        is_flag=True,
        help="For production: keep to the CPU budget from the first second, and look closely only "
        "when memory grows. A verdict then takes minutes.",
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
    size_option(
        "--max-disk", "disk_bytes", default="256MiB", help="Thin the recording to stay under this."
    ),
)
