"""Public names are promises: none may go, and none may come unnoticed or undocumented."""

import os
import re
from pathlib import Path

import pytest

from support.surface import ROOT, listing, promises

pytestmark = pytest.mark.slow

LISTING = Path(__file__).with_name("promises.txt")
UPDATE = "STANCH_UPDATE_PROMISES=1 pytest tests/surface"


def complaint(promised, found):
    promised, found = promised.splitlines(), found.splitlines()
    parts = []
    if gone := [line for line in promised if line not in found]:
        parts += [
            "These were promised, and are gone or have changed. Users' code relies on them, so put "
            "them back, unless the change only adds something optional:",
            *(f"  - {line}" for line in gone),
        ]
    if new := [line for line in found if line not in promised]:
        parts += [
            "These are new, and could never be taken back. Make each private, or document it:",
            *(f"  + {line}" for line in new),
        ]
    if parts:
        parts.append(f"If the change is meant, run `{UPDATE}` and commit {LISTING.name}.")
    return "\n".join(parts)


def test_the_public_surface_is_the_one_that_was_promised():
    if os.environ.get("STANCH_UPDATE_PROMISES"):
        LISTING.write_text(listing(), encoding="utf-8")

    if text := complaint(LISTING.read_text(encoding="utf-8"), listing()):
        pytest.fail(text, pytrace=False)


def test_a_removal_and_an_addition_are_both_told():
    text = complaint("stanch.a()\nstanch.b(x)\n", "stanch.a()\nstanch.c()\n")

    assert re.findall(r"^  (.*)", text, re.MULTILINE) == ["- stanch.b(x)", "+ stanch.c()"]


def code_in(*pages):
    """Only code counts, since many names are also plain words. An exit code is a table's cell."""
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    code = " ".join(re.findall(r"(?s)```.*?```|`[^`]+`|\n\| \d+ \|", text))
    return {*re.findall(r"[\w-]+", code), *re.findall(r"[\w.]+|/\w+", code)}


def each_promise():
    return (promise for section in promises().values() for promise in section)


def test_every_promise_is_in_the_manual():
    told = code_in(*ROOT.glob("docs/*.md"))

    missing = [
        f"{word}, of {promise.line}"
        for promise in each_promise()
        for word in promise.words
        if word not in told
    ]

    assert not missing, "Document these, or make them private:\n" + "\n".join(missing)


def test_the_reference_lists_every_export_command_and_flag():
    told = code_in(ROOT / "docs/reference.md")

    missing = [it.line for it in each_promise() if it.is_headline and it.words[0] not in told]

    assert not missing, "Add these to docs/reference.md:\n" + "\n".join(missing)
