"""A run that is still going is told from one that was dropped or whose process has died."""

import time

from stanch.bounded._log import writer


def test_a_run_that_is_dropped_without_an_end_shows_as_interrupted(store, monkeypatch):
    monkeypatch.setattr(writer, "HEARTBEAT_SECONDS", 0.05)
    id = store.execution("run").id

    deadline = time.monotonic() + 60
    while store.load_execution(id).status != "interrupted":
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_run_on_another_machine_is_judged_by_its_heartbeat(store):
    def last_seen(seconds_ago):
        sql = "UPDATE stanch_executions SET owner = 'elsewhere 1 1', seen = ?"
        store._database.write(lambda tx: tx.execute(sql, (time.time() - seconds_ago,)))
        return store.load_execution(run.id).status

    with store.execution("run") as run:
        assert (last_seen(20), last_seen(90)) == ("running", "interrupted")
        run.flush()
        assert store.load_execution(run.id).status == "running"


def test_a_quiet_run_keeps_its_heartbeat_beside_a_busy_one(store, monkeypatch):
    monkeypatch.setattr(writer, "HEARTBEAT_SECONDS", 0.05)
    seen = "SELECT seen FROM stanch_executions WHERE name = 'quiet'"
    with store.execution("quiet"), store.execution("busy") as busy:
        first, deadline = store._database.rows(seen), time.monotonic() + 60
        while store._database.rows(seen) == first:
            assert time.monotonic() < deadline
            for _ in range(300):
                busy.tool_call("tool", result="x" * 10_000)
