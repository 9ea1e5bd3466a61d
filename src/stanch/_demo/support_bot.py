"""A small support bot with a stand-in for its model. It needs no network and no key."""

import itertools
from dataclasses import dataclass, field

HANDBOOK = {
    "refund": "Refunds reach your card within five working days of the return. " * 30,
    "delivery": "Parcels leave the warehouse on the day of the order and arrive in two. " * 30,
    "password": "Reset your password from the sign-in page; the link lasts an hour. " * 30,
}


@dataclass
class Conversation:
    messages: list[dict[str, str]] = field(default_factory=list)

    def add(self, role: str, content: str) -> None:
        self.messages.append({"role": role, "content": content})


class SupportBot:
    def __init__(self) -> None:
        self.conversations: dict[int, Conversation] = {}

    def answer(self, ticket: int, topic: str) -> str:
        conversation = self.conversations.setdefault(ticket, Conversation())
        conversation.add("user", f"Ticket {ticket}: I have a question about my {topic}.")
        conversation.add("tool", f"Handbook, {topic}: {HANDBOOK[topic]}")
        reply = HANDBOOK[topic].partition(". ")[0]
        conversation.add("assistant", reply)
        return reply

    def close(self, ticket: int) -> None:
        del self.conversations[ticket]


bot = SupportBot()
tickets = itertools.count(1)


def handle_ticket() -> None:
    ticket = next(tickets)
    for topic in HANDBOOK:
        bot.answer(ticket, topic)


def handle_ticket_fixed() -> None:
    ticket = next(tickets)
    for topic in HANDBOOK:
        bot.answer(ticket, topic)
    bot.close(ticket)
