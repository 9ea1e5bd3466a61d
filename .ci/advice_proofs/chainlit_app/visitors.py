"""Each visitor of a Chainlit app sends one message, and closes the page."""

import json
import re
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

from websockets.sync.client import connect

ADDRESS = "ws://127.0.0.1:8000/ws/socket.io/?EIO=4&transport=websocket"
APP = """
import chainlit as cl

@cl.on_message
async def answer(message):
    await cl.Message(message.content.upper()).send()
"""
FORGET_MESSAGES = """
from chainlit.chat_context import chat_contexts

@cl.on_chat_end
def forget():
    chat_contexts.pop(cl.context.session.id, None)
"""


def visit():
    """Speak as Chainlit's page does. A packet is Engine.IO's type, Socket.IO's, and then JSON."""
    with connect(ADDRESS, proxy=None) as socket:

        def wait_for(start):
            while not socket.recv(60).startswith(start):
                pass

        visitor = str(uuid.uuid4())
        wait_for("0")
        socket.send("40" + json.dumps({"sessionId": visitor, "clientType": "webapp"}))
        wait_for("40")
        socket.send('42["connection_successful"]')
        wait_for('42["clear_call_fn"')
        message = {"id": visitor, "name": "user", "type": "user_message", "output": visitor * 200}
        message["createdAt"] = "2026-01-01T00:00:00Z"
        socket.send("42" + json.dumps(["client_message", {"message": message}]))
        wait_for('42["new_message"')
        wait_for('42["task_end"')


def serve_visitors(app, session_timeout, seconds=15):
    Path("app.py").write_text(app)
    subprocess.run(["chainlit", "init"], check=True)
    config = Path(".chainlit/config.toml")
    setting = f"session_timeout = {session_timeout}"
    config.write_text(re.sub(r"(?m)^session_timeout = \d+", setting, config.read_text()))
    with subprocess.Popen(["chainlit", "run", "app.py", "--headless"]) as server:
        try:
            while server.poll() is None:
                with suppress(ConnectionRefusedError):
                    visit()
                    break
                time.sleep(0.2)
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                visit()
                time.sleep(0.1)
        finally:
            server.terminate()


def leak_chainlit_sessions():
    serve_visitors(APP, session_timeout=3600)


def leak_chainlit_sessions__messages_outlive_them():
    serve_visitors(APP, session_timeout=1)


def fix_chainlit_sessions():
    # Socket.IO keeps a timer for 25 s after each visit, so memory levels off only after that.
    serve_visitors(APP + FORGET_MESSAGES, session_timeout=1, seconds=90)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
