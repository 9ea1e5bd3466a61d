"""What StanchSaver stores, how often, and what comes back."""

import datetime
import hashlib
import os
import random
from dataclasses import dataclass

import numpy
import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.conformance.test_utils import generate_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.types import Overwrite, Send

import stanch
from stanch.integrations.langgraph import StanchSaver
from stanch.integrations.langgraph._encoding import digest_sequences
from support.graphs import CHANNELS, chat, history, talk, thread

pytestmark = pytest.mark.slow


@pytest.fixture
def sqlite(tmp_path):
    with stanch.open_store(tmp_path / "agent.db") as store:
        yield store


def put(saver, value):
    checkpoint = generate_checkpoint(channel_values={"x": value}, channel_versions={"x": 1})
    return saver.put(thread(checkpoint_ns=""), checkpoint, {}, {"x": 1})


def get(saver, config):
    return saver.get(config)["channel_values"]["x"]


def conversation(length=100):
    return [
        AIMessage(f"answer {n}", id=str(n), response_metadata={"n": [1]}) for n in range(length)
    ]


def stored_bytes(store):
    query = "SELECT sum(length(data)) FROM stanch_graph_pieces"
    return store._database.rows(query)[0][0]


class OwnMessage(HumanMessage):
    mood: str = "calm"


@dataclass
class Plan:
    steps: list


VALUES = {
    "scalars": [None, True, 1, 1.5, "", "a\0b", b"\xff", "x" * 5000],
    "empty": {"list": [], "dict": {}},
    "small items": [str(n) for n in range(1000)],
    "vector": [n / 7 for n in range(500)],
    "many keys": {n: "v" * n for n in range(300, 0, -1)},
    "odd keys": {1: ["a" * 200], (2, 3): "b" * 200},
    "repeats": ["the same " * 30] * 300,
    "deep": {"a": {"b": {"c": {"d": {"e": {"f": {"g": {"h": conversation(3)}}}}}}}},
    "sends": [Send("a", {"messages": conversation(70)}), Send("b", 1, timeout=3)],
    "wrappers": {"a": Overwrite(conversation(2)), "b": _DeltaSnapshot(conversation(2))},
    "objects": [Plan(["x" * 200]), datetime.date(2020, 1, 2), {1}, (1, 2), bytearray(b"x").hex()],
    "odd messages": [
        *conversation(70),
        OwnMessage("mine", id="own"),
        HumanMessage("extra", id="extra", colour="red"),
        HumanMessage([{"type": "text", "text": "é\0"}], id="blocks"),
        AIMessage("", id="call", tool_calls=[{"name": "f", "args": {"a": (1, 2)}, "id": "c"}]),
        ToolMessage("", id="array", tool_call_id="c", artifact=numpy.arange(3)),
        ToolMessage("", id="date", tool_call_id="c", artifact=datetime.date(2020, 1, 2)),
        {"role": "user", "content": "a dict"},
    ],
}


def test_values_come_back_as_from_in_memory_saver_with_or_without_the_cache(store):
    model, saver = InMemorySaver(), StanchSaver(store)
    for name, value in VALUES.items():
        expected = repr(get(model, put(model, value)))
        for _ in range(3):
            assert repr(get(saver, config := put(saver, value))) == expected, name
        assert repr(get(StanchSaver(store, cache_size=1), config)) == expected, name


@pytest.mark.parametrize("changed", [True, 1.0, 2, [1]])
def test_change_in_place_reaches_the_next_checkpoint_and_no_other(sqlite, changed):
    saver = StanchSaver(sqlite)
    first = put(saver, given := conversation())
    given[5].response_metadata["n"][0] = "changed after put"
    for _ in range(3):  # the first read fills the cache
        loaded = get(saver, first)
        assert repr(loaded) == repr(conversation())
        loaded[7].response_metadata["n"][0] = changed
        assert repr(get(saver, put(saver, loaded))) == repr(loaded)


def test_message_from_the_cache_is_a_whole_message(sqlite):
    saver = StanchSaver(sqlite)
    config = put(saver, conversation())
    [loaded, *_], [cached, *_] = get(saver, config), get(saver, config)

    assert cached.__getstate__() == loaded.__getstate__()


class Counting(JsonPlusSerializer):
    messages = 0

    def dumps_typed(self, obj):
        self.messages += isinstance(obj, AIMessage)
        return super().dumps_typed(obj)

    def loads_typed(self, data):
        value = super().loads_typed(data)
        self.messages += isinstance(value, AIMessage)
        return value


def test_turn_of_a_long_conversation_serializes_only_what_is_new(sqlite):
    graph = chat(StanchSaver(sqlite, serde=(serde := Counting())))
    graph.update_state(thread(), {"messages": conversation(500)}, as_node="reply")
    talk(graph, 2)
    serde.messages = 0

    talk(graph, 1, start=2)

    assert 0 < serde.messages < 8


