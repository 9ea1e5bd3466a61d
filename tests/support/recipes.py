"""Read and run the Python examples of a page of the manual.

tests/docs/test_examples.py looks for calls of these two functions, and fails for an example that
none of them reaches. So give them the page and the heading as plain strings.
"""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def read_recipes(page, heading=None):
    """Those under one `##` heading and those before the first, or else all."""
    text = (DOCS / page).read_text(encoding="utf-8")
    opening, *sections = re.split(r"^## ", text, flags=re.MULTILINE)
    if heading is not None:
        [section] = [each for each in sections if each.startswith(heading + "\n")]
        text = opening + section
    recipes = re.findall(r"^```python\n(.*?)^```", text, flags=re.MULTILINE | re.DOTALL)
    assert recipes
    return recipes


def run_recipes(page, heading=None, **names):
    """Run them in order, starting with `names`. Returns the names that they end with."""
    for recipe in read_recipes(page, heading):
        exec(compile(recipe, page, "exec"), names)
    return names
