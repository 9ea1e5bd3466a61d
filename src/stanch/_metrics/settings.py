"""Where metrics go, as the user asked."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from .._model.errors import UsageError
from .._system.addresses import Address

_TAKEN_LABELS = ("job", "fingerprint", "holder", "kind", "reason", "verdict")


@dataclass(frozen=True)
class Gateway:
    url: str = field(repr=False)
    job: str | None = None
    labels: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Telemetry:
    address: Address | None = None
    token: str | None = field(default=None, repr=False)
    gateway: Gateway | None = None

    def __bool__(self) -> bool:
        return bool(self.address or self.gateway)


def parse_gateway_url(text: str) -> str:
    url = text.strip().rstrip("/").removesuffix("/metrics")
    url = url if "://" in text else f"http://{url}"
    with suppress(ValueError):
        parts = urlsplit(url)
        is_plain = not (parts.query or parts.fragment or re.search(r"\s", url))
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and is_plain:
            return url
    # The message does not quote the text, which may hold a password.
    raise UsageError("that is not a gateway's address. Write it like http://pushgateway:9091.")


def parse_label(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    name = name.strip()
    if not equals or not re.fullmatch(r"(?!__)[a-zA-Z_][a-zA-Z0-9_]*", name):
        raise UsageError(f"{text!r} is not a label. Write it like pipeline=nightly.")
    if name in _TAKEN_LABELS:
        raise UsageError(f"the metrics have a label {name} already. Choose another name.")
    return name, value
