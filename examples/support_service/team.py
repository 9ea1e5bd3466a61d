"""What every version of the service shares: its agents' graph, its models and its data.

Only the chat model is a fake. Its answer depends on the conversation so far, on the specialist and
on what the tools found, so a version that loses any of these gives other answers.
"""

import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TypedDict

import torch
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from pydantic import BaseModel

DATA = Path(os.environ.get("SUPPORT_DATA", "data"))
TOPICS = ("billing", "shipping", "returns")
TURNS_IN_PROMPT = 6

_WORD_BUCKETS, _DIMENSIONS = 4096, 64


class Question(BaseModel):
    customer: str
    text: str


class Encoder(torch.nn.Module):
    """A fastText-style model of 1 MiB, which embeds a question and names its topic."""

    def __init__(self):
        super().__init__()
        self.words = torch.nn.EmbeddingBag(_WORD_BUCKETS, _DIMENSIONS)
        self.topics = torch.nn.Linear(_DIMENSIONS, len(TOPICS))

    @torch.inference_mode()
    def forward(self, text):
        words = [zlib.crc32(word.encode()) % _WORD_BUCKETS for word in text.lower().split()]
        vector = self.words(torch.tensor([words]))[0]
        return TOPICS[self.topics(vector).argmax()], vector.tolist()


class FakeChat(BaseChatModel):
    """Searches the customer's tickets once, then answers."""

    @property
    def _llm_type(self):
        return "fake"

    def _generate(self, messages, stop=None, run_manager=None, **options):
        last = messages[-1]
        if last.type == "human":
            call = {"name": "search_tickets", "args": {"count": 2}, "id": "call-1"}
            reply = AIMessage("", tool_calls=[call])
        else:
            digest = zlib.crc32("".join(each.text for each in messages).encode())
            reply = AIMessage(f"Case {digest:08x}. {last.text}")
        return ChatResult(generations=[ChatGeneration(message=reply)])


chat = FakeChat()


class Specialist:
    """An agent for one question of one customer."""

    def __init__(self, topic, embedding, tickets, history):
        self.embedding = embedding
        self.tickets = tickets
        self.messages = [SystemMessage(f"You handle {topic}."), *history]
        self.tools = {"search_tickets": StructuredTool.from_function(self.search_tickets)}

    def search_tickets(self, count: int) -> str:
        """Find this customer's earlier tickets that are most like the question."""
        found = self.tickets.query([self.embedding], n_results=count, include=["documents"])
        return "\n".join(found["documents"][0])

    def answer(self, text):
        self.messages.append(HumanMessage(text))
        while (reply := chat.invoke(self.messages)).tool_calls:
            results = [self.tools[call["name"]].invoke(call) for call in reply.tool_calls]
            self.messages += [reply, *results]
        return reply.text


class Ticket(TypedDict):
    text: str
    topic: str
    embedding: list[float]
    answer: str


class Desk(TypedDict):
    """What a version of the service lends to the agents for one question."""

    encoder: Encoder
    hire: Callable[[str, list[float]], Specialist]


def _triage(ticket: Ticket, runtime: Runtime[Desk]):
    topic, embedding = runtime.context["encoder"](ticket["text"])
    return {"topic": topic, "embedding": embedding}


def _specialist(ticket: Ticket, runtime: Runtime[Desk]):
    agent = runtime.context["hire"](ticket["topic"], ticket["embedding"])
    return {"answer": agent.answer(ticket["text"])}


def _reviewer(ticket: Ticket):
    return {"answer": f"{ticket['answer']}\n- the {ticket['topic']} team"}


def _build_graph():
    builder = StateGraph(Ticket, context_schema=Desk)
    builder.add_node("triage", _triage).add_node("reviewer", _reviewer)
    builder.add_edge(START, "triage")
    builder.add_conditional_edges("triage", lambda ticket: ticket["topic"], list(TOPICS))
    for topic in TOPICS:
        builder.add_node(topic, _specialist).add_edge(topic, "reviewer")
    return builder.compile()


graph = _build_graph()
