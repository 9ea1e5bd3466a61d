"""The project's Markdown pages, parsed."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")])


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{name_of(self.page)}:{self.line}"


def name_of(page):
    return str(page.relative_to(ROOT))


@cache
def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def blocks_of(page):
    fences = (token for token in tokens_of(page) if token.type == "fence")
    return [Block(page, each.map[0] + 1, each.info.strip(), each.content) for each in fences]


def spans_of(page, *kinds):
    """What lies within lines, such as `code_inline` or `link_open`."""
    return [
        span for token in tokens_of(page) for span in token.children or () if span.type in kinds
    ]
