def needs() -> tuple[str, int]:
    """Return the names of the symbols that `start` needs, and the size of its `history`."""

def start(
    page: object,
    history: object,
    symbols: bytes,
    segments: bytes,
    memory_descriptor: int,
    pagemap_descriptor: int,
    units: int,
    busy_ns: int,
    resident_bytes: int,
    partial_path: bytes,
    final_path: bytes,
    /,
) -> int:
    """Start a process that writes a checkpoint of another process, or of a core, and return its pid.

    `page` is a control page and `history` a zeroed buffer. Both must be shared memory, and serve one
    target. reader/outside.h describes the rest. The process has no exit signal, so wait with __WALL.
    """
