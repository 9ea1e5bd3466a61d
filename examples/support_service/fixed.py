"""The service of leaking.py, changed as the report's four `fix` lines say and in no other way.

It is stateless: each turn reads its conversation from the store. With SUPPORT_STATEFUL=1 it keeps
the conversations in a SessionMap instead.
"""

import functools
import os
import uuid
from contextlib import contextmanager
from typing import Annotated

import chromadb
import torch
from fastapi import Depends, FastAPI
from langchain_core.messages import AIMessage, HumanMessage
from team import DATA, TURNS_IN_PROMPT, Encoder, Question, Specialist, graph

import stanch

app = FastAPI()
store = stanch.open_store(DATA / "conversations.db")
clients = stanch.Pool(chromadb.PersistentClient, max_items=8)
tool_registry = {}


class Settings:
    def __init__(self):
        self.weights = DATA / "encoder.pt"


@functools.cache
def load_encoder(weights):
    encoder = Encoder()
    encoder.load_state_dict(torch.load(weights))
    return encoder.eval()


@contextmanager
def stored_conversation(customer):
    """Yields the recent messages, and a function that adds more."""
    history = store.history(customer)
    yield history.window(turns=TURNS_IN_PROMPT), history.extend


@contextmanager
def kept_conversation(customer):
    with sessions.lease(customer) as history:
        yield history[-2 * TURNS_IN_PROMPT :], history.extend


conversation = stored_conversation
if os.environ.get("SUPPORT_STATEFUL"):
    stanch.register_type(HumanMessage)  # so that an evicted conversation can be restored
    stanch.register_type(AIMessage)
    sessions = stanch.SessionMap(list, max_items=100, idle="15m", store=store)
    conversation = kept_conversation


@app.post("/ask")
def ask(question: Question, settings: Annotated[Settings, Depends()]):
    with (
        conversation(question.customer) as (recent, remember),
        clients.lease(DATA / question.customer) as client,
    ):
        tickets = client.get_collection("tickets")
        run_id, registered = uuid.uuid4(), []

        def hire(topic, embedding):
            agent = Specialist(topic, embedding, tickets, recent)
            for name, tool in agent.tools.items():
                tool_registry[run_id, name] = tool
                registered.append(name)
            return agent

        desk = {"encoder": load_encoder(settings.weights), "hire": hire}
        try:
            answer = graph.invoke({"text": question.text}, context=desk)["answer"]
        finally:
            for name in registered:
                del tool_registry[run_id, name]
        remember([HumanMessage(question.text), AIMessage(answer)])
    return {"answer": answer}


@app.get("/tools")
def tools():
    """List the registered tools, for the operators' dashboard."""
    return [name for _, name in list(tool_registry)]


@app.get("/health")
def health():
    return "ok"
