"""Store a long sequence of digests as a tree, so that similar sequences share most of their nodes.

Runs of digests are folded into groups, and runs of groups into larger groups. Where a group ends
depends on the digests themselves, not on their positions. So after an append, an edit or a removal
anywhere, only the groups around the change are new.

What is left unfolded at the end of each level is the spine, which stands for the whole sequence.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import NewType

Digest = NewType("Digest", bytes)
Spine = list[bytes]
"""For each level of the tree, from the items up, the joined digests that are in no group."""

_DIGEST_BYTES = 16
_ENDS_GROUP_BELOW = 32  # One digest in eight has a first byte under this, and ends a group.
_SHORTEST_GROUP, _LONGEST_GROUP = 4, 64


def digest_of(kind: str, data: bytes) -> Digest:
    state = hashlib.sha256(kind.encode() + b"\0")
    state.update(data)
    return Digest(state.digest()[:_DIGEST_BYTES])


def split(joined: bytes) -> list[Digest]:
    return [Digest(joined[at : at + _DIGEST_BYTES]) for at in range(0, len(joined), _DIGEST_BYTES)]


def fold(digests: Sequence[Digest], name_group: Callable[[bytes], Digest]) -> Spine:
    """Build the tree. `name_group` gets the joined members of each group and returns its digest."""
    spine = []
    while digests:
        groups, start = [], 0
        for end, digest in enumerate(digests, 1):
            length = end - start
            if length >= (_SHORTEST_GROUP if digest[0] < _ENDS_GROUP_BELOW else _LONGEST_GROUP):
                groups.append(name_group(b"".join(digests[start:end])))
                start = end
        spine.append(b"".join(digests[start:]))
        digests = groups
    return spine


def unfold(spine: Spine, read_groups: Callable[[list[Digest]], Iterable[bytes]]) -> list[Digest]:
    """Undo `fold`. `read_groups` returns the joined members of each given group, in order."""
    digests: list[Digest] = []
    for unfolded in reversed(spine):
        digests = split(b"".join([*read_groups(digests), unfolded]))
    return digests
