"""Put a group into words: its holder, what it holds, its site and its rate."""

from collections import Counter
from dataclasses import replace

from ..._model.checkpoint import Place, Shape, Stack, Tally
from ..._model.checkpoint import Source as CheckpointSource
from ..._model.recording import Run
from ..._model.report import Cause, Finding, Kind, Resource, Site
from ..attribute.assign_owners import doubted_owner
from ..attribute.declared_caps import project_cap
from ..attribute.groups import GrowthGroup, group_of
from ..attribute.holder_path import hops_to_holder
from ..causes.choose import choose_cause, gather_evidence
from ..causes.extensions import find_extension
from ..detect.holders import Growth
from ..detect.resource_growth import ResourceGrowth, Source
from ..detect.uncollected_cycles import UncollectedCycles, fullest_checkpoint
from ..series.axis import Axis
from ..series.pace import pace_of
from ..series.path_names import (
    PathNamer,
    fingerprint,
    name_shape,
    package_of_file,
    package_of_module,
)
from ..series.sites import (
    Locator,
    gain_by_site,
    innermost_own,
    leading_stack,
    python_stacks,
    total_by_stack,
)
from ..series.timeline import Path, Timeline
from ..verdict.decide import verdict_of_growth
from .advice import advise
from .contents import Workers, describe_contents, find_workers, kind_of
from .evidence import describe_evidence
from .facts import Facts
from .holder_names import former_names, name_holders, name_population
from .resource_wording import heaviest, library_of, make_resource, with_costs

_OTHER_HOLDERS_SHOWN = 6
_LONGEST_HOLDS = 240
_MAKER_WEIGHT = 3


