import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

from support.fake_chat import FakeChat, look_up
from support.graphs import chat, talk
from support.recipes import run_recipes

pytestmark = pytest.mark.slow


def test_recipes_do_what_the_page_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with SqliteSaver.from_conn_string("checkpoints.db") as old:
        talk(chat(old), 1)

    names = run_recipes("langgraph.md", model=FakeChat(), tools=[look_up])
    names["store"].close()

    def questions(messages):
        return [each.text for each in messages if each.type == "human"]

    assert len(names["checkpoints"]) == 3
    assert names["imported"] == 1
    assert questions(names["older"]) == ["Tea?"]
    assert questions(names["state"]["messages"]) == ["Coffee?", "Milk?"]
    assert names["calls"] == [("look_up", {"topic": "Tea?"})]
