"""Once the tables exist, a role that may only read and change rows can use every part."""

import itertools

import psycopg
import pytest

import stanch
from stanch.bounded._log import keys
from stanch.bounded._store import migrate
from support.stores import contents, fill

_numbers = itertools.count()


def as_app(owner_url):
    """Return the address of a new role with DML rights on the tables that now exist."""
    role = f"app_{next(_numbers)}"
    with psycopg.connect(owner_url) as owner:
        [(schema,)] = owner.execute("SELECT current_schema()")
        owner.execute(
            f"""CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA {schema} TO {role};
            GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {role}"""
        )
    return owner_url.replace("stanch@", f"{role}@")


def drop_later_groups(url):
    """Leave what a store has if an earlier version of stanch made it and only logged to it."""
    with psycopg.connect(url) as owner:
        owner.execute(
            """DROP TABLE stanch_execution_keys, stanch_sessions;
            DELETE FROM stanch_versions WHERE component IN ('keys', 'sessions')"""
        )


def test_after_migrate_the_app_needs_no_right_to_create(shop, postgres, caplog):
    url = postgres.new_url()
    stanch.open_store(url).close()
    drop_later_groups(url)

    for _ in range(2):
        result = shop.stanch("log", url, "migrate")
        assert result.status == 0
        assert "history 1, keys 1, langgraph 1, log 1, sessions 1" in result.stdout

    with stanch.open_store(as_app(url)) as store:
        fill(store, "ann", "text")
        assert contents(store, "ann") == ["text"] * 3
        assert store.forget("ann").executions == 1
        store.prune(max_executions=0)
    assert not caplog.records


def test_missing_table_is_explained_and_does_not_stop_the_log(postgres, caplog, monkeypatch):
    monkeypatch.setattr(keys, "_ASK_AGAIN_SECONDS", 0)
    url = postgres.new_url()
    stanch.open_store(url).close()
    drop_later_groups(url)

    with stanch.open_store(as_app(url)) as store:
        with pytest.raises(stanch.StoreError, match="stanch log STORE migrate"):
            stanch.SessionMap(store=store)
        with store.execution("run", key="ann") as run:
            run.tool_call("tool")

        assert store.load_execution(run.id).tool_call_count == 1

        migrate(url)
        with psycopg.connect(url) as owner:
            owner.execute("GRANT SELECT, INSERT, DELETE ON stanch_execution_keys TO PUBLIC")
        store.execution("later", key="ann").end()
        assert [each.name for each in store.executions(key="ann")] == ["later"]
    assert "without their keys" in caplog.text
