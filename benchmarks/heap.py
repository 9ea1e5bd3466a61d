"""A heap of conversations, for the capture benchmark. OBJECTS says how large."""

import os
import time

OBJECTS_PER_MESSAGE = 5


class Message:
    def __init__(self, number):
        self.content = f"Message {number}: " + "and so on " * 8
        self.usage = {"tokens": number + 1000}
        self.tags = ["assistant"]


MESSAGES = int(os.environ["OBJECTS"]) // OBJECTS_PER_MESSAGE
sessions = {first: [Message(first + i) for i in range(100)] for first in range(0, MESSAGES, 100)}


def step():
    pass


if __name__ == "__main__":
    from guppy import hpy

    tool = hpy()
    began = time.perf_counter()
    tool.heap()
    print(time.perf_counter() - began)
