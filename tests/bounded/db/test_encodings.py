"""A PostgreSQL database whose encoding lacks some characters still stores any text."""

import random

import psycopg
import pytest

import stanch


@pytest.fixture(scope="module")
def latin1_url(postgres):
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    return postgres.url.removesuffix("postgres") + "latin"


LONGEST = "".join(random.Random(1).choices([*map(chr, range(0x400, 0x480))], k=500))


@pytest.mark.parametrize("text", ["用户", "café", "\0 €", LONGEST], ids=range(4))
def test_any_name_or_error_comes_back_whole_and_blocks_nothing(latin1_url, text):
    with stanch.open_store(latin1_url) as store:
        with store.execution(text) as run:
            run.list(text).append(1)
            run.start_span(text).end(text)
        with store.execution("later") as later:
            pass
        store.history(text).append(text)
        with stanch.SessionMap(store=store) as sessions:
            sessions[text[:400]] = text

    with stanch.open_store(latin1_url) as store:
        [past] = store.executions(text)
        assert [(span.name, span.error) for span in past.spans()] == [(text, text)]
        assert (past.name, list(past.list(text))) == (text, [1])
        assert store.load_execution(later.id).status == "completed"
        assert list(store.history(text)) == [text]
        assert stanch.SessionMap(store=store)[text[:400]] == text


def test_text_that_fits_is_stored_as_it_is(latin1_url):
    with stanch.open_store(latin1_url) as store, store.execution("déjà") as run:
        pass

    with psycopg.connect(latin1_url) as connection:
        query = "SELECT name FROM stanch_executions WHERE id = %s"
        assert connection.execute(query, (run.id,)).fetchall() == [("déjà",)]
