"""`assert_no_leak` and the `no_leak` marker, in a real pytest."""

import re
import subprocess
import sys
from importlib.metadata import entry_points

import pytest

from stanch.testing import assert_no_leak
from support.recipes import read_recipes

pytestmark = pytest.mark.slow

SUITE = """
    import asyncio, logging, unittest, warnings
    import pytest
    from stanch.testing import assert_no_leak

    history = []

    def leaky():
        history.append(bytes(5_000))  # site

    def healthy():
        logging.getLogger("agent").warning("noted %s", bytes(500))
        warnings.warn("as ever", DeprecationWarning)
        print("chatty")

    async def leaky_async():
        await asyncio.sleep(0)
        leaky()

    @pytest.fixture
    def bot():
        return {"turns": []}

    def test_fails_plain():
        assert_no_leak(leaky, units=20)

    @pytest.mark.asyncio
    async def test_passes_plain():
        calls = iter(range(1000))
        await assert_no_leak(lambda: (healthy(), next(calls)), units=20)
        assert next(calls) == 20

    def test_passes_tolerated():
        assert_no_leak(leaky, units=20, max_growth_per_unit="6 KB")

    def test_fails_async_step():
        assert_no_leak(leaky_async, units=20)

    @pytest.mark.asyncio
    async def test_fails_awaited():
        await assert_no_leak(lambda: leaky_async(), units=20)

    @pytest.mark.asyncio
    async def test_fails_not_awaited():
        assert_no_leak(leaky_async)

    def test_fails_raising():
        assert_no_leak(lambda: 1 / 0)

    @pytest.mark.no_leak(units=20)
    def test_fails_marked(bot):
        bot["turns"].append(bytes(5_000))

    @pytest.mark.no_leak(units=20)
    def test_passes_marked(bot):
        bot["turns"] = [bytes(5_000)]

    class Case(unittest.IsolatedAsyncioTestCase):
        @pytest.mark.no_leak(units=20)
        async def test_fails_unittest(self):
            leaky()

    @pytest.mark.no_leak(units=20)
    @pytest.mark.asyncio
    async def test_fails_marked_async():
        await leaky_async()
"""


def run_pytest(shop):
    is_installed = entry_points(group="pytest11", name="stanch")
    plugins = ["-p", "stanch" if is_installed else "stanch.testing", "-p", "pytest_asyncio.plugin"]
    flags = ["--disable-plugin-autoload", *plugins, "--strict-markers", "-v", "--tb=short"]

    return subprocess.run(
        [sys.executable, "-m", "pytest", *flags], cwd=shop.folder, capture_output=True, text=True
    ).stdout


def test_in_a_real_pytest(shop):
    shop.write("test_agent.py", SUITE)

    output = run_pytest(shop)

    outcomes = dict(re.findall(r"::test_(\w+) (PASSED|FAILED|ERROR)", output))
    assert len(outcomes) == 11, output
    assert outcomes == {name: "PASSED" if "passes" in name else "FAILED" for name in outcomes}, (
        output
    )
    failures = dict(re.findall(r"[ .]test_fails_(\w+) _+\n(.*?)(?=\n__|\n==)", output, re.DOTALL))
    for name in ("plain", "async_step", "awaited", "marked_async", "unittest"):
        assert "1. test_agent.history    4.9 KiB/call" in failures[name]
        assert "history.append(bytes(5_000))" in failures[name]
    assert "1. <fixture>.bot[" in failures["marked"]
    assert "write `await assert_no_leak(step)`" in failures["not_awaited"]
    assert "ZeroDivisionError" in failures["raising"]


def test_the_manuals_example(shop):
    [example] = read_recipes("testing.md")
    shop.write("test_bot.py", example)
    shop.write(
        "bot.py", "def answer(text): return text * 99\nasync def answer_async(text): answer(text)"
    )

    assert " 3 passed" in run_pytest(shop)


def test_wrong_arguments_are_explained():
    with pytest.raises(TypeError, match="without calling it"):
        assert_no_leak(None)
    with pytest.raises(ValueError, match="units must be a whole number of at least 20"):
        assert_no_leak(print, units=5)
