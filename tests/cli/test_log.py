"""`stanch log`, as a user runs it."""

import contextlib
import json
import math
import re
import sqlite3
from datetime import UTC, datetime

import pytest

import stanch
from support.stores import fill


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.db"


def review(location, name="review"):
    with stanch.open_store(location) as store, store.execution(name) as run:
        with run.span("loop", kind="loop"), run.span("agent", input={"task": 1}) as span:
            span.tool_call("read_file", {"path": "a.py"}, "line 1\nline 2", seconds=0.25)
            span.tool_call("write_file", error=PermissionError("read-only"))
            span.output = {"verdict": "ok"}
        run.list("outputs").append("done")
    return run.id


def test_list_tree_export_and_prune(shop, store_url):
    older, newer = review(store_url, "older"), review(store_url, "newer")

    rows = [line.split() for line in shop.stanch("log", store_url).stdout.splitlines()[1:]]
    assert [(row[0], row[3], row[-1]) for row in rows] == [
        (newer, "completed", "newer"),
        (older, "completed", "older"),
    ]

    heading, *lines = shop.stanch("log", store_url, "tree", older[:10].upper()).stdout.splitlines()
    assert heading.startswith(f"older  {older}")
    assert [re.sub(r"(?<=[]t]  )[\d.]+ m?s", "TIME", line) for line in lines] == [
        "  loop [loop]  TIME",
        '    agent  TIME  -> {"verdict": "ok"}',
        r'      read_file({"path": "a.py"})  250 ms  -> line 1\nline 2',
        "      write_file()  failed: PermissionError: read-only",
        "  list outputs: 1 item",
    ]

    assert (
        "Deleted 1 execution,"
        in shop.stanch("log", store_url, "prune", "--max-executions=1").stdout
    )

    records = [
        json.loads(line) for line in shop.stanch("log", store_url, "export").stdout.splitlines()
    ]
    assert [each["type"] for each in records] == [
        "execution",
        *["span"] * 2,
        *["tool_call"] * 2,
        "item",
    ]
    run, loop, agent, read, _, item = records
    assert (run["id"], run["schema_version"], agent["parent_id"]) == (newer, 1, loop["id"])
    assert (agent["input"], agent["output"]) == ({"task": 1}, {"verdict": "ok"})
    assert (read["span_id"], read["result"], item["value"]) == (
        agent["id"],
        "line 1\nline 2",
        "done",
    )


def test_list_and_tree_can_be_narrowed(shop, path):
    ids = [review(path, name) for name in "aab"]

    listed = shop.stanch("log", path, "list", "--name", "a", "--limit", "1", "--json")

    assert json.loads(listed.stdout)["id"] == ids[1]
    assert "--limit 0 shows all" in listed.stderr
    assert "agent" not in shop.stanch("log", path, "tree", "--depth", "1").stdout


def test_export_is_strict_json_whatever_the_values(shop, path):
    cycle = {"parts": []}
    cycle["parts"].append(cycle)
    value = [
        b"\0",
        math.nan,
        "\ud800\u2028",
        2**20_000,
        {1: datetime(2026, 1, 2, tzinfo=UTC)},
        cycle,
    ]
    with stanch.open_store(path) as store, store.execution("run") as run:
        run.list("values").append(value)

    _, line = shop.stanch("log", path, "export", run.id).stdout.splitlines()

    assert json.loads(line, parse_constant=pytest.fail)["value"] == [
        {"$bytes": "AA=="},
        {"$float": "nan"},
        "\ud800\u2028",
        {"$int": hex(2**20_000)},
        {"1": "2026-01-02T00:00:00+00:00"},
        {"parts": [{"$cycle": 2}]},
    ]


def test_logged_text_cannot_drive_the_terminal(shop, path):
    text = "\x1b[2J\r\x07\ud800é"
    with stanch.open_store(path) as store, store.execution(text) as run:
        with run.span(text, kind=text) as span:
            span.tool_call(text, text, text * 1000)
            span.tool_call(text, error=text)
        run.list(text).append(text)
        run.end(text)

    for command in ("list", "tree", "follow"):
        result = shop.stanch("log", path, command, env={"PYTHONIOENCODING": "ascii"})
        assert r"\x1b[2J\r\x07\ud800\xe9" in result.stdout
        assert result.stdout.replace("\n", "").isprintable()


