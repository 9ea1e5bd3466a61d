"""`stanch log`."""

import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice

import click

from ..._model.errors import UsageError
from ..._model.quantities import format_size, plural
from ...bounded._errors import StoreError
from ...bounded._history.transcripts import list_histories
from ...bounded._log.export import export_lines, summary_line
from ...bounded._log.records import PastExecution, find_executions
from ...bounded._store import Store, migrate, open_existing
from .. import log_text
from ..options import duration_option, size_option
from ..terminal import say, write_all

_POLL_SECONDS = 0.2
_execution_id = click.argument("id", required=False)


class _Log(click.Group):
    """Accepts the command before or after the store, and the options of `list` without `list`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if len(args) < 2 or args[0].startswith("-"):
            return super().parse_args(ctx, args)
        first, second, *rest = args
        if second.startswith("-"):
            if second not in ctx.help_option_names:
                if first not in self.commands:
                    args = [first, "list", second, *rest]
            elif first in self.commands:
                args = ["STORE", *args]
        elif second not in self.commands:
            if first not in self.commands:
                # Neither word is quoted, since one may be an address with a password.
                ctx.fail(f"After the store comes one of: {', '.join(self.commands)}.")
            args = [second, first, *rest]
        return super().parse_args(ctx, args)


@click.group("log", cls=_Log, invoke_without_command=True, subcommand_metavar="[COMMAND [ARGS]...]")
@click.argument("location", metavar="STORE")
@click.pass_context
def command(context: click.Context, location: str) -> int:
    """Read, prune or erase what a store holds, in a SQLite file or at a postgresql:// address.

    Without a command it lists executions. An ID can be cut short, as long as only one execution matches.

    \b
      stanch log agent.db
      stanch log agent.db tree 3f9a
      stanch log postgresql://db/agents follow
    """
    context.obj = location
    return 0 if context.invoked_subcommand else int(context.invoke(list_executions))


@command.command("list")
@click.option("--name", metavar="NAME", help="Only executions of this name.")
@click.option("--key", metavar="KEY", help="Only executions tagged with this user or thread.")
@click.option(
    "--limit",
    type=click.IntRange(min=0, max=2**31),
    default=50,
    metavar="N",
    help="Show this many; 0 for all.  [default: 50]",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
@click.pass_obj
def list_executions(
    location: str, name: str | None, key: str | None, limit: int, as_json: bool
) -> int:
    """List the executions, newest first.

    \b
      stanch log agent.db list --name review --limit 10
    """
    with _opened(location) as store:
        with _as_usage_error():
            runs = store.executions(name, key=key)
        if (newest := next(runs, None)) is None:
            named = "" if name is None else f" named {name!r}"
            tagged = "" if key is None else f" with the key {key!r}"
            say(f"The store has no executions{named}{tagged}.")
            return 0
        shown = islice(chain([newest], runs), limit or None)
        lines = chain.from_iterable(map(summary_line, shown)) if as_json else log_text.table(shown)
        if _print(lines) and next(runs, None):
            say(f"These are the newest {limit:,}. --limit 0 shows all.")
    return 0


@command.command("tree")
@_execution_id
@click.option("--depth", type=click.IntRange(min=1), metavar="N", help="Show only N levels.")
@click.pass_obj
def tree(location: str, id: str | None, depth: int | None) -> int:
    """Show an execution's spans and tool calls. By default the newest.

    \b
      stanch log agent.db tree 3f9a --depth 2
    """
    with _opened(location) as store:
        _print(log_text.tree(_choose(store, id), depth, _width()))
    return 0


@command.command("follow")
@_execution_id
@click.pass_obj
def follow(location: str, id: str | None) -> int:
    """Print an execution as it is logged, until it ends. By default the newest.

    \b
      stanch log agent.db follow
    """
    with _opened(location) as store:
        _print(_following(store, _choose(store, id), _width()))
    return 0


def _following(store: Store, run: PastExecution, width: int) -> Iterator[str]:
    yield log_text.heading(run, width)
    was_running, batch = run.status == "running", 0
    while True:
        # The status was read before these events, so the last pass misses none of them.
        for number, node in run._events(after_batch=batch):
            batch = number
            yield log_text.event(node, width)
        if run.status != "running":
            break
        sys.stdout.flush()
        time.sleep(_POLL_SECONDS)
        run = store.load_execution(run.id)
    if was_running:
        yield log_text.outcome(run, width) + "\n"


@command.command("export")
@_execution_id
@click.pass_obj
def export(location: str, id: str | None) -> int:
    """Print an execution whole, as JSON Lines. By default all of them.

    \b
      stanch log agent.db export 3f9a > review.jsonl
    """
    with _opened(location) as store:
        runs = store.executions() if id is None else [_choose(store, id)]
        _print(chain.from_iterable(map(export_lines, runs)))
    return 0


@command.command("histories")
@click.pass_obj
def histories(location: str) -> int:
    """List the stored conversations and their lengths, oldest first.

    \b
      stanch log agent.db histories
    """
    with _opened(location) as store:
        _print_table(log_text.histories(list_histories(store._database)), "histories")
    return 0


@command.command("sessions")
@click.option("--name", metavar="NAME", help="Only those of the SessionMap of this name.")
@click.pass_obj
def sessions(location: str, name: str | None) -> int:
    """List the sessions that SessionMaps have saved.

    \b
      stanch log agent.db sessions --name carts
    """
    with _opened(location) as store, _as_usage_error():
        _print_table(
            log_text.sessions(store.sessions(name)), "such sessions" if name else "sessions"
        )
    return 0


@command.command("delete")
@click.argument("id")
@click.pass_obj
def delete(location: str, id: str) -> int:
    """Delete one execution.

    \b
      stanch log agent.db delete 3f9a
    """
    if not id.strip():
        raise UsageError("The id is empty. List the executions with: stanch log STORE")
    with _opened(location) as store:
        run = _choose(store, id)
        store.delete_execution(run.id)
    _print([log_text.deleted(run)])
    return 0


@command.command("forget")
@click.argument("keys", metavar="KEY...", nargs=-1, required=True)
@click.option(
    "--no-scrub", is_flag=True, help="Do not rewrite a SQLite file, so traces may stay in it."
)
@click.pass_obj
def forget(location: str, keys: tuple[str, ...], no_scrub: bool) -> int:
    """Erase the histories, sessions, checkpoints and executions of users or threads.

    A running program may save a session again that it still has in memory. To prevent that, call
    store.forget in that program.

    \b
      stanch log agent.db forget user-42 thread-7
    """
    with _opened(location) as store, _as_usage_error():
        forgotten = store.forget(*keys, scrub=not no_scrub)
    _print([log_text.forgotten(forgotten)])
    return 0


@command.command("migrate")
@click.pass_obj
def migrate_tables(location: str) -> int:
    """Create or migrate all tables, so that the program's own role need create none.

    \b
      stanch log postgresql://owner@db/agents migrate
    """
    with _as_usage_error(StoreError):
        versions = migrate(location)
    groups = ", ".join(f"{name} {version}" for name, version in sorted(versions.items()))
    _print([f"The store has all its tables, at these versions: {groups}.\n"])
    return 0


@command.command("prune")
@duration_option("--max-age", above_zero=False, help="Delete what ended longer ago, such as 7d.")
@click.option(
    "--max-executions",
    type=click.IntRange(min=0, max=2**31),
    metavar="N",
    help="Keep the newest N.",
)
@size_option("--max-bytes", help="Keep the newest that fit, such as 2GB.")
@click.option("--running", is_flag=True, help="Also delete the oldest entries of running ones.")
@click.pass_obj
def prune(
    location: str,
    max_age: float | None,
    max_executions: int | None,
    max_bytes: int | None,
    running: bool,
) -> int:
    """Delete old executions, and whatever has outlived its TTL.

    \b
      stanch log agent.db prune --max-age 7d --max-bytes 2GB
    """
    with _opened(location) as store:
        pruned = store.prune(
            max_age=max_age, max_executions=max_executions, max_bytes=max_bytes, running=running
        )
    executions = plural(pruned.executions, "execution")
    expired = " and what had outlived its TTL" if pruned.expired else ""
    _print([f"Deleted {executions}{expired}, and gave back {format_size(pruned.freed_bytes)}.\n"])
    if max_age is None and max_executions is None and max_bytes is None:
        say("To delete executions, give --max-age, --max-executions or --max-bytes.")
    return 0


@contextmanager
def _as_usage_error(kind: type[Exception] = ValueError) -> Iterator[None]:
    try:
        yield
    except kind as error:
        raise UsageError(str(error)) from None


@contextmanager
def _opened(location: str) -> Iterator[Store]:
    with _as_usage_error(StoreError):
        store = open_existing(location)
    with store:
        yield store


def _choose(store: Store, id: str | None) -> PastExecution:
    prefix = (id or "").strip().lower()
    found = []
    if prefix.isascii() and prefix.isprintable():
        matches = find_executions(store._database, "AND id >= ? AND id < ?", prefix, prefix + "~")
        found = list(islice(matches, 2))
    if not found and id is None:
        raise UsageError("The store has no executions yet.")
    if not found:
        raise UsageError(f"The store has no execution {id!r}. List them with: stanch log STORE")
    if id is not None and len(found) > 1:
        raise UsageError(f"{id!r} could be {found[0].id} or {found[1].id}. Give more of the id.")
    return found[0]


def _width() -> int:
    return max(60, shutil.get_terminal_size((120, 24)).columns)


def _print_table(lines: Iterator[str], what: str) -> None:
    heading, first = next(lines), next(lines, None)
    if first is None:
        say(f"The store has no {what}.")
    else:
        _print(chain([heading, first], lines))


def _print(pieces: Iterable[str]) -> bool:
    return write_all(pieces, sys.stdout, "log")
