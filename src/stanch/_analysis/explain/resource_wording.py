"""Put growth outside the Python heap into words and figures."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..._model.report import Finding, Resource, Site
from ..detect.resource_growth import HANDLES, IN_PROCESS, ResourceGrowth, Source
from ..series.axis import Axis
from ..series.path_names import package_of_file
from ..series.sites import Locator


def rate_of(burdens: Iterable[ResourceGrowth], *sources: Source) -> float:
    return sum(each.bytes_rate for each in burdens if each.source in sources)


def library_file(burden: ResourceGrowth) -> str | None:
    """Such as `libcrypto` or `_swigfaiss`, without the version and platform in its file's name."""
    if burden.library is None:
        return None
    return re.sub(r"(-[0-9a-f]{8})?\..*", "", os.path.basename(burden.library))


def library_of(burden: ResourceGrowth) -> str | None:
    return (package_of_file(burden.library) or library_file(burden)) if burden.library else None


def heaviest(burdens: Iterable[ResourceGrowth], *sources: Source) -> ResourceGrowth | None:
    matching = [each for each in burdens if each.source in sources]
    return max(matching, key=lambda each: (each.bytes_rate, each.trend.rate), default=None)


def describe_memory(burdens: Sequence[ResourceGrowth]) -> list[str]:
    phrases = []
    if gaps := heaviest(burdens, Source.FRAGMENTS):
        phrases.append(f"a fragmented heap: free memory that {gaps.heap} cannot reuse or return")
    if native := heaviest(burdens, Source.NATIVE):
        spread = f", spread over {native.site_count} sites" if native.site_count > 1 else ""
        phrases.append(f"native memory from {library_file(native) or 'an unknown library'}{spread}")
    if heaviest(burdens, Source.GPU):
        phrases.append("GPU memory")
    return phrases


def resource(kind: str, what: str, rate: float, site: Site | None, pace: Axis) -> Resource:
    return Resource(kind, what, pace.count_per_unit(rate), pace.count_per_second(rate), site)


def with_costs(
    finding: Finding, burdens: Sequence[ResourceGrowth], pace: Axis, locator: Locator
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
