"""Clients and conversations are kept for each user."""

import itertools
import ssl

import httpx

import stanch

UNITS = 120
users = itertools.count()
store = stanch.open_store("agent.db")
context = ssl.create_default_context()


def make_client(tenant):
    return httpx.Client(headers={"tenant": str(tenant)}, verify=context)


clients = []
pool = stanch.Pool(make_client, max_items=8, idle="5m")
counted = stanch.SessionMap(list, max_items=100)
weighed = stanch.SessionMap(list, max_items=100, max_bytes="200KiB")


def leak_clients():
    clients.append(make_client(next(users)))


def fix_clients():
    with pool.lease(next(users)) as client:
        assert client.headers["tenant"]


def make_message():
    return {"role": "user", "content": f"Where is order {next(users)}? " * 500}


def leak_session_map():
    with counted.lease(f"user{next(users) % 5}") as messages:
        messages.append(make_message())


def fix_session_map__max_bytes():
    with weighed.lease(f"user{next(users) % 5}") as messages:
        messages.append(make_message())


def fix_session_map__history():
    store.history("ada").append(make_message())
