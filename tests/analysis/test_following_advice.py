"""A report's advice must fit the fault, and the program that follows it must be steady."""

import pytest

pytestmark = pytest.mark.slow

REGISTRY = """
    import uuid, weakref
    class Tool:
        pass
    class Agent:
        def __init__(self):
            self.notes, tool = bytes(20_000), Tool()
            self.tools = [tool]
            {link}
        def search(self):
            pass
    registry = {table}
    def step():
        registry[uuid.uuid4().hex] = Agent().tools[0]
"""


@pytest.mark.parametrize(
    ("link", "way"), [("tool.agent = self", ".agent"), ("tool.run = self.search", ".run.__self__")]
)
def test_entry_that_refers_back_to_its_owner(shop, link, way):
    advice = shop.check(REGISTRY.format(link=link, table="{}"), units=100).first["advice"]

    assert f"Each Tool refers back to an Agent through {way}," in advice
    assert "weakref.WeakValueDictionary" in advice
    fixed = REGISTRY.format(link=link, table="weakref.WeakValueDictionary()")
    assert shop.check(fixed).status == 0


def test_owner_of_parts_that_refer_to_it_is_not_said_to_refer_back(shop):
    source = REGISTRY.format(link="tool.agent = self", table="{}").replace(".tools[0]", "")

    assert "SessionMap" in shop.check(source, units=100).first["advice"]


CACHE = """
    import functools, itertools, sqlite3
    turns = itertools.count()
    class Settings:
        name = "notes"
    @functools.cache
    def connect(settings):
        return {made}
    def step():
        connect({key})
"""


def test_cache_that_misses_on_every_new_object(shop):
    made = "sqlite3.connect(':memory:')"

    advice = shop.check(CACHE.format(made=made, key="Settings()"), units=60).first["advice"]

    assert "Each key has its own Settings" in advice
    assert "share one" in advice
    assert shop.check(CACHE.format(made=made, key="Settings().name"), units=60).verdict == "steady"


def test_cache_of_plain_keys_is_only_told_to_have_a_limit(shop):
    result = shop.check(CACHE.format(made="bytes(2000)", key="next(turns)"), units=60)

    assert result.first["advice"].startswith("This cache has no size limit. Give it one")


def test_table_of_sessions_is_not_only_blamed_on_an_error_path(shop):
    result = shop.check("""
        import collections, itertools
        sessions, turns = collections.defaultdict(list), itertools.count()
        def step():
            sessions[next(turns) // 10].append(bytes(2000))
    """)

    assert "SessionMap" in result.first["advice"]


def test_advice_that_uses_a_store_says_how_to_open_one(shop):
    result = shop.check("notes = []\ndef step(): notes.append(bytes(2000))", units=60)

    assert "store.history(" in result.first["advice"]
    assert "stanch.open_store(" in result.first["advice"]


@pytest.mark.parametrize(("text_bytes", "marker"), [(3000, "# entry"), (20_000, "# text")])
def test_site_is_where_entries_are_made_unless_another_line_far_outweighs_it(
    shop, text_bytes, marker
):
    result = shop.check(f"""
        class Message:
            __slots__ = [f"field_{{number}}" for number in range(250)]
        messages = []
        def step():
            text = bytes({text_bytes})  # text
            messages.append(Message())  # entry
            messages[-1].field_0 = text
    """)

    assert result.first["site"]["line"] == shop.line_of(marker)


def test_list_inside_a_librarys_object_is_not_to_be_trimmed(shop):
    shop.write("site-packages/meters.py", "class Meter:\n    def __init__(self): self.events = []")
    source = "import meters\nmeter = meters.Meter()\ndef step(): meter.events.append(bytes(2000))"

    result = shop.check(source, units=60, env={"PYTHONPATH": str(shop.folder / "site-packages")})

    assert result.first["advice"].startswith("This is part of meters's Meter")
    assert "deque" not in result.first["advice"]


def test_line_that_registers_a_callback_is_given_beside_the_site(shop):
    result = shop.check("""
        watchers = []
        class Job:
            def update(self):
                pass
        def step():
            job = Job()
            job.text = bytes(9000)  # site
            watchers.append(job.update)  # entry
    """)

    assert result.first["site"]["line"] == shop.line_of("# site")
    assert result.first["advice"].endswith(f"made at agent.py:{shop.line_of('# entry')}.")
    assert "compare with ==" in result.first["advice"]
