"""Format the lines of `stanch log`. Names and values come from the user, so all are escaped."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime

from .._model.quantities import format_duration, format_size, plural
from .._report.wording import printable
from ..bounded._erasure import Forgotten
from ..bounded._log.reader import PrunedError
from ..bounded._log.records import PastExecution, PastSpan, ToolCall

_NAME_WIDTH = 60
_DEEPEST_INDENT = 20


def table(runs: Iterable[PastExecution]) -> Iterator[str]:
    row = "{:16}  {:19}  {:11}  {:>10}  {:>9}  {:>10}  {:>8}  {}\n".format
    yield row("ID", "STARTED", "STATUS", "TOOK", "SPANS", "TOOL CALLS", "SIZE", "NAME")
    for run in runs:
        counts = f"{run.span_count:,}", f"{run.tool_call_count:,}", format_size(run.stored_bytes)
        started, name = _local(run.started_at), _cut(run.name, _NAME_WIDTH)
        yield row(run.id, started, run.status, _took(run.seconds), *counts, name)


def histories(found: Iterable[tuple[str, int]]) -> Iterator[str]:
    yield "MESSAGES  ID\n"
    for id, length in found:
        yield f"{length:8,}  {printable(id)}\n"


def sessions(found: Iterable[tuple[str, object]]) -> Iterator[str]:
    yield f"{'MAP':20}  KEY\n"
    for name, key in found:
        yield f"{printable(name):20}  {printable(str(key))}\n"


def deleted(run: PastExecution) -> str:
    note = " It is still running, so its next entry will begin it anew."
    name = _cut(run.name, _NAME_WIDTH)
    return f"Deleted {run.id} ({name}).{note if run.status == 'running' else ''}\n"


def forgotten(counts: Forgotten) -> str:
    if not counts:
        return "The store holds nothing under that key. Keys are case-sensitive.\n"
    return (
        f"Erased {plural(counts.histories, 'conversation')}, "
        f"{plural(counts.sessions, 'session')}, {plural(counts.executions, 'execution')} and "
        f"the checkpoints of {plural(counts.threads, 'thread')}.\n"
    )


def heading(run: PastExecution, width: int) -> str:
    line = f"{_cut(run.name, _NAME_WIDTH)}  {run.id}  started {_local(run.started_at)}"
    note = "Its oldest entries have been pruned.\n" if run.is_pruned else ""
    return f"{line}  {outcome(run, max(20, width - len(line)))}\n{note}"


def outcome(run: PastExecution, width: int) -> str:
    took = f" after {_took(run.seconds)}" if run.seconds is not None else ""
    return run.status + took + (f": {_cut(run.error, width)}" if run.error else "")


def tree(run: PastExecution, depth: int | None, width: int) -> Iterator[str]:
    yield heading(run, width)
    for level, node in run._tree(depth):
        yield _fit(_indent(level + 1) + _describe(node, width), width)
    for name in run.list_names():
        yield f"  list {_cut(name, _NAME_WIDTH)}: {plural(len(run.list(name)), 'item')}\n"


def event(node: PastSpan | ToolCall, width: int) -> str:
    """Format a line of `stanch log follow`, where a span appears as it starts and as it ends."""
    if isinstance(node, PastSpan) and node.seconds is None:
        text = f"{_label(node)}  started"
    else:
        text = _describe(node, width)
    depth = node.depth if isinstance(node, PastSpan) else node._depth
    moment = node.started_at.timestamp() + (node.seconds or 0)
    return _fit(f"{datetime.fromtimestamp(moment):%H:%M:%S}{_indent(depth + 1)}{text}", width)


def _describe(node: PastSpan | ToolCall, width: int) -> str:
    if isinstance(node, ToolCall):
        given = _short(lambda: node._reader.preview(node._located, 0), width // 3)
        words = [f"{_cut(node.name, _NAME_WIDTH)}({given})", _took(node.seconds)]
    else:
        words = [_label(node), _took(node.seconds) or node.status]
    if node.error is not None:
        words.append(f"failed: {_cut(node.error, width)}")
    elif result := _short(lambda: node.preview, width):
        words.append(f"-> {result}")
    return "  ".join(filter(None, words))


def _label(span: PastSpan) -> str:
    return _cut(span.name, _NAME_WIDTH) + (f" [{_cut(span.kind, 20)}]" if span.kind else "")


def _short(preview: Callable[[], str], width: int) -> str:
    try:
        text = preview()
    except PrunedError:
        return "(pruned)"
    return "" if text == "null" else _cut(text, width)


def _cut(text: str, width: int) -> str:
    shown = printable(text[: width + 1])
    return shown if len(shown) <= width else shown[: width - 3] + "..."


def _fit(line: str, width: int) -> str:
    return _cut(line, max(width, len(line) - len(line.lstrip()) + 40)) + "\n"


def _indent(level: int) -> str:
    return "  " * level if level <= _DEEPEST_INDENT else f"{'  ' * _DEEPEST_INDENT}({level}) "


def _local(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def _took(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds * 1000:.0f} ms" if seconds < 0.9995 else format_duration(seconds)
