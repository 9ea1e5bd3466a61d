"""Check that a checkpoint's tables are as the C core writes them, so that readers can trust them.

The checksum catches damage to the file. These checks catch a faulty writer, and files made to look
like checkpoints. They take whole columns at once, since most rows are never decoded. Each function
raises ValueError.
"""

from collections.abc import Sequence

MOST_ROWS = 1 << 21
_MOST_STACKS = 1 << 16
_DEEPEST_PATH = 64
_DEEPEST_STACK = 64


def as_words(section: memoryview) -> memoryview:
    if len(section) % 4:
        raise ValueError("a table has the wrong size")
    return section.cast("I")


def columns(section: memoryview, words_per_row: int) -> list[memoryview]:
    """Split the section into columns of 32-bit words."""
    words = as_words(section)
    rows, rest = divmod(len(words), words_per_row)
    if rest or rows > MOST_ROWS:
        raise ValueError("a table has the wrong size")
    return [words[column::words_per_row] for column in range(words_per_row)]


def check_below(what: str, limit: int, *columns: Sequence[int]) -> None:
    if any(max(column, default=-1) >= limit for column in columns):
        raise ValueError(f"{what} is out of range")


def check_tree(parents: Sequence[int], spans: Sequence[int]) -> None:
    """Check that rows are in depth-first order, and that each span covers just its descendants."""
    if not spans or spans[0] != len(spans):
        raise ValueError("the tree does not fill its section")
    above, end = 0, len(spans)
    outer: list[tuple[int, int]] = []
    for row, parent, span in zip(range(1, end), parents[1:], spans[1:], strict=True):
        while row == end:
            above, end = outer.pop()
        if parent != above or not 0 < span <= end - row:
            raise ValueError("the tree is tangled")
        if span > 1:
            outer.append((above, end))
            above, end = row, row + span
            if len(outer) > _DEEPEST_PATH:
                raise ValueError("the tree is too deep")


def find_stacks(words: Sequence[int], places: int) -> list[int]:
    """Return the index at which each stack begins. A stack is its depth, then that many places."""
    starts, start, size = [], 0, len(words)
    while start < size:
        starts.append(start)
        depth = words[start]
        if depth > _DEEPEST_STACK:
            raise ValueError("a stack is too deep")
        if len(starts) > _MOST_STACKS:
            raise ValueError("it has too many stacks")
        check_below("a place", places, words[start + 1 : start + 1 + depth])
        start += 1 + depth
    if start > size:
        raise ValueError("a stack was cut short")
    return starts
