"""Values read back as they were passed in."""

import enum
import math
import sys
from collections import OrderedDict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stanch
from stanch.bounded._codec.values import decode, encode

TEXT = st.text(st.characters(exclude_categories=()) | st.sampled_from("\0\ud800\udfff"))
SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(-(2**200), 2**200),
    st.floats(),
    TEXT,
    st.binary(),
    st.datetimes(timezones=st.sampled_from([None, UTC, ZoneInfo("Europe/Paris")])),
    st.dates(),
    st.timedeltas(),
    st.uuids(),
    st.decimals(allow_nan=False),
)
VALUES = st.recursive(
    SCALARS,
    lambda parts: (
        st.lists(parts) | st.tuples(parts, parts) | st.dictionaries(TEXT | st.integers(), parts)
    ),
    max_leaves=12,
)


def again(value):
    return decode(encode(value))


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(VALUES)
def test_any_supported_value_survives(value):
    assert repr(again(value)) == repr(value)


def test_awkward_values_survive():
    assert math.isnan(again({"x": math.nan})["x"])
    for value in [10**5000, -(2**63) - 1, 2**64, "\0", {"\ud800": "\ud83d\ude00"}, (), [[], {}]]:
        assert again(value) == value


def test_depth_has_no_limit():
    value = "bottom"
    for _ in range(20_000):
        value = {"below": [value]}

    value = again(value)

    for _ in range(20_000):
        value = value["below"][0]
    assert value == "bottom"


def test_cycles_survive_and_shared_parts_are_not_multiplied():
    cycle = {"name": "a"}
    cycle["self"] = (cycle,)
    shared = ["x"]
    for _ in range(30):
        shared = [shared, shared]
    knot = ([],)
    knot[0].append(knot)

    read = again(cycle)

    assert read["self"][0] is read
    assert len(encode(shared)) < 1000
    assert (read := again(knot))[0][0] is read


class Colour(enum.Enum):
    RED = "red"


@dataclass(frozen=True, slots=True)
class Point:
    x: int
    tags: list = field(default_factory=list)


class Page(pydantic.BaseModel):
    url: pydantic.AnyUrl
    path: Path = pydantic.Field(alias="filePath")
    seen: datetime
    labels: set[str] = set()


PAGE = Page(url="http://127.0.0.1/a", filePath="a.txt", seen=datetime(2026, 1, 2), labels={"x"})


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setattr("stanch.bounded._codec.values._classes", {})
    monkeypatch.setattr("stanch.bounded._codec.values._names", {})


def test_objects_read_back_as_plain_data():
    assert again([Point(1, [Colour.RED]), PAGE, OrderedDict(a=1), pydantic.RootModel([1])]) == [
        {"x": 1, "tags": ["red"]},
        {"url": "http://127.0.0.1/a", "path": "a.txt", "seen": PAGE.seen, "labels": ["x"]},
        {"a": 1},
        [1],
    ]


def test_a_subclass_in_a_model_keeps_its_own_fields():
    class Animal(pydantic.BaseModel):
        legs: int = 4

    class Dog(Animal):
        name: str = "Rex"

    class Owner(pydantic.BaseModel):
        pet: Animal

    assert again(Owner(pet=Dog())) == {"pet": {"legs": 4, "name": "Rex"}}


def test_registered_types_read_back_as_themselves(registry):
    value = [Point(1, [Colour.RED]), PAGE]
    stored = encode(value)

    for cls in (Point, Colour, Page):
        stanch.register_type(cls)

    assert decode(stored) == value
    assert decode(stored, plain=True)[0] == {"x": 1, "tags": ["red"]}


def test_a_class_can_move_and_gain_fields(registry):
    @dataclass
    class Old:
        x: int

    stored = encode(stanch.register_type(Old, "point")(3))
    stanch.register_type(Point, "point")

    assert decode(stored) == Point(3, [])


def test_a_stored_name_is_never_imported(registry, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("class Point: pass")
    monkeypatch.syspath_prepend(tmp_path)
    stored = encode(stanch.register_type(Point, "planted.Point")(1))
    monkeypatch.setattr("stanch.bounded._codec.values._classes", {})

    assert decode(stored) == {"x": 1, "tags": []}
    assert "planted" not in sys.modules


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


@pytest.mark.parametrize(
    ("value", "path", "words"),
    [
        (object(), "value", "its type is object"),
        ({"a": [1, {"b": {2}}]}, "value['a'][1]['b']", "its type is set"),
        ([Point(1, [print])], "value[0].tags[0]", "builtin_function"),
        ({(1, 2): 3}, "value[<tuple>]", "key's type is tuple"),
        (Login(password="hunter2"), "value.password", "secret"),
    ],
)
def test_an_unsupported_value_is_named_by_its_path(value, path, words):
    with pytest.raises(stanch.UnsupportedValue, match=words) as caught:
        encode(value)

    assert caught.value.path == path
    assert path in str(caught.value)


@pytest.mark.parametrize("data", [b"", b"\xc1", b"\xc1\x90", b"\xa5ab", b"\xd4\x63\x00"])
def test_damaged_bytes_are_a_store_error(data):
    with pytest.raises(stanch.StoreError, match="damaged"):
        decode(data)
