"""The conformance suite has nothing on transcripts, so InMemorySaver is the judge of the rules."""

import random
from collections import Counter

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.base import TranscriptConflictError
from langgraph.checkpoint.conformance.test_utils import generate_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import _TranscriptEntry, _TranscriptRef, _TranscriptWrite

from stanch.integrations.langgraph import StanchSaver
from support.graphs import chat, talk, thread

pytestmark = pytest.mark.slow


def outcome(call, *arguments, **options):
    try:
        return call(*arguments, **options)
    except (ValueError, TranscriptConflictError) as error:
        return type(error)


def draw_write(draw, number, at):
    """One that follows on from the pointer `at`, often with one thing wrong."""
    name, base, fork = at.transcript_id, at.head, (None, None)
    if draw.random() < 0.3:
        base = draw.randint(0, at.head)
        name, fork = f"fork-{number}", (name, base)
    ids = [f"{number}-{n}" for n in range(draw.randrange(3))]
    entries = [
        _TranscriptEntry(seq, id, draw.choice([HumanMessage("hi", id=id), "plain"]))
        for seq, id in enumerate(ids, base + 1)
    ]
    write = _TranscriptWrite(name, base, base + len(entries), entries, *fork)
    faults = [
        {"base": base + 1},
        {"head": write.head + 1},
        {"fork_seq": at.head + 1},
        {"parent_transcript_id": "unknown"},
        {"transcript_id": "root"},
        {"entries": [each._replace(message_id="") for each in entries]},
    ]
    return write._replace(**draw.choice(faults)) if draw.random() < 0.3 else write


def test_puts_are_accepted_and_refused_as_by_in_memory_saver(store):
    draw, savers = random.Random(1), [InMemorySaver(), StanchSaver(store)]
    stored, outcomes = [], Counter()
    for number in range(250):
        parent, before = draw.choice(stored[-4:] or [(None, _TranscriptWrite("root", 0, 0))])[:2]
        id, write = f"{number:04}", draw_write(draw, number, before)
        new_versions = {"x": number} if draw.random() < 0.9 else {}
        if stored and draw.random() < 0.15:
            id, write, parent, version = draw.choice(stored)
            if draw.random() < 0.5:
                write = write._replace(entries=[e._replace(message_id="?") for e in write.entries])
        else:
            version = number
        checkpoint = generate_checkpoint(
            checkpoint_id=id, channel_values={"x": write}, channel_versions={"x": version}
        )
        config = thread(checkpoint_ns="", checkpoint_id=parent)
        expected, found = (
            outcome(each.put, config, checkpoint, {}, new_versions) for each in savers
        )
        assert found == expected, (number, write)
        outcomes[expected if isinstance(expected, type) else "stored"] += 1
        if isinstance(expected, dict) and new_versions and version == number:
            stored.append((id, write, parent, version))
        ref = _TranscriptRef(write.transcript_id, draw.randint(1, write.head + 1))
        expected, found = (outcome(each.get_transcript, config=config, ref=ref) for each in savers)
        assert found == expected, (number, ref)

    assert len(outcomes) == 3
    assert min(outcomes.values()) > 10


def test_overlapping_runs_each_keep_their_own_messages(store):
    graph = chat(StanchSaver(store), "transcript")
    talk(graph, 1)
    slow = graph.stream(
        {"messages": [HumanMessage("slow")]}, thread(), durability="exit", stream_mode="values"
    )
    next(slow)
    fast = talk(graph, 1, start=1)["messages"]

    *_, last = slow

    conversations = [each.values["messages"] for each in graph.get_state_history(thread())]
    assert fast in conversations
    assert last["messages"] in conversations
    assert last["messages"][2].content == "slow"
