"""The results of `stanch doctor`, for a terminal and for programs."""

import json
from dataclasses import asdict

from .._model.health import SCHEMA_VERSION, Health, Status
from .text import TextStyle

_COLOURS = {Status.FAILED: 31, Status.WARNING: 33, Status.OK: 32, Status.SKIPPED: 2}
_MARGIN = 19


def render_health_text(health: Health, style: TextStyle) -> str:
    failed, warned = health.with_status(Status.FAILED), health.with_status(Status.WARNING)
    opening = (
        f"Failed: {', '.join(failed or warned)}." if health.status is Status.FAILED else "Passed."
    )
    if warned and (failed or not health.is_strict):
        opening += f" Warnings: {', '.join(warned)}."
    lines = [style.paint(opening, 1, _COLOURS[health.status]), ""]
    plain = TextStyle(style.width)
    for name, result in health.checks.items():
        paragraphs = [*result.summary.splitlines(), *filter(None, [result.advice])]
        first, *rest = [line for each in paragraphs for line in plain.wrap(each, " " * _MARGIN)]
        status = style.paint(f"{result.status:9}", _COLOURS[result.status])
        lines += [f"{status}{name:10}{first[_MARGIN:]}", *rest]
    return "\n".join(lines) + "\n"


def render_health_json(health: Health) -> str:
    checks = [{"name": name, **asdict(result)} for name, result in health.checks.items()]
    stored = {"schema_version": SCHEMA_VERSION, "status": health.status, "checks": checks}
    return json.dumps(stored, indent=2) + "\n"
