"""The report for programs. docs/formats.md lists its fields."""

import json
from dataclasses import asdict

from .._model.report import SCHEMA_VERSION, Report


def render_json(report: Report) -> str:
    fields = {
        "schema_version": SCHEMA_VERSION,
        **asdict(report),
        "leaked_bytes": report.leaked_bytes,
    }
    return json.dumps(fields, indent=2) + "\n"
