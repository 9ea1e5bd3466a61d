"""Name the C extension that was at work when objects were made which nothing refers to."""

import re

from ..._model.checkpoint import Checkpoint, Shape, Stack
from ..series.path_names import package_of_file, package_of_module
from ..series.sites import Locator

# The extension made the object itself, or it called back into Python code that did.
_FRAMES_SEARCHED = 3


def find_extension(last: Checkpoint, shape: Shape, stack: Stack, locator: Locator) -> str | None:
    """Return the package that defines the objects' type, or else one that the stack calls or runs in."""
    loaded = {package_of_module(each.module) for each in last.extensions} - {None}
    names = [package_of_module(shape.module)]
    for place in stack[:_FRAMES_SEARCHED]:
        called = re.findall(r"\b(\w+)(?:\.\w+)+\(", locator.site(place).code or "")
        names += [*called, package_of_file(place.file)]
    return next((name for name in names if name in loaded), None)
