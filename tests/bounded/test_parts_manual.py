from support.recipes import run_recipes


def test_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_recipes("bounded-parts.md")

    assert names["sessions"]["user-42"] == {"cart": ["tea", "milk"]}
    names["store"].close()
