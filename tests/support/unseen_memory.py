"""Add tmpfs files and inherited pages to a process that `support.recordings` builds."""

import struct

from .recordings import _stack, _whole


def with_tmpfs_files(process, count, *, each, site="agent.py:3", mount="/dev/shm", free=-1):
    """`count` files of `each` bytes. With an empty `mount` they have no name."""

    def add(tables):
        files, size = _whole(count, tables._at), _whole(each, tables._at)
        names = tables._stack(_stack(site, "libc.so")), tables._string(mount)
        row = struct.pack("<2I2Qq", *names, files, files * size, free)
        tables._sections.setdefault("tmpfs", []).extend([row] if files else [])

    process.extras.append(add)
    return process


def forked(process, *, shared, private, heads=None, bodies=None):
    """`heads` and `bodies` map paths to their own shared bytes. Without either, only totals are known."""

    def add(tables):
        totals = (_whole(each, tables._at) for each in (shared, private))
        tables._sections["pages"] = [struct.pack("<2Q", *totals)]
        if heads is None and bodies is None:
            return
        subtrees = {0: [0, 0]}
        for column, amounts in enumerate([heads or {}, bodies or {}]):
            for path, amount in amounts.items():
                rows = [tables._rows[id(process._find(path))]]
                while rows[-1]:
                    rows += struct.unpack_from("<I", tables._nodes[rows[-1]])
                for row in rows:
                    subtrees.setdefault(row, [0, 0])[column] += _whole(amount, tables._at)
        tables._sections["shared"] = [struct.pack("<3Q", row, *it) for row, it in subtrees.items()]

    process.extras.append(add)
    return process
