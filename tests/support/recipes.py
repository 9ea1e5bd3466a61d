"""Run the Python examples of a page of the manual."""

import re
from pathlib import Path


def run_recipes(page, heading=None, **names):
    """Those under one `##` heading and those before the first, or else all. Returns their names."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    opening, *sections = re.split(r"^## ", text, flags=re.MULTILINE)
    if heading is not None:
        [section] = [each for each in sections if each.startswith(heading + "\n")]
        text = opening + section
    recipes = re.findall(r"^```python\n(.*?)^```", text, flags=re.MULTILINE | re.DOTALL)
    assert recipes
    for recipe in recipes:
        exec(compile(recipe, page, "exec"), names)
    return names
