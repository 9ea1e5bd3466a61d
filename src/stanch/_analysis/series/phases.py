"""Say what a running program was doing at each checkpoint, so that only its work is judged.

Imports and loading fill registries and tables as evenly as any leak. The evidence against them is the
threads' stacks, the count of modules, the count of units and the pace of allocation.
"""

from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from itertools import accumulate, pairwise
from statistics import median

from ..._model.checkpoint import Checkpoint, Root, Tally

FEWEST_UNITS = 20
"""With this many units, units flow: they are the program's work, and what came before is not."""
LONGEST_IMPORT_SECONDS = 120

_IMPORTING_MODULES = 5
_IDLE_SHARE = 0.1
_INTERVALS_BEFORE_IDLE = 4


class Phase(Enum):
    IMPORTING = auto()
    LOADING = auto()
    WORKING = auto()
    IDLE = auto()


def mark_phases(checkpoints: Sequence[Checkpoint], imports: int) -> list[Phase]:
    """`checkpoints` are in order of time. `imports` is how many modules the probe saw imported."""
    if checkpoints and checkpoints[-1].vitals.units >= FEWEST_UNITS:
        before = sum(not each.vitals.units for each in checkpoints)
        return [Phase.LOADING] * before + [Phase.WORKING] * (len(checkpoints) - before)
    importing = _count_importing(checkpoints, imports)
    return [Phase.IMPORTING] * importing + _mark_activity(checkpoints[importing:])


def _count_importing(checkpoints: Sequence[Checkpoint], imports: int) -> int:
    """Return the length of the opening stretch in which imports most outweigh all else."""
    running = [_modules_being_imported(each) for each in checkpoints]
    # A module that was being imported for most of the run, and still is, does the program's work.
    seen = Counter(file for files in running for file in files)
    lasting = {file for files in running[-1:] for file in files if 2 * seen[file] > len(running)}
    votes = [
        1 if files - lasting or has_gained else -1
        for files, has_gained in zip(running, _gains_modules(checkpoints, imports), strict=True)
    ]
    totals = list(accumulate(votes, initial=0))
    return totals.index(max(totals))


def _modules_being_imported(checkpoint: Checkpoint) -> set[str]:
    stacks = {stack for _, stack, _ in checkpoint.tallies(Tally.PARKED)}
    return {
        place.file
        for stack in map(checkpoint.stack, stacks)
        for place, caller in pairwise(stack)
        if place.function == "<module>" and caller.file.startswith("<frozen importlib")
    }


def _gains_modules(checkpoints: Sequence[Checkpoint], imports: int) -> list[bool]:
    """Whether modules were imported between each checkpoint and the next."""
    modules = [
        sum(node.entries for _, node in each.children(0) if each.step(node).name == Root.MODULES)
        for each in checkpoints
    ]
    gains = [after - before >= _IMPORTING_MODULES for before, after in pairwise(modules)]
    # If modules never stop arriving, and the program makes them itself, they may be its leak.
    if any(gains[-2:]) and (
        checkpoints[-1].vitals.seconds > LONGEST_IMPORT_SECONDS
        or 2 * imports <= modules[-1] - modules[0]
    ):
        return [False] * len(checkpoints)
    return [*gains, False][: len(checkpoints)]


def _mark_activity(checkpoints: Sequence[Checkpoint]) -> list[Phase]:
    """Find an idle end. One burst of activity before a longer idle time was loading, not work."""
    vitals = [each.vitals for each in checkpoints]
    if not all(each.sample_interval for each in vitals):  # Only the sampler counts allocations.
        return [Phase.WORKING] * len(checkpoints)
    rates = [
        (after.allocated_bytes - before.allocated_bytes) / (after.seconds - before.seconds)
        for before, after in pairwise(vitals)
    ]
    for last in range(_INTERVALS_BEFORE_IDLE, len(rates)):
        idle_rate = _IDLE_SHARE * median(rates[last - _INTERVALS_BEFORE_IDLE : last])
        # The last interval is left out, because shutting down allocates.
        if max(rates[last + 1 : -1] or rates[-1:]) < idle_rate:
            first = next(index for index, rate in enumerate(rates) if rate >= idle_rate)
            began, ended, now = (vitals[index].seconds for index in (first, last, -1))
            is_one_burst = min(rates[first:last]) >= idle_rate
            busy = Phase.LOADING if is_one_burst and now - ended > ended - began else Phase.WORKING
            return [busy] * (last + 1) + [Phase.IDLE] * (len(rates) - last)
    return [Phase.WORKING] * len(checkpoints)
