"""The support service with its four leaks. fixed.py is the same service without them."""

import functools
import uuid
from collections import defaultdict
from typing import Annotated

import chromadb
import torch
from fastapi import Depends, FastAPI
from langchain_core.messages import AIMessage, HumanMessage
from team import DATA, TURNS_IN_PROMPT, Encoder, Question, Specialist, graph

app = FastAPI()
conversations = defaultdict(list)
tool_registry = {}


class Settings:
    def __init__(self):
        self.weights = DATA / "encoder.pt"


@functools.cache
def load_encoder(settings):
    encoder = Encoder()
    encoder.load_state_dict(torch.load(settings.weights))
    return encoder.eval()


@app.post("/ask")
def ask(question: Question, settings: Annotated[Settings, Depends()]):
    history = conversations[question.customer]
    client = chromadb.PersistentClient(DATA / question.customer)
    tickets = client.get_collection("tickets")
    run_id = uuid.uuid4()

    def hire(topic, embedding):
        agent = Specialist(topic, embedding, tickets, history[-2 * TURNS_IN_PROMPT :])
        for name, tool in agent.tools.items():
            tool_registry[run_id, name] = tool
        return agent

    desk = {"encoder": load_encoder(settings), "hire": hire}
    answer = graph.invoke({"text": question.text}, context=desk)["answer"]
    history += [HumanMessage(question.text), AIMessage(answer)]
    return {"answer": answer}


@app.get("/tools")
def tools():
    """List the registered tools, for the operators' dashboard."""
    return [name for _, name in list(tool_registry)]


@app.get("/health")
def health():
    return "ok"