def test_follow_prints_as_the_run_goes_and_stops_with_it(shop, store, store_url):
    with store.execution("run") as run, run.span("agent") as span:
        span.tool_call("first")
        run.flush()
        follower = shop.start("log", store_url, "follow")
        seen = [follower.stdout.readline() for _ in range(3)]
        span.tool_call("second")
    with follower:
        seen += follower.stdout

    assert [line.split()[1] for line in seen[1:-1]] == ["agent", "first()", "second()", "agent"]
    assert seen[-1].startswith("completed after")
    assert follower.returncode == 0


def test_a_reader_that_leaves_early_is_no_error(shop, path):
    with stanch.open_store(path) as store, store.execution("run") as run:
        run.list("items").extend(["x" * 1000] * 1000)

    with shop.start("log", path, "export") as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 0)


def test_mistakes_get_one_clear_message_and_change_nothing(shop, path, tmp_path):
    review(path)
    with contextlib.closing(sqlite3.connect(tmp_path / "app.db")) as other:
        other.execute("CREATE TABLE users (name)")
    before = (tmp_path / "app.db").read_bytes()

    for arguments, words in [
        (["missing.db"], "no store at missing.db"),
        (["app.db", "prune"], "not a stanch store"),
        ([path, "tree", "zzé"], "no execution 'zzé'"),
        ([path, "prune", "--max-age", "soon"], "--max-age: 'soon' is not a time"),
    ]:
        shop.stanch("log", *arguments).assert_one_clear_message(2, words)

    assert (tmp_path / "app.db").read_bytes() == before
    assert not (tmp_path / "missing.db").exists()


def test_the_command_may_come_first_or_be_left_out(shop, path):
    id = review(path)

    assert shop.stanch("log", "tree", path).stdout.startswith(f"review  {id}")
    assert json.loads(shop.stanch("log", path, "--json").stdout)["id"] == id


def test_an_unknown_command_gets_the_known_ones_and_no_password_is_shown(shop):
    result = shop.stanch("log", "show", "postgresql://me:hunter2@localhost/agent")

    assert result.status == 2
    assert "list, tree, follow, export, " in result.stderr
    assert "hunter2" not in result.stderr


def test_help_of_a_command_needs_no_store(shop):
    result = shop.stanch("log", "tree", "--help")

    assert (result.status, "Show only N levels" in result.stdout) == (0, True)


def test_listing_deleting_and_forgetting(shop, store_url):
    with stanch.open_store(store_url) as store:
        for key in ("ann", "\x1b[2Jbob"):
            fill(store, key, "text")
    other = review(store_url)

    def log(*arguments):
        result = shop.stanch("log", store_url, *arguments)
        assert result.status == 0, result.stderr
        return result.stdout

    assert log("histories").split() == ["MESSAGES", "ID", "1", "ann", "1", r"\x1b[2Jbob"]
    assert log("sessions").split()[3::2] == [r"\x1b[2Jbob", "ann"]
    assert len(log("--key", "ann").splitlines()) == 2
    assert log("delete", other[:8]) == f"Deleted {other} (review).\n"
    assert log("forget", "ann") == (
        "Erased 1 conversation, 1 session, 1 execution and the checkpoints of 0 threads.\n"
    )
    assert "nothing under that key" in log("forget", "ann")
    assert len(log("list").splitlines()) == len(log("histories").splitlines()) == 2


@pytest.mark.parametrize(
    "arguments", [["delete", " "], ["delete", "zz"], ["forget", "x" * 2000], ["forget"]]
)
def test_a_missing_id_or_key_deletes_nothing(shop, path, arguments):
    id = review(path)

    result = shop.stanch("log", path, *arguments)

    assert (result.status, "Traceback" in result.stderr) == (2, False)
    assert id in shop.stanch("log", path).stdout
