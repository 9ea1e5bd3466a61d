import pytest

from stanch._runner.sources import read_line


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ('    state["messages"].append(reply)  # why', 'state["messages"].append(reply)'),
        ('client = Client(key="sk-live-0123456789abcdef")', 'client = Client(key="…")'),
        ("ask(f'You are a careful agent. {task} now')", "ask(f'…{task} now')"),
        ('prompt = """You are a careful agent, and', 'prompt = """…'),
        ('tag = "#1"', 'tag = "#1"'),
    ],
)
def test_long_literals_and_comments_are_left_out(shop, line, shown):
    assert read_line(str(shop.write("agent.py", f"if 1:\n{line}\n")), 2) == shown


def test_missing_source_is_none(tmp_path):
    assert read_line(str(tmp_path / "gone.py"), 1) is None
