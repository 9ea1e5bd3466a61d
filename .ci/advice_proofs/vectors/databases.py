"""Each tenant has a Chroma database."""

import itertools

import chromadb

import stanch

UNITS = 60
tenants = itertools.count()
clients = stanch.Pool(chromadb.PersistentClient, max_items=8)


def leak_chroma_clients():
    client = chromadb.PersistentClient(f"tenant{next(tenants)}")
    client.list_collections()
    return client


def fix_chroma_clients__closed():
    leak_chroma_clients().close()


def fix_chroma_clients__pool():
    with clients.lease(f"tenant{next(tenants)}") as client:
        client.list_collections()
