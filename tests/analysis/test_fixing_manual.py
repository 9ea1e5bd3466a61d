"""The recipes of docs/fixing-a-leak.md do what the page says."""

import types

import pytest

from support.recipes import run_recipes


def test_both_designs_send_the_model_the_same_window_and_lose_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_recipes("fixing-a-leak.md", "Conversations", model=lambda sent: str(len(sent)))

    with names["store"] as store:
        stateless = [names["answer"]("ada", "Hello") for _ in range(60)]
        stateful = [names["answer_from_memory"]("ada", "Hello") for _ in range(60)]
        for user in range(120):
            names["answer_from_memory"](str(user), "Hello")

        assert stateless == stateful
        assert stateless[-1] == "99"
        assert len(names["sessions"]) == 100
        assert len(store.history("ada")) == len(names["sessions"]["ada"]) == 120


@pytest.mark.slow
def test_model_and_client_are_made_once():
    loads = []
    names = run_recipes("fixing-a-leak.md", "Clients and models", load_model=loads.append)

    for _ in range(3):
        assert names["classify"](types.SimpleNamespace(path="small.pt"), "a") == (None, "a")

    assert (loads, len(names["clients"])) == (["small.pt"], 1)
    names["clients"].close()


def test_tool_leaves_the_registry_even_when_its_run_fails():
    names = run_recipes("fixing-a-leak.md", "Registries")

    with pytest.raises(KeyError, match="no such tool"), names["registered"](1, {}):
        names["registry"][1]["no such tool"]

    assert names["registry"] == {}
