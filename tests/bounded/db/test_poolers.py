"""A store works through PgBouncer, through the user's own pool, and on a single connection."""

import os
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

import stanch
from support.stores import contents, fill


def work_in_threads(*stores):
    """Repeat each statement more often than psycopg needs in order to prepare it."""

    def work(number):
        store, key = stores[number % len(stores)], f"user-{number}"
        fill(store, key, key)
        return contents(store, key)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(16))) == [[f"user-{n}"] * 3 for n in range(16)]
    assert stores[0].forget("user-0").histories == 1
    assert stores[-1].prune(max_executions=1).executions == 14


@pytest.mark.parametrize("servers", [1, 3])
def test_pgbouncer_in_transaction_mode_needs_no_setting(postgres, servers):
    with postgres.pooled(postgres.new_role(), f"default_pool_size = {servers}") as url:
        with stanch.open_store(url) as one, stanch.open_store(url) as other:
            work_in_threads(one, other)

        with psycopg.connect(url) as next_client:
            left = next_client.execute(
                """SELECT (SELECT count(*) FROM pg_prepared_statements),
                (SELECT count(*) FROM pg_settings WHERE source = 'session' AND name LIKE '%timeout'),
                (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory')"""
            )
            assert left.fetchall() == [(0, 0, 0)]


def test_options_that_pgbouncer_refuses_get_advice(postgres):
    with (
        postgres.pooled(postgres.new_role()) as url,
        pytest.raises(stanch.StoreError, match="ALTER ROLE"),
    ):
        stanch.open_store(url + "?options=-csearch_path%3Dtenant")


def test_users_pool_is_lent_back_as_it_was(postgres):
    settings = {"row_factory": dict_row, "prepare_threshold": 3}
    with (
        postgres.pooled(postgres.new_role()) as url,
        ConnectionPool(url, min_size=1, max_size=1, kwargs=settings, open=True) as pool,
    ):
        with stanch.open_store(pool) as store:
            work_in_threads(store)
            with pool.connection(timeout=30) as mine:  # The idle store holds no connection.
                assert (mine.autocommit, mine.prepare_threshold) == (False, 3)
                assert mine.execute("SELECT 1 AS one").fetchall() == [{"one": 1}]

        assert not pool.closed


def test_pool_that_is_used_up_or_closed_is_named(postgres):
    with ConnectionPool(postgres.new_url(), min_size=1, max_size=1, open=True) as pool:
        store = stanch.open_store(pool, timeout=0.2)
        with pool.connection(), pytest.raises(stanch.StoreError, match="max_size"):
            store.history("a").append("lost")
        store.history("a").append("kept")
        assert list(store.history("a")) == ["kept"]

    with store, pytest.raises(stanch.StoreError, match="is closed"):
        store.history("a").append("late")


def test_forked_child_does_not_use_its_parents_pool(postgres):
    with (
        ConnectionPool(postgres.new_url(), min_size=1, max_size=1, open=True) as pool,
        stanch.open_store(pool) as store,
    ):
        fill(store, "a", "text")
        if not (child := os.fork()):
            try:
                store.history("a").append("child's")
            except stanch.StoreError as error:
                os._exit("after the fork" not in str(error))
            finally:
                os._exit(2)

        assert os.waitpid(child, 0)[1] == 0
        assert contents(store, "a") == ["text"] * 3


def test_pool_without_an_encoding_is_refused(postgres):
    url = postgres.new_url() + "&client_encoding=SQL_ASCII"
    with (
        ConnectionPool(url, min_size=1, open=True) as pool,
        pytest.raises(stanch.StoreError, match="client_encoding=utf8"),
    ):
        stanch.open_store(pool)


def test_async_pool_is_refused():
    with pytest.raises(TypeError, match="not AsyncConnectionPool"):
        stanch.open_store(AsyncConnectionPool(open=False))


def test_max_connections_is_never_exceeded(postgres):
    url = postgres.new_role()
    with psycopg.connect(postgres.url) as owner:
        owner.execute(
            f"ALTER ROLE {psycopg.conninfo.conninfo_to_dict(url)['user']} CONNECTION LIMIT 1"
        )

    with stanch.open_store(url, max_connections=1, timeout=10) as store:
        work_in_threads(store)
        assert len(store._database._connections._idle) == 1
