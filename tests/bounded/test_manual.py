"""The examples in the store's pages of the manual run as printed."""

import re
import shlex
import subprocess
import sys

import pytest

from support.manual import ROOT
from support.recipes import read_recipes, run_recipes


@pytest.mark.slow
def test_the_examples_of_bounded_parts_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_recipes("bounded-parts.md")

    assert names["sessions"]["user-42"] == {"cart": ["tea", "milk"]}
    names["store"].close()


def test_the_example_of_erasure_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    assert run_recipes("erasure.md")["forgotten"].executions == 1


def test_the_examples_of_the_store_run(shop):
    manual = (ROOT / "docs" / "store.md").read_text()
    shop.write("example.py", "\n".join(read_recipes("store.md")))

    printed = subprocess.check_output([sys.executable, "example.py"], cwd=shop.folder, text=True)

    assert printed.splitlines() == re.findall(r"print\(.*\)  +# (.*)", manual)
    commands = re.findall(r"^stanch (log .*)", manual, re.MULTILINE)
    assert commands
    for command in commands:
        result = shop.stanch(*shlex.split(command, comments=True))
        assert (result.status, bool(result.stdout)) == (0, True), result.stderr