class FindingWriter:
    def __init__(
        self, timeline: Timeline, run: Run, axis: Axis, locator: Locator, runner: str | None
    ) -> None:
        self._runner = runner
        self._timeline = timeline
        self._run = run
        self._axis = axis
        self._locator = locator
        self._namer = PathNamer(run.program)

    def group(self, group: GrowthGroup) -> Finding:
        main, start = group.main, group.main.trend.start
        counts = self._timeline.gain_by_shape(group.members, start, lambda node: node.objects)
        sizes = self._timeline.gain_by_shape(group.members, start, lambda node: node.own_bytes)
        workers = find_workers(self._timeline, self._locator, group)
        history, cap = group.history, project_cap(group)
        rest = max(self._timeline.checkpoints[-1].vitals.resident_bytes - history[-1], 0)
        limit = self._run.memory_limit_bytes
        cap_fits = cap is not None and (limit is None or cap.size_bytes + rest <= limit)
        trends = [each.trend for each in group.parts] + [each.trend for each in group.resources]
        verdict = verdict_of_growth(trends, cap_fits if cap else None)
        evidence = gather_evidence(group, cap, has_workers=workers is not None)

        makers = gain_by_site(python_stacks(self._timeline, self._locator, group.entry_rows, start))
        stack = _leading_stack(group, makers)
        site, frames = self._sites(stack)
        names = name_holders(group, workers, site, self._namer)
        former = former_names(group, workers, site, self._runner or self._run.program)
        holder, *others = names.holders
        native = heaviest(group.resources, Source.NATIVE)
        added = main.path.entries[-1] - main.path.entries[start]
        units = self._axis.xs[-1] - self._axis.xs[start]
        cause, last = choose_cause(evidence), self._timeline.checkpoints[-1]
        facts = Facts(
            evidence=evidence,
            cause=cause,
            kind=kind_of(evidence, counts, workers),
            holders=names.holders,
            piling_up=list(counts),
            workers=workers,
            cap_fits=cap_fits,
            units_per_entry=units / added if added > 0 and self._axis.counts_units else None,
            bytes_per_second=None
            if self._run.command == "check"
            else self._axis.per_second(group.rate),
            has_sites=last.source is CheckpointSource.PROBE,
            made_at=self._raised_at(group) if main.is_traceback else self._elsewhere(makers, stack),
            extension=find_extension(last, main.path.shape, stack or (), self._locator)
            if cause is Cause.LOST_REFERENCE
            else None,
            maker=workers.library if workers else self._maker(group),
        )
        finding = Finding(
            verdict=verdict,
            kind=facts.kind,
            holder=holder,
            holds=_shorten(describe_contents(group, counts, sizes, workers)),
            also_held_by=others[:_OTHER_HOLDERS_SHOWN],
            site=site,
            stack=frames,
            library=facts.extension
            or _library(main.path, stack)
            or (library_of(native) if native else None),
            bytes_per_unit=self._axis.per_unit(group.rate),
            bytes_per_second=self._axis.per_second(group.rate),
            held_bytes=history[-1],
            retained_bytes=self._retained(main.path) if self._is_named(main.path, holder) else None,
            cap_bytes=cap.size_bytes if cap else None,
            resources=self._tasks(workers, site),
            pace=pace_of(group.weighted_trends, self._axis),
            fingerprint=names.fingerprint,
            former_holders=sorted(
                {it for each in former for it in each.holders} - {*names.holders}
            ),
            former_fingerprints=sorted({each.fingerprint for each in former} - {names.fingerprint}),
            cause=cause,
            evidence=describe_evidence(facts),
            advice=advise(facts),
            history_bytes=history,
            path=hops_to_holder(group, self._namer),
        )
        return with_costs(finding, group.resources, self._axis, self._locator)

    def with_former_owner(self, finding: Finding, resource: ResourceGrowth) -> Finding:
        """Give a finding that has no holder the name of the one which a mere pointer once made its owner."""
        path = doubted_owner(self._timeline, resource)
        if path is None:
            return finding
        group = group_of([Growth(path, [], [], resource.trend)], self._locator)
        [former, *_] = former_names(group, None, None, self._runner or self._run.program)
        return replace(
            finding, former_holders=former.holders, former_fingerprints=[former.fingerprint]
        )

    def _is_named(self, path: Path, holder: str) -> bool:
        """Whether the finding is named after this path, rather than after threads or tasks."""
        return holder in (self._namer.path(path), name_population(path, self._namer))

    def _retained(self, path: Path) -> int | None:
        last, row = self._timeline.checkpoints[-1], path.rows[-1]
        return last.retention(row).retained_bytes if row and last.has_retained_sizes else None

    def _tasks(self, workers: Workers | None, site: Site | None) -> list[Resource]:
        if workers is None or workers.kind is not Kind.TASK or workers.are_greenlets:
            return []
        what = f"parked at {workers.parked}"
        return [make_resource("tasks", what, workers.rate, site, self._axis)]

    def cycles(self, cycles: UncollectedCycles) -> Finding:
        garbage = cycles.path
        index = fullest_checkpoint(garbage)
        checkpoint = self._timeline.checkpoints[index]
        rows = set(garbage.subtree(index))
        sizes: Counter[Shape] = Counter()
        for node in map(checkpoint.node, rows):
            sizes[checkpoint.shapes[node.shape]] += node.own_bytes
        totals = total_by_stack(checkpoint, rows, Tally.SITES)
        site, frames = self._sites(leading_stack(self._locator.without_probe(totals)))
        names = [name_shape(shape) for shape, _ in sizes.most_common(3) if shape.name]
        holder = f"reference cycle {' -> '.join(cycles.cycle[:4])}".strip()
        edge = f"the cycle at {cycles.cycle[0]}" if cycles.cycle else "the cycle"
        return Finding(
            verdict=verdict_of_growth([cycles.trend], not cycles.is_harmful),
            kind=Kind.CYCLE,
            holder=_shorten(holder),
            holds=_shorten(f"{', '.join(names)} (collectable, but {cycles.why})"),
            site=site,
            stack=frames,
            bytes_per_unit=self._axis.per_unit(cycles.trend.rate),
            bytes_per_second=self._axis.per_second(cycles.trend.rate),
            held_bytes=cycles.sizes[-1],
            retained_bytes=self._retained(garbage),
            cap_bytes=cycles.peak_bytes,
            pace=pace_of([(cycles.trend, 1)], self._axis),
            fingerprint=fingerprint(f"cycle {sorted(cycles.cycle)}"),
            cause=Cause.UNCOLLECTED_CYCLE,
            advice=f"Break {edge}: make it a weakref, or set it to None when the work is done. "
            "Until then, run gc.collect() now and then.",
            history_bytes=cycles.sizes,
        )

    def _elsewhere(self, makers: Counter[Place], stack: Stack | None) -> str | None:
        """Return the user's line that makes most entries, unless the site makes some itself."""
        if not makers or (stack and innermost_own(stack) in makers):
            return None
        [(maker, size)] = makers.most_common(1)
        return self._locator.brief(maker) if maker.is_user and 2 * size > makers.total() else None

    def _maker(self, group: GrowthGroup) -> str | None:
        """Return the library in whose code the holder's entries themselves are made."""
        stacks = python_stacks(
            self._timeline, self._locator, group.entry_rows, group.main.trend.start
        )
        return next((package_of_file(stack[0].file) for stack, _ in stacks.most_common(1)), None)

    def _raised_at(self, group: GrowthGroup) -> str | None:
        """Return the line at which most of the kept tracebacks end."""
        last, rows = self._timeline.checkpoints[-1], group.main.path.subtree(-1)
        lines: Counter[Place] = Counter()
        for row, number, count in last.tallies(Tally.RAISED):
            if row in rows:
                lines.update(dict.fromkeys(last.stack(number), count))
        return self._locator.brief(lines.most_common(1)[0][0]) if lines else None

    def _sites(self, stack: Stack | None) -> tuple[Site | None, list[Site]]:
        if stack is None:
            return None, []
        return self._locator.site(innermost_own(stack)), [self._locator.site(at) for at in stack]


def _leading_stack(group: GrowthGroup, makers: Counter[Place]) -> Stack | None:
    """Choose the finding's stack. Lines that make entries count extra, being nearer the fault."""
    start, gains = group.main.trend.start, group.stacks.copy()
    for stack in gains:
        gains[stack] *= _MAKER_WEIGHT if innermost_own(stack) in makers else 1
    for resource in group.resources:
        if resource.stack:
            gains[resource.stack] += max(resource.sizes[-1] - resource.sizes[start], 1)
    return leading_stack(gains)


def _shorten(text: str) -> str:
    half = _LONGEST_HOLDS // 2
    return text if len(text) <= _LONGEST_HOLDS else f"{text[: half - 1]}…{text[-half:]}"


def _library(path: Path, stack: Stack | None) -> str | None:
    """Return the package that owns the holder, or else the one that allocated its contents."""
    shapes = [each.shape for each in reversed(path.lineage) if not each.shape.is_user]
    inner_frames = stack[: stack.index(innermost_own(stack)) + 1] if stack else ()
    packages = [package_of_module(shape.module) for shape in shapes]
    packages += [
        package_of_file(place.file) for place in reversed(inner_frames) if not place.is_user
    ]
    return next(filter(None, packages), None)
