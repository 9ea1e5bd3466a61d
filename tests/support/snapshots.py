"""Build recordings that have retained sizes, as `recordings.py` builds those that have none.

heap = snapshot().holder("agent.a", entries=100).holder("agent.b", entries=100, each=0)
report = heap.shared("agent.a[*]", by="agent.b", count=100).report()
"""

import struct
from collections import Counter

from stanch._model.checkpoint import Source
from support.recordings import Process, _edge, _whole, recording


def snapshot(*, source=Source.PROCESS, torn=0, **run):
    """What `stanch heap` records. `run` sets fields of `Run`."""
    pid = 4182 if source is Source.PROCESS else None
    heap = retaining(command="heap", seconds=1, checkpoints=1, **{"pid": pid, **run})
    section = [struct.pack("<2Q", source, torn)]
    heap.extras.append(lambda tables: tables._sections.update(outside=section))
    return heap.vitals(sample_interval=0, native_interval=1)


def retaining(**arguments):
    """Like `recording`, but each checkpoint has retained sizes."""
    plain = recording(**arguments)
    return RetainingProcess(plain.run, plain.units, plain.seconds, plain._checkpoints)


class RetainingProcess(Process):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._shares, self._aliases = [], []
        self.extras.append(self._add_sections)

    def shared(self, path, *, by, count, through="[*]"):
        """The container `by` also refers to `count` of the objects at the plural `path`."""
        self._shares.append((self._find(by, True), self._find(path), count))
        return self.link(by, path, through=through, count=count)

    def alias(self, path, *, by, through):
        """The object `by` also refers to the one object at `path`."""
        self._shares.append((self._find(by, True), self._find(path), 1))
        self._aliases.append((self._find(by), self._find(path), *_edge(through)))
        return self

    def _add_sections(self, tables):
        nodes = [struct.unpack("<8I4Q", each) for each in tables._nodes]
        native, lost = Counter(), Counter()

        def upwards(row):
            return [row, *upwards(nodes[row][0])] if row else [0]

        for row, _, size in struct.iter_unpack(
            "<2IQ", b"".join(tables._sections.get("native", []))
        ):
            native.update(dict.fromkeys(upwards(row) if row else (), size))
        for source, target, count in self._shares:
            source, target = tables._rows[id(source)], tables._rows[id(target)]
            share = _whole(count, tables._at) / nodes[target][5]
            size = round(share * (nodes[target][-1] + native[target]))
            lost.update(dict.fromkeys({*upwards(target)[1:]} - {*upwards(source)}, size))
        tables._sections["retained"] = [
            struct.pack("<3Q", row, node[-1] + native[row] - lost[row], native[row])
            for row, node in enumerate(nodes)
        ]
        tables._sections["aliases"] = [
            struct.pack("<4IQ", *(tables._rows[id(e)] for e in ends), edge, tables._string(name), 1)
            for *ends, edge, name in self._aliases
        ]
