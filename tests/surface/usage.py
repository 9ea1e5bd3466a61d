"""What a user's type checker sees. mypy checks this with the source; it is never run.

Each `type: ignore` marks a mistake that has to be caught, since mypy fails on one that is not needed.
"""

from collections.abc import Awaitable
from datetime import timedelta
from typing import assert_type

import stanch
from stanch.testing import assert_no_leak


class Agent:
    def close(self) -> None: ...


def make_agent(key: str) -> Agent:
    return Agent()


@stanch.unit()
def answer(question: str) -> int:
    return len(question)


async def answer_later() -> None: ...


def finding() -> None:
    assert_type(answer("Why?"), int)
    answer(42)  # type: ignore[arg-type]
    assert_type(stanch.start("recording"), bool)
    assert_type(assert_no_leak(answer_later), Awaitable[None])
    assert_no_leak(lambda: answer("Why?"), units=40, max_growth_per_unit="1KiB")


def logging() -> None:
    with stanch.open_store("agent.db") as store:
        assert_type(store, stanch.Store)
        with store.execution("review", memory_limit="512MiB") as run, run.span("agent") as span:
            assert_type(run, stanch.Execution)
            assert_type(span, stanch.Span)
            span.tool_call("read_file", arguments={"path": "a.py"}, result="import os")
        for call in store.load_execution(run.id).tool_calls():
            assert_type(call.name, str)
        assert_type(store.history("user-42", ttl=timedelta(days=7)), stanch.History)
        store.prune(max_age=["7d"])  # type: ignore[arg-type]


async def bounding() -> None:
    squares = stanch.SpillList(number**2 for number in range(9))
    assert_type(squares[2], int)
    assert_type(squares[2:5], list[int])
    sessions = stanch.SessionMap(make_agent, max_items=1_000, idle="15m")
    assert_type(sessions["user-42"], Agent)
    async with stanch.Pool(make_agent, idle=300).lease("tenant-a") as client:
        assert_type(client, Agent)


def misspelling() -> None:
    stanch.open_stor("agent.db")  # type: ignore[attr-defined]
