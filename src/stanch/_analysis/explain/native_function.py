"""Name the native function behind a finding's native memory, for a report to its library's makers."""

import os
from collections import Counter
from dataclasses import replace

from ..._model.report import Finding
from ..detect.resource_growth import ResourceGrowth
from ..series.sites import Locator, is_named, leading_function

_STACKS_RESOLVED = 64
_LEAST_SHARE = 0.2


def with_native_function(finding: Finding, resource: ResourceGrowth, locator: Locator) -> Finding:
    """Choose the function that gained most, since many stacks can reach one, and its main stack."""
    gains = resource.native_gains
    heaviest = [stack for stack, gain in gains.most_common(_STACKS_RESOLVED) if stack and gain > 0]
    calls = {stack: locator.native_calls(stack) for stack in heaviest}
    functions = {stack: leading_function(calls[stack]) for stack in heaviest}
    by_function: Counter[str | None] = Counter()
    for stack in heaviest:
        by_function[functions[stack]] += gains[stack]
    function, gain = max(by_function.items(), key=lambda each: each[1], default=(None, 0))
    # If most of the growth has no native frames, a function that has them would be blamed unjustly.
    if gain <= 0 or gain < _LEAST_SHARE * gains.total():
        return finding
    stack = next(each for each in heaviest if functions[each] == function)
    shown = [
        f"{call} in {os.path.basename(place.file)}" if is_named(call) else call
        for call, place in zip(calls[stack], stack, strict=True)
    ]
    return replace(finding, native_function=function, native_stack=shown)
