"""Make findings of the growth outside the Python heap that has no holder."""

import os
from collections import defaultdict

from ..._model.report import Cause, Finding, Kind, Verdict
from ..detect.resource_growth import HANDLES, IN_PROCESS, ResourceGrowth, Source
from ..series.axis import Axis
from ..series.pace import pace_of
from ..series.path_names import fingerprint
from ..series.sites import Locator
from ..series.trend import TrendKind
from ..verdict.decide import verdict_of_growth
from .evidence import FRAGMENTED, describe_handles
from .findings import FindingWriter
from .resource_advice import advise_on_resource, advise_on_slowing_resource
from .resource_wording import describe_memory, heaviest, library_of, library_stem, with_costs


def unowned_findings(
    unowned: list[ResourceGrowth], axis: Axis, locator: Locator, writer: FindingWriter
) -> list[Finding]:
    by_site: dict[object, list[ResourceGrowth]] = defaultdict(list)
    for resource in unowned:
        by_site[resource.site or resource].append(resource)
    return [
        writer.with_former_owner(_unowned_finding(group, axis, locator), group[0])
        for group in by_site.values()
    ]


def _unowned_finding(resources: list[ResourceGrowth], axis: Axis, locator: Locator) -> Finding:
    main = heaviest(resources, Source.PROCESSES) or max(
        resources, key=lambda each: (each.bytes_rate, each.trend.rate)
    )
    site = locator.site(main.site) if main.site else None
    kind, holder = _name(main)
    # Among many small sites, chance decides which is heaviest, so none goes into the name.
    is_placed = site is not None and main.site_count == 1
    where = f" in {site.function}" if site and is_placed else ""
    file = os.path.basename(site.file) if site and is_placed else ""
    # If nothing is held in this process, the child processes' memory is the finding's rate.
    counted = [each for each in resources if each.source in IN_PROCESS] or [
        each for each in resources if each.source is Source.PROCESSES
    ]
    rate = sum(each.bytes_rate for each in counted)
    history = [sum(sizes) for sizes in zip(*(each.sizes for each in counted), strict=True)]
    trends = [each.trend for each in resources]
    is_slowing = max(each.kind for each in trends) is TrendKind.SLOWING
    verdict = verdict_of_growth(trends, cap_fits=is_slowing or None)
    to_come = main.trend.still_to_come * main.bytes_rate / main.trend.rate
    cause, evidence = _cause(main, is_slowing)
    finding = Finding(
        verdict=verdict,
        kind=kind,
        holder=holder + where,
        holds="; ".join([*describe_memory(resources), "no Python variable refers to it"]),
        site=site,
        stack=[locator.site(place) for place in main.stack],
        library=library_of(main) if main.source is not Source.DESCRIPTORS else None,
        bytes_per_unit=axis.per_unit(rate),
        bytes_per_second=axis.per_second(rate),
        held_bytes=history[-1] if history else None,
        cap_bytes=round(sum(history[-1:]) + to_come) if verdict is Verdict.BOUNDED else None,
        pace=pace_of([(each.trend, each.bytes_rate) for each in resources], axis),
        fingerprint=fingerprint(f"{kind} {file}{where} {library_stem(main)}"),
        cause=cause,
        evidence=evidence,
        advice=advise_on_slowing_resource(main) if is_slowing else advise_on_resource(main),
        history_bytes=history,
    )
    return with_costs(finding, resources, axis, locator)


def _cause(resource: ResourceGrowth, is_slowing: bool) -> tuple[Cause, str | None]:
    if is_slowing:
        if resource.is_page_cache:
            return Cause.LIMIT_NOT_REACHED, "A cache of pages is filling."
        return Cause.UNKNOWN, "It declares no limit."
    if resource.source in HANDLES:
        return Cause.NEVER_CLOSED, describe_handles(resource)
    if resource.source is Source.FRAGMENTS:
        return Cause.FRAGMENTATION, FRAGMENTED
    is_on_own_thread = resource.library and resource.site is None
    thread = " It is allocated on a thread that runs no Python code." if is_on_own_thread else ""
    return Cause.LIBRARY_GROWTH, f"Native code allocates more than it frees.{thread}"


def _name(resource: ResourceGrowth) -> tuple[Kind, str]:
    match resource.source:
        case Source.PROCESSES:
            return Kind.PROCESS, f"{resource.what} processes started"
        case Source.THREADS:
            return Kind.THREAD, "native threads started"
        case Source.DESCRIPTORS:
            return Kind.CONNECTION, f"{resource.what.partition(' ')[0]} descriptors opened"
        case Source.FRAGMENTS:
            return Kind.FRAGMENTATION, f"fragmentation of {resource.heap}'s heap"
        case Source.GPU:
            return Kind.TENSOR, "GPU tensors held from C"
        case Source.NATIVE:
            return Kind.NATIVE, f"memory allocated by {library_stem(resource) or 'native code'}"
