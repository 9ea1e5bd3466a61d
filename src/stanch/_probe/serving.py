"""Under `stanch supervise`: report readiness, and let connections go while draining."""


def install() -> None:
    pass
