"""Put growth outside the Python heap into words, and make findings of what has no holder."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from .._model.report import Finding, Kind, Resource, Site, Verdict
from .advice import advise_without_holder
from .naming import fingerprint, package_of_file
from .outside import HANDLES, IN_PROCESS, Burden, Source
from .pace import Pace
from .sites import Locator
from .trend import Course


def rate_of(burdens: Iterable[Burden], *sources: Source) -> float:
    return sum(each.bytes_rate for each in burdens if each.source in sources)


def library_file(burden: Burden) -> str | None:
    """Such as `libcrypto` or `_swigfaiss`, without the version and platform in its file's name."""
    if burden.library is None:
        return None
    return re.sub(r"(-[0-9a-f]{8})?\..*", "", os.path.basename(burden.library))


def library_of(burden: Burden) -> str | None:
    return (package_of_file(burden.library) or library_file(burden)) if burden.library else None


def heaviest(burdens: Iterable[Burden], *sources: Source) -> Burden | None:
    matching = [each for each in burdens if each.source in sources]
    return max(matching, key=lambda each: (each.bytes_rate, each.trend.rate), default=None)


def describe_memory(burdens: Sequence[Burden]) -> list[str]:
    phrases = []
    if gaps := heaviest(burdens, Source.FRAGMENTS):
        phrases.append(f"a fragmented heap: free memory that {gaps.heap} cannot reuse or return")
    if native := heaviest(burdens, Source.NATIVE):
        spread = f", spread over {native.site_count} sites" if native.site_count > 1 else ""
        phrases.append(f"native memory from {library_file(native) or 'an unknown library'}{spread}")
    if heaviest(burdens, Source.GPU):
        phrases.append("GPU memory")
    return phrases


def resource(kind: str, what: str, rate: float, site: Site | None, pace: Pace) -> Resource:
    return Resource(kind, what, pace.count_per_unit(rate), pace.count_per_second(rate), site)


def with_costs(
    finding: Finding, burdens: Sequence[Burden], pace: Pace, locator: Locator
) -> Finding:
    """Fill in the parts of a finding that lie outside the Python heap."""
    resources = finding.resources + [
        resource(
            each.source.value,
            each.what,
            each.trend.rate,
            locator.site(each.site) if each.site else None,
            pace,
        )
        for each in sorted(burdens, key=lambda each: each.trend.rate, reverse=True)
        if each.source in HANDLES
    ]
    per_unit = {
        kind: round(sum(each.count for each in resources if each.kind == kind), 3)
        for kind in ("fds", "threads", "tasks", "processes")
    }
    return replace(
        finding,
        resources=resources,
        resources_per_unit=per_unit if pace.counts_units else None,
        native=pace.rate(rate_of(burdens, *IN_PROCESS)),
        children=pace.rate(rate_of(burdens, Source.PROCESSES)),
        gpu=pace.rate(rate_of(burdens, Source.GPU)),
    )


def stray_findings(strays: list[Burden], pace: Pace, locator: Locator) -> list[Finding]:
    by_site: dict[object, list[Burden]] = defaultdict(list)
    for burden in strays:
        by_site[burden.site or burden].append(burden)
    return [_stray(group, pace, locator) for group in by_site.values()]


def _stray(burdens: list[Burden], pace: Pace, locator: Locator) -> Finding:
    main = heaviest(burdens, Source.PROCESSES) or max(
        burdens, key=lambda each: (each.bytes_rate, each.trend.rate)
    )
    site = locator.site(main.site) if main.site else None
    kind, holder = _name(main)
    # Of many small sites, chance decides which is the heaviest.
    is_placed = site is not None and main.site_count == 1
    where = f" in {site.function}" if site and is_placed else ""
    file = os.path.basename(site.file) if site and is_placed else ""
    # With nothing held in this process, the children's memory is the whole cost.
    counted = [each for each in burdens if each.source in IN_PROCESS] or [
        each for each in burdens if each.source is Source.PROCESSES
    ]
    rate = sum(each.bytes_rate for each in counted)
    history = [sum(sizes) for sizes in zip(*(each.sizes for each in counted), strict=True)]
    verdicts = {Course.RISING: Verdict.LEAK, Course.SLOWING: Verdict.BOUNDED}
    verdict = verdicts.get(max(each.trend.course for each in burdens), Verdict.INCONCLUSIVE)
    to_come = main.trend.still_to_come * main.bytes_rate / main.trend.rate
    finding = Finding(
        verdict=verdict,
        kind=kind,
        holder=holder + where,
        holds="; ".join([*describe_memory(burdens), "no Python variable refers to it"]),
        site=site,
        stack=[locator.site(place) for place in main.stack],
        library=library_of(main) if main.source is not Source.DESCRIPTORS else None,
        bytes_per_unit=pace.per_unit(rate),
        bytes_per_second=pace.per_second(rate),
        held_bytes=history[-1] if history else None,
        cap_bytes=round(sum(history[-1:]) + to_come) if verdict is Verdict.BOUNDED else None,
        fingerprint=fingerprint(f"{kind} {file}{where} {library_file(main)}"),
        advice=advise_without_holder(main, verdict),
        history_bytes=history,
    )
    return with_costs(finding, burdens, pace, locator)


def _name(burden: Burden) -> tuple[Kind, str]:
    match burden.source:
        case Source.PROCESSES:
            return Kind.PROCESS, f"{burden.what} processes started"
        case Source.THREADS:
            return Kind.THREAD, "native threads started"
        case Source.DESCRIPTORS:
            return Kind.CONNECTION, f"{burden.what.partition(' ')[0]} descriptors opened"
        case Source.FRAGMENTS:
            return Kind.FRAGMENTATION, f"fragmentation of {burden.heap}'s heap"
        case Source.GPU:
            return Kind.TENSOR, "GPU tensors held from C"
        case Source.NATIVE:
            return Kind.NATIVE, f"memory allocated by {library_file(burden) or 'native code'}"
