"""The options that turn on the metrics endpoint and the Pushgateway."""

import functools
import os
from collections.abc import Callable
from typing import Any

import click

from .._metrics.settings import Gateway, Telemetry, parse_gateway_url, parse_label
from .._model.errors import UsageError
from .._system.addresses import Address, parse_address
from .options import combined, parsed_by

_OPTIONS = combined(
    click.option(
        "--metrics",
        metavar="HOST:PORT",
        callback=parsed_by(parse_address),
        help="Serve /metrics, /healthz, /readyz, /report and /heapdump. Beyond loopback, the last "
        "two need the token in STANCH_METRICS_TOKEN.",
    ),
    click.option(
        "--pushgateway",
        metavar="URL",
        callback=parsed_by(parse_gateway_url),
        help="Push the metrics there, every 15 s and at the end.",
    ),
    click.option(
        "--push-job",
        metavar="NAME",
        help="The job label of what is pushed.  [default: the program]",
    ),
    click.option(
        "--push-label",
        metavar="NAME=VALUE",
        multiple=True,
        callback=parsed_by(parse_label),
        help="Another label for what is pushed. May be repeated.",
    ),
)


def telemetry_options(command: Callable[..., int]) -> Callable[..., int]:
    """Add the options to `command`, which receives them as one argument, `telemetry`."""

    @functools.wraps(command)
    def with_telemetry(
        metrics: Address | None,
        pushgateway: str | None,
        push_job: str | None,
        push_label: tuple[tuple[str, str], ...],
        **others: Any,
    ) -> int:
        gateway = Gateway(pushgateway, push_job, push_label) if pushgateway else None
        if not gateway and (push_job or push_label):
            raise UsageError("--push-job and --push-label need --pushgateway URL. Add that too.")
        # Remove the token from the environment, so that the program and its tools cannot read it.
        token = os.environ.pop("STANCH_METRICS_TOKEN", "").strip() or None
        return command(telemetry=Telemetry(metrics, token, gateway), **others)

    return _OPTIONS(with_telemetry)
