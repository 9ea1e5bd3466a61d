"""The leak that docs/how-it-works.md follows is the one that `stanch demo` shows."""

from support.manual import ROOT, blocks_of

BLOCKS = blocks_of(ROOT / "docs/how-it-works.md")


def test_the_quoted_code_is_lines_25_to_28_of_the_demo():
    [quoted] = (block.text for block in BLOCKS if "def answer" in block.text)
    source = (ROOT / "src/stanch/_demo/support_bot.py").read_text()

    assert quoted.splitlines() == source.splitlines()[24:28]


def test_the_report_begins_as_the_readmes_does():
    """tests/cli/test_demo.py compares the README's report with a real run."""
    [report] = (block.text for block in BLOCKS if block.language == "console")
    [sample] = (each.text for each in blocks_of(ROOT / "README.md") if each.language == "console")

    assert report.startswith(sample)