def test_cache_stays_within_its_size_and_a_larger_conversation_is_whole(sqlite):
    saver = StanchSaver(sqlite, cache_size="100KiB")
    messages = [AIMessage("x" * 3000, id=str(n)) for n in range(200)]
    for _ in range(2):
        assert get(saver, put(saver, messages)) == messages

    held = {id(each): each for each in [*saver._cache._digests, *saver._cache._loaded.values()]}
    assert 50_000 < sum(map(len, held.values())) <= 100 * 1024


def test_cached_messages_are_stored_again_after_another_saver_deleted_them(store):
    saver = StanchSaver(store)
    messages = get(saver, put(saver, conversation()))
    StanchSaver(store).delete_thread("t")

    assert get(StanchSaver(store), put(saver, messages)) == conversation()


@pytest.mark.parametrize("channel", CHANNELS)
def test_message_is_stored_once_through_subgraphs_sends_forks_and_removals(sqlite, channel):
    graph = chat(StanchSaver(sqlite), channel)
    noise = random.Random(1).randbytes(100_000).hex()
    graph.invoke({"messages": [HumanMessage("first", id="first"), HumanMessage(noise)]}, thread())
    once = stored_bytes(sqlite)
    early = graph.get_state(thread()).config
    for turn, route in enumerate(["sub", "fan", "reply"] * 3):
        talk(graph, 1, start=turn, route=route)
    graph.update_state(thread(), {"messages": [RemoveMessage("first")]}, as_node="reply")
    talk(graph, 1, early)

    assert 100_000 < once < stored_bytes(sqlite) < 1.3 * once


def test_edit_anywhere_in_a_long_sequence_makes_few_new_groups():
    draw, groups = random.Random(1), {}

    def fold(digests):
        def name(members):
            groups[digest := digest_sequences.digest_of("", members)] = members
            return digest

        spine = digest_sequences.fold(digests, name)
        assert digest_sequences.unfold(spine, lambda wanted: map(groups.get, wanted)) == digests
        assert sum(map(len, spine)) < 2000

    digests = [draw.randbytes(16) for _ in range(5000)]
    fold(digests)
    for at in [0, *draw.sample(range(4900), 30)]:
        before = len(groups)
        digests[at : at + draw.randrange(3)] = [draw.randbytes(16)] * draw.randrange(3)
        fold(digests)
        assert len(groups) - before < 25


class Cipher:
    """Like a real one, it never gives the same bytes twice."""

    def encrypt(self, plaintext):
        nonce = os.urandom(16)
        return "toy", nonce + self._mask(nonce, plaintext)

    def decrypt(self, ciphername, ciphertext):
        return self._mask(ciphertext[:16], ciphertext[16:])

    def _mask(self, nonce, data):
        return bytes(map(int.__xor__, data, hashlib.shake_128(nonce).digest(len(data))))


def test_encrypted_serializer_hides_everything_and_messages_are_still_shared(sqlite, tmp_path):
    graph = chat(StanchSaver(sqlite, serde=EncryptedSerializer(Cipher())))
    model = chat(InMemorySaver())
    for each in (graph, model):
        talk(each, 10, thread(user="secret"))
        each.update_state(thread(), {"files": {"secret": ["secret"]}}, as_node="reply")

    assert history(graph) == history(model)
    on_disk = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"question" not in on_disk
    assert b"secret" not in on_disk
    assert stored_bytes(sqlite) < 30_000


def test_allowlist_of_a_compiled_graph_is_honoured(sqlite):
    strict = StanchSaver(sqlite, serde=JsonPlusSerializer(allowed_msgpack_modules=None))
    config = put(strict, [Plan(["x" * 200])])

    assert get(strict.with_allowlist([(Plan.__module__, "Plan")]), config) == [Plan(["x" * 200])]
    assert get(strict, config) == [{"steps": ["x" * 200]}]


def test_value_that_cannot_be_serialized_stores_nothing(store):
    saver = StanchSaver(store)
    with pytest.raises(TypeError, match="not msgpack serializable"):
        put(saver, [*conversation(), object()])

    assert list(saver.list(None)) == []


@pytest.mark.parametrize("table", ["pieces", "checkpoints"])
def test_damage_is_an_error_and_the_thread_can_still_be_deleted(sqlite, table):
    config = put(StanchSaver(sqlite), conversation())
    damage = {
        "pieces": "DELETE FROM stanch_graph_pieces WHERE rowid % 9 = 0",
        "checkpoints": "UPDATE stanch_graph_checkpoints SET record = x'9301'",
    }
    sqlite._database.write(lambda transaction: transaction.execute(damage[table]))
    saver = StanchSaver(sqlite)

    with pytest.raises(stanch.StoreError, match="delete_thread"):
        saver.get(config)
    saver.delete_thread("t")
    assert saver.get(config) is None
