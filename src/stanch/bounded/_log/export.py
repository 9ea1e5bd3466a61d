"""Export an execution as JSON Lines: a summary, then its spans, tool calls and lists' items."""

from collections.abc import Iterator
from contextlib import suppress

from .._codec.json_text import json_pieces
from .reader import PrunedError
from .records import PastExecution

SCHEMA_VERSION = 1
_EXECUTION = (
    "id name status error started_at seconds span_count tool_call_count stored_bytes is_pruned"
)
_SPAN = "id parent_id name kind status error started_at seconds input output"
_CALL = "span_id name error started_at seconds arguments result"


def summary_line(run: PastExecution) -> Iterator[str]:
    return _line({"type": "execution", "schema_version": SCHEMA_VERSION} | _fields(run, _EXECUTION))


def export_lines(run: PastExecution) -> Iterator[str]:
    """Yield the export's text in pieces, not whole lines, since one line may be very long."""
    yield from summary_line(run)
    for span in run.spans():
        yield from _line({"type": "span", "execution_id": run.id} | _fields(span, _SPAN))
    for call in run.tool_calls():
        yield from _line({"type": "tool_call", "execution_id": run.id} | _fields(call, _CALL))
    for name in run.list_names():
        common = {"type": "item", "execution_id": run.id, "list": name}
        for index, item in enumerate(run.list(name)):
            yield from _line({**common, "index": index, "value": item})


def _fields(record: object, names: str) -> dict[str, object]:
    """Return the attributes of `record` listed in `names`, leaving out any that were pruned."""
    fields = {}
    for name in names.split():
        with suppress(PrunedError):
            fields[name] = getattr(record, name)
    return fields


def _line(fields: dict[str, object]) -> Iterator[str]:
    yield from json_pieces(fields, ascii_only=True)
    yield "\n"
