"""A store in PostgreSQL lives wholly in one schema, whatever else is in the search path."""

import itertools
from urllib.parse import quote

import psycopg
import pytest

import stanch

_numbers = itertools.count()


class Server:
    def __init__(self, url):
        self._url = url

    def run(self, sql):
        with psycopg.connect(self._url, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def schema(self, name="tenant"):
        """A new one, as it is written in SQL and in a search path."""
        quoted = '"{}_{}"'.format(name.replace('"', '""'), next(_numbers))
        self.run(f"CREATE SCHEMA {quoted}")
        return quoted

    def open(self, *path, role="stanch"):
        options = quote("-csearch_path=" + ",".join(path).replace(" ", "\\ "))
        return stanch.open_store(f"{self._url}?user={role}&options={options}")


@pytest.fixture
def server(postgres):
    return Server(postgres.url)


def fill(store, text):
    store.history("user-1").append(text)
    with stanch.SessionMap(store=store) as sessions:
        sessions["user-1"] = text
    with store.execution(text) as run:
        run.tool_call("tool", text)


def contents(store):
    with stanch.SessionMap(store=store) as sessions:
        session = [sessions["user-1"]] if "user-1" in sessions else []
    return [*store.history("user-1"), *session, *(run.name for run in store.executions())]


def test_tenants_are_apart_from_each_other_and_from_a_store_later_in_the_path(server, caplog):
    common, first, second = server.schema(), server.schema(), server.schema('Odd, "name"? %s')
    with server.open(common) as store:
        fill(store, "common")
    assert not caplog.records

    with server.open(first, common) as one, server.open(second, common) as other:
        fill(one, "secret")
        assert contents(other) == []
        fill(other, "own")
        assert other.prune(max_executions=0).executions == 1
        assert contents(one) == ["secret"] * 3

    warning, _ = caplog.messages
    assert f"is in the schema {first}" in warning
    assert f"put {common} first" in warning
    with server.open(common, first) as store:
        assert contents(store) == ["common"] * 3
    caplog.clear()
    with server.open(first) as store:
        assert (contents(store), caplog.messages) == (["secret"] * 3, [])


def test_a_missing_schema_does_not_fall_back_on_the_next(server):
    common = server.schema()
    server.open(common).close()

    with pytest.raises(stanch.StoreError, match=f'"typo", which is missing.*put {common} first'):
        server.open("Typo", common)


def test_a_schema_that_is_dropped_in_use_does_not_fall_back_on_the_next(server):
    common, tenant = server.schema(), server.schema()
    with server.open(common) as store:
        fill(store, "common")

    with server.open(tenant, common) as store:
        history = store.history("user-1")
        server.run(f"DROP SCHEMA {tenant} CASCADE")

        with pytest.raises(stanch.StoreError, match="does not exist"):
            list(history)


def test_a_role_gets_its_own_schema_only_where_it_has_one(server):
    common, own, closed = server.schema(), server.schema(), server.schema()
    role = own.strip('"')
    server.run(f"CREATE ROLE {own} LOGIN; GRANT ALL ON SCHEMA {own}, {common} TO {own}")
    with server.open('"$user"', common) as store:
        fill(store, "common")

    with server.open('"$user"', common, role=role) as store:
        assert contents(store) == []
    with server.open(common) as store:
        assert contents(store) == ["common"] * 3
    with pytest.raises(stanch.StoreError, match="grant the role USAGE"):
        server.open(closed, common, role=role)


def test_both_halves_of_a_store_that_an_earlier_version_split_open_whole(server):
    """It made a tenant's histories in the tenant's schema, and recorded them in the next one."""
    common, tenant = server.schema(), server.schema()
    with server.open(common) as store:
        store.history("user-1").append("tenant's")
        with store.execution("common"):
            pass
    for table in ("stanch_histories", "stanch_history_messages"):
        server.run(f"ALTER TABLE {common}.{table} SET SCHEMA {tenant}")

    with server.open(tenant, common) as store:
        store.history("user-1").append("more")
        assert contents(store) == ["tenant's", "more"]
    with server.open(common) as store:
        store.history("user-1").append("new")
        assert contents(store) == ["new", "common"]
    assert ("history", 1) in server.run(f"SELECT * FROM {tenant}.stanch_versions")
