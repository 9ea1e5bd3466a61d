"""The options that turn on the metrics endpoint and the Pushgateway."""

import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar

import click

from .._model.errors import UsageError
from .._runner.addresses import parse_address
from .._runner.telemetry.settings import Gateway, Telemetry, parse_gateway_url, parse_label

Value = TypeVar("Value")

_OPTIONS = (
    click.option(
        "--metrics",
        metavar="HOST:PORT",
        help="Serve /metrics, /healthz, /readyz, /report and /heapdump. Beyond loopback, the last "
        "two need the token in STANCH_METRICS_TOKEN.",
    ),
    click.option("--pushgateway", metavar="URL", help="Push the metrics there, also at the end."),
    click.option("--push-job", metavar="NAME", help="Their job label.  [default: the program]"),
    click.option(
        "--push-label", metavar="NAME=VALUE", multiple=True, help="Another label of their group."
    ),
)


def telemetry_options(command: Callable[..., int]) -> Callable[..., int]:
    """Adds the options, and passes them on as one argument, `telemetry`."""

    @functools.wraps(command)
    def gathering(
        metrics: str | None,
        pushgateway: str | None,
        push_job: str | None,
        push_label: tuple[str, ...],
        **others: Any,
    ) -> int:
        address = None if metrics is None else parse_option("--metrics", parse_address, metrics)
        gateway = None
        if pushgateway is not None:
            labels = tuple(parse_option("--push-label", parse_label, each) for each in push_label)
            url = parse_option("--pushgateway", parse_gateway_url, pushgateway)
            gateway = Gateway(url, push_job, labels)
        elif push_job or push_label:
            raise UsageError("--push-job and --push-label need --pushgateway URL. Add that too.")
        # Taken out, since the program and its tools have no business with it.
        token = os.environ.pop("STANCH_METRICS_TOKEN", "").strip() or None
        return command(telemetry=Telemetry(address, token, gateway), **others)

    decorated: Callable[..., int] = gathering
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def parse_option(option: str, parse: Callable[[str], Value], text: str) -> Value:
    try:
        return parse(text)
    except UsageError as error:
        raise UsageError(f"{option}: {error}") from None
