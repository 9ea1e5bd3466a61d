"""Registries of the standard library get an entry for each request."""

import atexit
import contextlib
import functools
import importlib.util
import itertools
import logging
import os
import sqlite3
import sys
import warnings
import weakref
from pathlib import Path
from unittest.mock import Mock

UNITS = 120
requests = itertools.count()
log = logging.getLogger("agent")
log.addHandler(logging.NullHandler())
model = Mock(return_value="Yes.")
stack = contextlib.ExitStack()
connections = []
database = sqlite3.connect("shared.db", check_same_thread=False)
Path("plugin.py").write_text("table = bytes(10_000)")


class Client:
    def __init__(self):
        self.buffer = bytes(10_000)

    def close(self):
        pass


def leak_logger_names():
    logging.getLogger(f"agent.{next(requests)}").warning("Started.")


def fix_logger_names():
    log.warning("Started.", extra={"request": next(requests)})
    logging.LoggerAdapter(log, {"request": next(requests)}).warning("Done.")


def leak_log_handlers():
    log.addHandler(handler := logging.FileHandler("agent.log"))
    log.warning("Started.")
    return handler


def fix_log_handlers():
    handler = leak_log_handlers()
    log.removeHandler(handler)
    handler.close()


def leak_log_filters():
    log.addFilter(only := logging.Filter(f"request {next(requests)}" * 100))
    return only


def fix_log_filters():
    only = leak_log_filters()
    try:
        log.warning("Started.")
    finally:
        log.removeFilter(only)


def leak_atexit():
    client = Client()
    atexit.register(client.close)
    return client


def fix_atexit():
    client = leak_atexit()
    client.close()
    atexit.unregister(client.close)


def leak_fork_hooks():
    client = Client()
    os.register_at_fork(after_in_child=client.close)
    return client


shared_client = functools.cache(leak_fork_hooks)


def fix_fork_hooks():
    shared_client()


def leak_modules():
    spec = importlib.util.spec_from_file_location(f"plugin{next(requests)}", "plugin.py")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return spec.name


def fix_modules():
    del sys.modules[leak_modules()]


def leak_mock_calls():
    model(bytes(10_000))


def fix_mock_calls():
    leak_mock_calls()
    model.reset_mock()


def leak_sqlite_connections():
    connections.append(sqlite3.connect("shared.db"))
    connections[-1].execute("select * from sqlite_master").fetchall()


def fix_sqlite_connections__closed():
    with contextlib.closing(sqlite3.connect("shared.db")) as connection:
        connection.execute("select * from sqlite_master").fetchall()


def fix_sqlite_connections__shared():
    database.execute("select * from sqlite_master").fetchall()


def leak_finalizers():
    client = Client()
    weakref.finalize(client, client.close)


def fix_finalizers():
    client = Client()
    weakref.finalize(client, len, client.buffer)


def fix_finalizers__closed():
    """As in a library that finalizes its objects, closing one runs its finalizer."""
    client = Client()
    close = weakref.finalize(client, client.close)
    close()


def leak_warning_texts():
    warnings.warn(f"Request {next(requests)} is slow. " * 30, stacklevel=1)


def fix_warning_texts():
    warnings.warn("A request is slow.", stacklevel=1)


def leak_exit_stack():
    stack.enter_context(contextlib.closing(Client()))


def fix_exit_stack():
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.closing(Client()))
