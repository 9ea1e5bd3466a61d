"""The example in examples/review_loop, against the real MCP filesystem server."""

import shutil
import subprocess
from pathlib import Path

import pytest

from support.needs import require

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "review_loop"


@pytest.mark.soak
def test_run_names_the_naive_accumulators_and_finds_the_bounded_loop_steady(shop):
    left_out = shutil.ignore_patterns("node_modules", "review.db*")
    shutil.copytree(EXAMPLE, shop.folder, ignore=left_out, dirs_exist_ok=True)
    install = [require(shutil.which("npm"), "npm"), "install", "--ignore-scripts", "--no-audit"]
    subprocess.run(install, cwd=shop.folder, check=True, capture_output=True, timeout=600)

    naive, bounded = (
        shop.stanch("run", "--json", "report.json", script, "--iterations=400", "--calls=2")
        for script in ("naive.py", "bounded.py")
    )

    assert naive.stdout == "400 approved, 2400 tool calls, 400 files, 800 messages\n", naive.stderr
    assert bounded.stdout == naive.stdout, bounded.stderr
    holders = {each["holder"] for each in naive.report["findings"] if each["verdict"] == "leak"}
    assert holders >= {"naive.spans", "naive.outputs", "naive.conversation"}, naive.stderr
    assert bounded.verdict == "steady", bounded.stderr
