"""Name the C extension that was at work when objects were made which nothing refers to."""

import re

from ..._model.checkpoint import Checkpoint, Root, Shape, Stack
from ..detect.holders import LEAST_GAIN_BYTES, Growth
from ..series.path_names import package_of_file, package_of_module
from ..series.sites import Locator
from ..series.trend import TrendKind

# The extension made the object itself, or it called back into Python code that did.
_FRAMES_SEARCHED = 3


def loaded_extensions(last: Checkpoint) -> list[str]:
    """Return the third-party packages that have an extension module loaded."""
    packages = {package_of_module(each.module) for each in last.extensions}
    return sorted(each for each in packages if each and each.lstrip("_") != "stanch")


def find_extension(last: Checkpoint, shape: Shape, stack: Stack, locator: Locator) -> str | None:
    """Return the package that defines the objects' type, or else one that the stack calls or runs in."""
    loaded = loaded_extensions(last)
    names = [package_of_module(shape.module)]
    for place in stack[:_FRAMES_SEARCHED]:
        called = re.findall(r"\b(\w+)(?:\.\w+)+\(", locator.site(place).code or "")
        names += [*called, package_of_file(place.file)]
    return next((name for name in names if name in loaded), None)


def find_likely_keeper(growth: Growth) -> Shape | None:
    """Return an extension's type whose objects also pile up with no holder, and so may hold these."""
    timeline = growth.path.timeline
    loaded = loaded_extensions(timeline.checkpoints[-1])
    others = (
        path
        for root in (Root.UNREACHED, Root.C)
        for path in timeline.group(root).children.values()
        if path.shape != growth.path.shape and package_of_module(path.shape.module) in loaded
    )
    rising = (
        it
        for it in others
        if timeline.judge(it.total_bytes, LEAST_GAIN_BYTES).kind is TrendKind.RISING
    )
    return next((each.shape for each in rising), None)
