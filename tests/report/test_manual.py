import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from support.needs import require
from support.reports import PROGRAMS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("page", "count"), [("reports.md", 7), ("ci.md", 1)])
def test_commands_in_the_manual_run(shop, page, count):
    shop.write("agent.py", PROGRAMS["before"])
    commands = re.findall(
        r"^\$ (.*)", (Path(__file__).parents[2] / "docs" / page).read_text(), re.M
    )

    assert len(commands) == count
    for program, *arguments in map(shlex.split, commands):
        if program == "stanch":
            result = shop.stanch(*arguments)
            assert (result.status, result.stderr) == (int(arguments[0] == "check"), "")
        else:
            path = require(shutil.which(program), program)
            subprocess.run([path, *arguments], cwd=shop.folder, check=True)
    assert 'id="flame-data"' in (shop.folder / "leaks.html").read_text()
