"""Each tool says what docs/comparison.md shows it saying."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import stanch
from support.manual import ROOT, blocks_of
from support.recipes import read_recipes

pytestmark = pytest.mark.slow

BLOCKS = blocks_of(ROOT / "docs/comparison.md")
TRACEMALLOC, MEMRAY, GUPPY = (block.text for block in BLOCKS if block.language == "text")
[MEMRAY_COMMANDS] = (block.text for block in BLOCKS if block.language == "sh")
[STANCH] = (block.text for block in BLOCKS if block.language == "console")


@pytest.fixture
def run(shop):
    shutil.copy(Path(stanch.__file__).parent / "_demo/support_bot.py", shop.folder)
    return lambda *command: subprocess.check_output(command, cwd=shop.folder, text=True)


def test_tracemalloc_names_the_lines(run):
    printed = run(sys.executable, "-c", read_recipes("comparison.md")[0])

    lines = re.compile(r"support_bot.py:\d+")
    assert lines.findall(printed) == lines.findall(TRACEMALLOC)


def test_guppy_gives_a_path_through_the_holder(run):
    printed = run(sys.executable, "-c", read_recipes("comparison.md")[1])

    path = GUPPY.splitlines()[-1].partition("['conversations']")
    assert path[0] + path[1] in printed


def test_memray_names_the_functions_but_no_holder(shop, run):
    shop.write("traffic.py", "import support_bot\nfor _ in range(400): support_bot.handle_ticket()")
    commands = MEMRAY_COMMANDS.replace("memray ", '"$0" -m memray ')

    printed = run("env", "COLUMNS=300", "sh", "-ec", commands, sys.executable)

    functions = re.compile(r"(\w+) at \S*support_bot.py")
    assert functions.findall(printed)[:3] == functions.findall(MEMRAY)
    assert "conversations" not in printed


def test_stanch_names_the_holder(shop, run):
    command, *shown = STANCH.splitlines()

    result = shop.stanch(*command.split()[2:])

    figures = re.compile(r"\d\.\d KiB")  # sizes differ a little between Python versions
    assert figures.sub("", "\n".join(shown)) in figures.sub("", result.stdout)
