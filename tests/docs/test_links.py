"""Links between the pages lead somewhere, as GitHub would resolve them."""

import itertools
import re
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest

from support.manual import PAGES, name_of, spans_of, tokens_of


def anchors_of(page):
    seen = Counter()
    for opening, heading in itertools.pairwise(tokens_of(page)):
        if opening.type == "heading_open":
            text = "".join(span.content for span in heading.children)
            anchor = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def links_of(page):
    """Yield each link into the repository, with the file and the anchor that it points to."""
    for span in spans_of(page, "link_open", "image"):
        link = span.attrs.get("href") or span.attrs["src"]
        if not (url := urlsplit(link)).scheme:
            target = (page.parent / unquote(url.path)).resolve() if url.path else page
            yield link, target, unquote(url.fragment)


def broken_links(page):
    return [
        link
        for link, target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_anchors_resolve(page):
    assert broken_links(page) == []


def test_broken_links_are_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# `run()`, twice\n# `run()`, twice\n"
        "[a](#run-twice) [b](a.md#run-twice-1) [c](#run) [d](b.md) ![e](c.png)"
    )

    assert broken_links(page) == ["#run", "b.md", "c.png"]
