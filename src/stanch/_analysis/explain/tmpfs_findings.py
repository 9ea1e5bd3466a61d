"""Put the growth of files in a tmpfs into words."""

import os
from dataclasses import replace

from ..._model.quantities import format_size
from ..._model.recording import Run
from ..._model.report import Cause, Finding, Kind
from ..detect.tmpfs_growth import TmpfsGrowth, find_tmpfs_growth
from ..series.axis import Axis
from ..series.pace import pace_of
from ..series.path_names import fingerprint, package_of_file
from ..series.sites import Locator, innermost_own
from ..series.timeline import Timeline
from ..series.trend import TrendKind
from ..verdict.decide import verdict_of_growth

_SMALL_SHARE_OF_LIMIT = 0.9

_NAMELESS_ADVICE = (
    "A memfd or a deleted file takes memory until its last descriptor and mapping are closed. "
    "Close each when its work is done."
)
_SHARED_MEMORY_ADVICE = (
    "close() does not free a block of shared memory. Call unlink() on it too, in a `finally` block, "
    "once every process is done with it."
)
_GROWING_ADVICE = (
    "A file in a tmpfs is memory. Truncate or delete it now and then, or keep it on a disk."
)
_PILING_ADVICE = (
    "A file in a tmpfs takes memory until it is deleted, even after the program has ended. Delete "
    "each in a `finally` block, or make it in a tempfile.TemporaryDirectory() that ends with its job."
)


def with_tmpfs_files(
    findings: list[Finding], timeline: Timeline, run: Run, axis: Axis, locator: Locator
) -> list[Finding]:
    """Return `findings` and those on files in a tmpfs.

    A file without a name lives only as long as its descriptors. If those are a finding already, the
    file's memory goes to that finding, since closing them mends both.
    """
    findings = list(findings)
    for growth in find_tmpfs_growth(timeline, locator):
        files = _finding(growth, run, axis, locator)
        keepers = [
            index
            for index, finding in enumerate(findings)
            if not growth.mount_point
            and finding.verdict is files.verdict
            and any(each.kind == "fds" and each.site == files.site for each in finding.resources)
        ]
        if keepers:
            findings[keepers[0]] = _joined(findings[keepers[0]], files)
        else:
            findings.append(files)
    return findings


def _finding(growth: TmpfsGrowth, run: Run, axis: Axis, locator: Locator) -> Finding:
    trend, held = growth.trend, growth.sizes[-1]
    site = locator.site(innermost_own(growth.stack)) if growth.stack else None
    what = f"files in {growth.mount_point}" if growth.mount_point else "open files in memory"
    holder = f"{what} made in {site.function}" if site else what
    cap = round(held + trend.still_to_come) if trend.kind is TrendKind.SLOWING else None
    rooms = growth.free_bytes, run.memory_limit_bytes and run.memory_limit_bytes - held
    fits = all(room is None or trend.still_to_come <= room for room in rooms)
    return Finding(
        verdict=verdict_of_growth([trend], None if cap is None else fits),
        kind=Kind.FILE,
        holder=holder,
        holds=_describe(growth, run),
        site=site,
        stack=[locator.site(place) for place in growth.stack],
        library=package_of_file(growth.stack[0].file) if growth.stack else None,
        bytes_per_unit=axis.per_unit(trend.rate),
        bytes_per_second=axis.per_second(trend.rate),
        held_bytes=held,
        cap_bytes=cap,
        native=axis.rate(trend.rate),
        pace=pace_of([(trend, 1)], axis),
        fingerprint=fingerprint(f"{holder} {os.path.basename(site.file) if site else ''}"),
        cause=Cause.NEVER_CLOSED if not growth.mount_point else Cause.NEVER_REMOVED,
        advice=_advise(growth),
        history_bytes=growth.sizes,
    )


def _describe(growth: TmpfsGrowth, run: Run) -> str:
    count = growth.files[-1]
    files = f"{format_size(growth.sizes[-1])} in {count:,} file{'s' * (count != 1)}"
    if not growth.mount_point:
        return f"{files} with no name (a memfd, or deleted from a tmpfs) that descriptors keep open"
    holds = f"{files} on a tmpfs, which is memory outside the process"
    # A container's /dev/shm often has only 64 MiB, and so fills long before memory runs out.
    room, limit = growth.free_bytes, run.memory_limit_bytes
    if room is not None and (
        limit is None or room + growth.sizes[-1] < _SMALL_SHARE_OF_LIMIT * limit
    ):
        holds += f". The tmpfs has only {format_size(room)} left, and then writes to it fail"
    return holds


def _advise(growth: TmpfsGrowth) -> str:
    if not growth.mount_point:
        return _NAMELESS_ADVICE
    if growth.files[-1] <= growth.files[growth.trend.start]:
        return _GROWING_ADVICE
    if any(place.function.startswith("SharedMemory.") for place in growth.stack[:1]):
        return _SHARED_MEMORY_ADVICE
    return _PILING_ADVICE


def _joined(keeper: Finding, files: Finding) -> Finding:
    def total(one: int | None, other: int | None) -> int | None:
        return None if one is None and other is None else (one or 0) + (other or 0)

    history = keeper.history_bytes or [0] * len(files.history_bytes)
    return replace(
        keeper,
        holds=f"{keeper.holds}; {files.holds}",
        bytes_per_unit=total(keeper.bytes_per_unit, files.bytes_per_unit),
        bytes_per_second=total(keeper.bytes_per_second, files.bytes_per_second),
        held_bytes=total(keeper.held_bytes, files.held_bytes),
        cap_bytes=total(keeper.cap_bytes, files.cap_bytes),
        native=replace(
            keeper.native,
            bytes_per_unit=total(keeper.native.bytes_per_unit, files.bytes_per_unit),
            bytes_per_second=total(keeper.native.bytes_per_second, files.bytes_per_second),
        ),
        history_bytes=[a + b for a, b in zip(history, files.history_bytes, strict=True)],
    )
