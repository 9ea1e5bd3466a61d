from types import SimpleNamespace

from stanch._report.text import TextStyle
from stanch._report.wording import sparkline


def test_report_opens_with_the_answer(shop):
    result = shop.check("history = []\ndef step():\n    history.append(bytes(100_000))\n")

    lines = result.stdout.splitlines()
    assert lines[0].startswith("Leak: agent.py:step keeps 97.7 KiB per call.")
    assert "1. agent.history    97.7 KiB/call  ▁▂▃▄▅▆▇█" in lines
    assert "   allocated  agent.py:3 in step    history.append(bytes(100_000))" in lines


def test_straight_leak_is_drawn_straight_however_checkpoints_are_spaced():
    xs = [1.3**power for power in range(20)]
    finding = SimpleNamespace(history_at=xs, history_bytes=[round(1000 * x) for x in xs])

    assert sparkline(finding) == "▁▂▃▄▅▆▇█"


def test_a_number_stays_on_the_line_of_its_unit():
    for padding in range(20, 32):
        lines = TextStyle(width=30).wrap(f"{'x' * padding} 722 B, 26 h 42 min")

        assert not any(line[-1].isdigit() for line in lines), lines


def test_names_cannot_drive_the_terminal_and_survive_an_ascii_one(shop):
    source = r"""
        Odd, kept = type("\x1b[2J[bold]é\n", (), {}), []
        def step():
            kept.extend(Odd() for _ in range(50))
    """

    result = shop.check(source, env={"PYTHONIOENCODING": "ascii"})

    assert r"\x1b[2J[bold]\xe9\n" in result.stdout
    assert result.stdout.isascii()
    assert "\x1b" not in result.stdout
    assert result.first["holds"] == "\x1b[2J[bold]é\n"
