import asyncio
import inspect
import subprocess
import sys
import types

import pytest

import stanch


@pytest.fixture
def ended(monkeypatch):
    units = []
    probe = types.SimpleNamespace(end_unit=lambda: units.append(1))
    monkeypatch.setitem(sys.modules, "_stanch._probe.watch", probe)
    return units


def test_nested_units_count_once_and_failed_ones_count(ended):
    with pytest.raises(KeyError), stanch.unit(), stanch.unit():
        raise KeyError

    assert len(ended) == 1


def test_decorator_keeps_the_functions_face(ended):
    @stanch.unit()
    def add(a, b=1):
        """Adds."""
        return a + b

    assert (add(1, b=2), add.__name__, add.__doc__, len(ended)) == (3, "add", "Adds.", 1)


def test_concurrent_units_each_count(ended):
    @stanch.unit()
    async def answer(number):
        async with stanch.unit():
            await asyncio.sleep(0)
        return number

    async def main():
        return await asyncio.gather(*map(answer, range(5)))

    assert inspect.iscoroutinefunction(answer)
    assert (asyncio.run(main()), len(ended)) == ([0, 1, 2, 3, 4], 5)


def test_task_that_outlives_its_unit_counts_its_own(ended):
    async def later():
        for _ in range(3):
            with stanch.unit():
                await asyncio.sleep(0)

    async def main():
        with stanch.unit():
            task = asyncio.create_task(later())
        await task

    asyncio.run(main())

    assert len(ended) == 4


def test_misuse_is_explained():
    with pytest.raises(TypeError, match=r"write @stanch\.unit\(\)"):
        stanch.unit(print)
    with pytest.raises(TypeError, match="consumes it"):
        stanch.unit()(lambda: (yield))


def test_import_loads_nothing_but_itself():
    program = (
        "import sys; before = set(sys.modules); import stanch\n"
        "with stanch.unit(): print(*set(sys.modules) - before)"
    )

    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()

    assert set(loaded) <= {
        "stanch",
        "stanch._probe",
        "stanch._probe.units",
        "_contextvars",
        "__future__",
    }
