"""Push metrics to a Pushgateway from a thread, so that a slow gateway delays nothing."""

import threading
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urlsplit

from prometheus_client import push_to_gateway
from prometheus_client.exposition import basic_auth_handler

from .prometheus import registry_of
from .settings import Gateway
from .status import Status
from .threads import in_background

_INTERVAL_SECONDS = 15
_TIMEOUT_SECONDS = 5
_LAST_PUSH_SECONDS = 2


class Pusher:
    def __init__(
        self, gateway: Gateway, job: str, status: Callable[[], Status], warn: Callable[[str], None]
    ) -> None:
        self._address = urlsplit(gateway.url)
        # This URL appears in messages, so the user name and password are removed from it.
        self._url = self._address._replace(netloc=self._address.netloc.rpartition("@")[2]).geturl()
        self._job = gateway.job or job
        self._labels = dict(gateway.labels)
        self._registry = registry_of(status)
        self._warn = warn
        self._is_failing = False
        self._closing = threading.Event()
        self._thread = in_background(self._keep_pushing)

    def close(self) -> None:
        """Push once more, so that the gateway has the final figures."""
        self._closing.set()
        self._thread.join(_LAST_PUSH_SECONDS)
        if self._thread.is_alive():
            self._warn_once(f"no answer in {_LAST_PUSH_SECONDS} s")

    def _keep_pushing(self) -> None:
        while not self._closing.wait(_INTERVAL_SECONDS):
            self._push()
        self._push()

    def _push(self) -> None:
        try:
            push_to_gateway(
                self._url, self._job, self._registry, self._labels, _TIMEOUT_SECONDS, self._request
            )
        except Exception as error:  # Whatever the gateway replies, the program must go on.
            self._warn_once(str(getattr(error, "reason", error)).strip())
        else:
            self._is_failing = False

    def _request(self, **request: Any) -> Callable[[], None]:
        user, password = self._address.username, self._address.password or ""
        return basic_auth_handler(
            **request, username=unquote(user) if user else None, password=unquote(password)
        )

    def _warn_once(self, cause: str) -> None:
        if not self._is_failing:
            self._warn(
                f"Could not push metrics to {self._url}: {cause:.200}. The program is unaffected; "
                "check --pushgateway."
            )
        self._is_failing = True
