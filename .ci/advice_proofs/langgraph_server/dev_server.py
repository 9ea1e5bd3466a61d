"""Clients hold conversations with `langgraph dev`, each in a new thread. own_app.py has the fix."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from langgraph_sdk import get_sync_client

APP = Path(__file__).parents[2] / "real_apps" / "langgraph"
SECONDS = 25


@contextmanager
def serving():
    shutil.copytree(APP, ".", dirs_exist_ok=True)
    command = ["langgraph", "dev", "--no-browser", "--no-reload", "--server-log-level=ERROR"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            client = get_sync_client(url="http://127.0.0.1:2024")
            while server.poll() is None:
                with suppress(Exception):
                    client.assistants.search()
                    break
                time.sleep(0.2)
            yield client
        finally:
            server.terminate()


def converse(client):
    deadline = time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        thread_id = client.threads.create()["thread_id"]
        question = {"role": "user", "content": f"Where is order {thread_id}? " * 200}
        answer = client.runs.wait(thread_id, "agent", input={"messages": [question]})
        assert "You asked" in json.dumps(answer)


def leak_langgraph_dev():
    with serving() as client:
        converse(client)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
