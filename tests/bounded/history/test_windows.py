"""A window fits its limits and never separates a tool call from its results."""

import itertools
import json
import types

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stanch.bounded._history.messages import Role, describe, json_size
from stanch.bounded._history.windows import (
    MAX_CALL_DISTANCE,
    choose_window,
    window_limits,
    window_of,
)
from support.conversations import SHAPES, Chat


def window(messages, turns=None, tokens=None, size=None, count_tokens=None):
    entries = list(itertools.starmap(describe, enumerate(messages)))
    limits = window_limits(turns, tokens, size, count_tokens)
    return [each.message for each in window_of(entries, limits).entries]


STEP = st.tuples(st.integers(1, 3), st.integers(0, 300))


@pytest.mark.parametrize("shape", SHAPES)
@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.lists(STEP, max_size=4), min_size=1, max_size=5),
    st.integers(1, 6),
    st.integers(0, 9000),
)
def test_window_is_the_largest_valid_one_that_fits(shape, plan, most_turns, size):
    talk = shape()
    system = [talk.system(), talk.system()]
    turns = [
        [[talk.user()], *(talk.tool_step(*step) for step in steps), talk.answer()] for steps in plan
    ]
    opener, *last_steps = turns[-1]
    smallest_first = [
        *(sum(last_steps[-count:], system + opener) for count in range(1, len(last_steps) + 1)),
        *(sum(itertools.chain(*turns[-count:]), system) for count in range(1, most_turns + 1)),
    ]
    fitting = [each for each in smallest_first if len(json.dumps(each)) <= size]

    chosen = window(sum(itertools.chain(*turns), system), turns=most_turns, size=size)

    talk.assert_valid(chosen)
    assert chosen == (fitting or smallest_first[:1])[-1]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_rules_reject_a_plain_slice(shape):
    with pytest.raises((AssertionError, KeyError)):
        shape().assert_valid(shape().tool_step(2)[1:])


def test_first_and_newest_system_messages_are_kept():
    talk = Chat()
    first, middle, newest, last = talk.system(), talk.system(), talk.system(), talk.user()
    start = [talk.user(), first, talk.user(), middle, talk.user()]

    assert window([*start, newest, last], turns=1) == [first, newest, last]
    assert window([*start, dict(first), last], turns=1) == [first, last]


def test_user_who_interrupts_a_tool_does_not_part_it_from_its_result():
    talk = Chat()
    call, result = talk.tool_step(1)
    messages = [talk.user(), call, talk.user(), result, *talk.answer()]

    assert window([talk.user(), *messages], turns=1) == messages


def test_result_with_no_call_costs_a_bounded_search():
    talk, positions = Chat(), itertools.count(-2, -1)
    newest = [describe(0, talk.tool_step(1)[1]), describe(-1, talk.user())]
    endless = itertools.chain(newest, (describe(at, talk.user()) for at in positions))

    assert choose_window(endless, [], window_limits(1, None, None)).entries == newest[::-1]
    assert -next(positions) < MAX_CALL_DISTANCE + 5


def test_tokens_are_counted_by_the_users_function():
    assert window(list("abcdef"), tokens=7, count_tokens=lambda message: 2) == list("def")


@pytest.mark.parametrize(
    ("message", "role"),
    [
        ({"role": "Developer"}, Role.SYSTEM),
        ({"type": "human", "content": "hi"}, Role.USER),
        (types.SimpleNamespace(type="tool", tool_call_id="1"), Role.RESULT),
        ({"role": "user", "parts": [{"text": "hi"}]}, Role.USER),
        ({"role": "user", "parts": [{"functionResponse": {"name": "look"}}]}, Role.RESULT),
        ({"role": "assistant", "content": [{"type": "web_search_tool_result"}]}, Role.MODEL),
        ({"type": "computer_call_output", "call_id": "1"}, Role.RESULT),
        ({"role": 5, "content": [None, 3], "tool_calls": "no"}, Role.MODEL),
    ],
)
def test_roles(message, role):
    assert describe(0, message).role is role


def test_any_stored_value_has_a_size():
    assert 5000 < json_size({"content": [10**5000, float("nan")]}) < 6000
    assert 4000 < json_size({"content": [bytes(3000), "\ud800"]}) < 4100
