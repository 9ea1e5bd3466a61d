"""Put growth outside the Python heap into words and figures."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..._model.report import RESOURCE_KINDS, Finding, Resource, Site
from ..detect.resource_growth import HANDLES, IN_PROCESS, ResourceGrowth, Source
from ..series.axis import Axis
from ..series.path_names import package_of_file
from ..series.sites import Locator
from .native_function import with_native_function


def rate_of(resources: Iterable[ResourceGrowth], *sources: Source) -> float:
    return sum(each.bytes_rate for each in resources if each.source in sources)


def library_stem(resource: ResourceGrowth) -> str | None:
    """Return the library's file name without version and platform, such as `libcrypto`."""
    if resource.library is None:
        return None
    return re.sub(r"(-[0-9a-f]{8})?\..*", "", os.path.basename(resource.library))


def library_of(resource: ResourceGrowth) -> str | None:
    if not resource.library:
        return None
    return package_of_file(resource.library) or library_stem(resource)


def heaviest(resources: Iterable[ResourceGrowth], *sources: Source) -> ResourceGrowth | None:
    matching = [each for each in resources if each.source in sources]
    return max(matching, key=lambda each: (each.bytes_rate, each.trend.rate), default=None)


def describe_memory(resources: Sequence[ResourceGrowth]) -> list[str]:
    phrases = []
    if gaps := heaviest(resources, Source.FRAGMENTS):
        phrases.append(f"a fragmented heap: free memory that {gaps.heap} cannot reuse or return")
    if native := heaviest(resources, Source.NATIVE):
        spread = f", spread over {native.site_count} sites" if native.site_count > 1 else ""
        phrases.append(f"native memory from {library_stem(native) or 'an unknown library'}{spread}")
    if heaviest(resources, Source.GPU):
        phrases.append("GPU memory")
    return phrases


def make_resource(kind: str, what: str, rate: float, site: Site | None, axis: Axis) -> Resource:
    return Resource(kind, what, axis.count_per_unit(rate), axis.count_per_second(rate), site)


def with_costs(
    finding: Finding, resources: Sequence[ResourceGrowth], axis: Axis, locator: Locator
) -> Finding:
    """Fill in the parts of a finding that lie outside the Python heap."""
    counted = finding.resources + [
        make_resource(
            each.source.value,
            each.what,
            each.trend.rate,
            locator.site(each.site) if each.site else None,
            axis,
        )
        for each in sorted(resources, key=lambda each: each.trend.rate, reverse=True)
        if each.source in HANDLES
    ]
    per_unit = {
        kind: round(sum(each.count for each in counted if each.kind == kind), 3)
        for kind in RESOURCE_KINDS
    }
    if native := heaviest(resources, Source.NATIVE):
        finding = with_native_function(finding, native, locator)
    return replace(
        finding,
        resources=counted,
        resources_per_unit=per_unit if axis.counts_units else None,
        native=axis.rate(rate_of(resources, *IN_PROCESS)),
        children=axis.rate(rate_of(resources, Source.PROCESSES)),
        gpu=axis.rate(rate_of(resources, Source.GPU)),
    )
