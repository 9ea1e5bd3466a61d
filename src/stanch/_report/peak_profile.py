"""Total the parts of a peak by stack, for pprof files and flame graphs."""

import os
from collections.abc import Iterator

from .._model.peak import Peak, PeakPart
from .._model.profile import Branch, Frame
from .._model.site import Site
from .wording import short_file

NATIVE = "native code"
"""The `what` of a frame that is not Python's."""

_DEEPEST_STACK = 256
_UNKNOWN_STACK = Frame("(no Python frame)", "(no Python frame)", NATIVE)


def peak_tree(peak: Peak | None) -> Branch:
    """Return the tree of the peak's stacks. It has no children if no stack is known."""
    top = Branch()
    for part in peak.parts if peak else ():
        branch = top
        branch.held_bytes += part.size_bytes
        # The innermost frames are kept, since they say what allocated.
        for frame in [*_frames(part)][-_DEEPEST_STACK:]:
            branch = branch.child(frame)
            branch.held_bytes += part.size_bytes
    return top


def frame_of_site(site: Site) -> Frame:
    name, file = site.function, short_file(site.file)
    if name.startswith("<"):  # there is a <module> in every file
        name = f"{name} {file}"
    is_user = file == site.file and not file.startswith("<")
    return Frame(name, name, "", site.file, site.line, is_user)


def _frames(part: PeakPart) -> Iterator[Frame]:
    """Yield the part's frames, outermost first."""
    sites = part.stack or ([part.site] if part.site else [])
    yield from map(frame_of_site, reversed(sites)) if sites else [_UNKNOWN_STACK]
    if part.native_stack:
        yield from (Frame(name, name, NATIVE) for name in reversed(part.native_stack))
        return
    if part.library:
        name = os.path.basename(part.library)
        yield Frame(name, name, NATIVE, part.library)
    if part.native_function:
        yield Frame(part.native_function, part.native_function, NATIVE)
