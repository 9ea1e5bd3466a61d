"""A leak that is planted at a known size, beside a twin that does not leak.

In every program, LEAK chooses between the two, and `# site` marks the line that allocates.
"""

import textwrap
from dataclasses import dataclass

import pytest

SIZE = 20_000


@dataclass
class Planted:
    holder: str
    source: str
    kind: str = "container"
    holds: str = ""
    rate: int = SIZE
    units: int = 400

    def program(self, leak):
        return f"LEAK, SIZE = {leak}, {SIZE}\n" + textwrap.dedent(self.source)

    def assert_leak_is_named(self, shop):
        result = shop.check(self.program(leak=True), units=self.units)

        assert (result.verdict, result.status) == ("leak", 1), result.stdout + result.stderr
        [finding] = result.report["findings"]
        assert finding["holder"] == self.holder
        assert finding["kind"] == self.kind
        assert self.holds in finding["holds"]
        assert finding["site"]["file"] == "agent.py"
        assert finding["site"]["line"] == shop.line_of("# site")
        assert finding["bytes_per_unit"] == pytest.approx(self.rate, rel=0.1)
        assert finding["advice"]
        assert result.report["notes"] == []

    def assert_twin_is_steady(self, shop):
        result = shop.check(self.program(leak=False), units=self.units)

        assert (result.verdict, result.status) == ("steady", 0), result.stdout + result.stderr
