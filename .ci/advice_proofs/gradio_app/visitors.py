"""Each visitor of a Gradio app asks one question, and leaves."""

import json
import urllib.request
import uuid

import gradio

UNITS = 400


def answer(question, history):
    return "It has shipped.", [*history, question]


# The queue has small tables of its own for each visitor, which no setting bounds.
with gradio.Blocks() as demo:
    box, history = gradio.Textbox(), gradio.State([])
    box.submit(answer, [box, history], [box, history], queue=False)


def visit(**options):
    if not demo.is_running:
        demo.launch(prevent_thread_lock=True, quiet=True, **options)
    address, visitor = f"{demo.local_url}gradio_api/run/predict", uuid.uuid4().hex
    question = {"data": [visitor * 300, None], "fn_index": 0, "session_hash": visitor}
    request = urllib.request.Request(
        address, json.dumps(question).encode(), {"Content-Type": "application/json"}
    )
    with urllib.request.urlopen(request) as reply:
        assert b"It has shipped." in reply.read()


def leak_gradio_sessions():
    visit()


def fix_gradio_sessions():
    visit(state_session_capacity=100)
