"""Conversations in each provider's shape, and that provider's rules for accepting one.

The rules are written from the providers' side, and share nothing with the code under test.
"""

import itertools


class Shape:
    def __init__(self):
        self.numbers = itertools.count()

    def text(self, size=0):
        return f"{next(self.numbers)}:" + "x" * size

    def system(self):
        return {"role": "system", "content": self.text()}

    def user(self, size=0):
        return {"role": "user", "content": self.text(size)}

    def is_user(self, message):
        return message.get("role") == "user" and isinstance(message["content"], str)

    def answer(self, size=0):
        return [{"role": "assistant", "content": self.text(size)}]


class Chat(Shape):
    def tool_step(self, calls, size=0):
        ids = [f"call_{number}" for number in range(calls)]  # some servers reuse ids like this
        return [
            {
                "role": "assistant",
                "content": self.text(),
                "tool_calls": [{"id": each} for each in ids],
            },
            *({"role": "tool", "tool_call_id": each, "content": self.text(size)} for each in ids),
        ]

    def assert_valid(self, messages):
        unanswered = set()
        for message in messages:
            if message["role"] == "tool":
                unanswered.remove(message["tool_call_id"])
            else:
                assert not unanswered
                unanswered = {call["id"] for call in message.get("tool_calls", [])}
        assert not unanswered


class Anthropic(Shape):
    def tool_step(self, calls, size=0):
        ids = [self.text() for _ in range(calls)]
        uses = [{"type": "tool_use", "id": each, "name": "look", "input": {}} for each in ids]
        results = [
            {"type": "tool_result", "tool_use_id": each, "content": "x" * size} for each in ids
        ]
        return [
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "hm"}, *uses]},
            {"role": "user", "content": [*results, {"type": "text", "text": "Go on."}]},
        ]

    def assert_valid(self, messages):
        used = set()
        for message in messages:
            blocks = message["content"] if isinstance(message["content"], list) else []
            assert used == {each["tool_use_id"] for each in blocks if each["type"] == "tool_result"}
            used = {each["id"] for each in blocks if each["type"] == "tool_use"}
        assert not used


class Responses(Shape):
    """Each item of the model's names the reasoning that it came with, and the size of its response."""

    def _response(self, *items):
        reasoning = self.text()
        items = [{"type": "reasoning", "id": reasoning}, *items]
        return [{**item, "of": [reasoning, len(items)]} for item in items]

    def answer(self, size=0):
        said = {"type": "message", "role": "assistant", "content": self.text(size)}
        return self._response({"type": "web_search_call", "id": self.text()}, said)

    def tool_step(self, calls, size=0):
        ids = [self.text() for _ in range(calls)]
        return [
            *self._response(
                {"type": "message", "role": "assistant", "content": "Looking."},
                *({"type": "function_call", "call_id": each} for each in ids),
            ),
            *(
                {"type": "function_call_output", "call_id": each, "output": "x" * size}
                for each in ids
            ),
        ]

    def assert_valid(self, messages):
        calls, outputs = (
            {each["call_id"] for each in messages if each.get("type") == kind}
            for kind in ("function_call", "function_call_output")
        )
        assert calls == outputs
        for response, items in itertools.groupby(messages, lambda each: each.get("of")):
            assert response is None or len(list(items)) == response[1]


SHAPES = [Chat, Anthropic, Responses]
