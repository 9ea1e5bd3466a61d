"""Put a cause into words: its holder, what it holds, its site and its rate."""

import hashlib
import os
from collections import Counter
from dataclasses import dataclass

from .._model.checkpoint import Edge, Family, Shape, Stack
from .._model.recording import Run
from .._model.report import Finding, Kind, Site, Verdict
from .advice import Subject, advise
from .caps import project_cap
from .garbage import Pile, fullest
from .holders import Growth
from .joining import Cause, is_dependent, owner_of
from .naming import Namer, name_shape, name_step, package_of_file, package_of_module, with_article
from .pace import Pace
from .sites import Locator, Rows, gain_by_stack, innermost_own, leading_stack
from .timeline import Path, Timeline
from .trend import Course

_SHAPES_SHOWN = 4
_OTHER_HOLDERS_SHOWN = 6
_LONGEST_HOLDS = 240
_PLUMBING = ("threading.py", "concurrent/futures/thread.py")


@dataclass(frozen=True)
class _Workers:
    """Tasks or threads that pile up."""

    kind: Kind
    runs: str
    parked: str


class Describer:
    def __init__(self, timeline: Timeline, run: Run, pace: Pace, locator: Locator) -> None:
        self._timeline = timeline
        self._run = run
        self._pace = pace
        self._locator = locator
        self._namer = Namer(run.program)

    def cause(self, cause: Cause) -> Finding:
        main, start = cause.main, cause.main.trend.start
        counts = self._timeline.gain_by_shape(cause.members, start, lambda node: node.objects)
        sizes = self._timeline.gain_by_shape(cause.members, start, lambda node: node.own_bytes)
        piling_up = _most_telling(main, counts, sizes)
        workers = self._workers(cause, counts)
        cap = project_cap(cause)
        limit = self._run.memory_limit_bytes
        cap_fits = cap is not None and (
            limit is None or cap.size_bytes + self._rest(cause) <= limit
        )
        kind = workers.kind if workers else _kind(main, counts, has_cap=bool(cap and cap.entries))

        holder, *others = self._holders(cause, workers)
        stack = self._stack(cause.rows, start)
        site, frames = self._sites(stack)
        identity = (
            holder if workers or owner_of(main) is main.path else self._namer.path(owner_of(main))
        )
        if site and (main.path.root in ("c", "unreached", "buffers")):
            identity += f" {os.path.basename(site.file)} {site.function}"
        is_sure = any(growth.trend.course is Course.RISING for growth in cause.parts)
        history = [
            sum(values) for values in zip(*(each.series for each in cause.everything), strict=True)
        ]
        return Finding(
            verdict=Verdict.BOUNDED
            if cap_fits
            else Verdict.LEAK
            if is_sure or cap
            else Verdict.INCONCLUSIVE,
            kind=kind,
            holder=holder,
            holds=_shorten(self._holds(main, piling_up, workers)),
            also_held_by=others[:_OTHER_HOLDERS_SHOWN],
            site=site,
            stack=frames,
            library=_library(main.path, stack),
            bytes_per_unit=self._pace.per_unit(cause.rate),
            bytes_per_second=self._pace.per_second(cause.rate),
            held_bytes=history[-1],
            cap_bytes=cap.size_bytes if cap else None,
            fingerprint=fingerprint(identity),
            advice=advise(Subject(main, kind, [holder, *others], list(counts), cap, cap_fits)),
            history_bytes=history,
        )

    def pile(self, pile: Pile) -> Finding:
        garbage = pile.path
        index = fullest(garbage)
        checkpoint = self._timeline.checkpoints[index]
        rows = set(garbage.subtree(index))
        sizes: Counter[Shape] = Counter()
        for node in map(checkpoint.node, rows):
            sizes[checkpoint.shapes[node.shape]] += node.own_bytes
        gains: Counter[Stack] = Counter()
        for row, number, amount in checkpoint.sites:
            if row in rows:
                gains[checkpoint.stack(number)] += amount
        site, frames = self._sites(leading_stack(self._locator.without_probe(gains)))
        names = [name_shape(shape) for shape, _ in sizes.most_common(3) if shape.name]
        holder = f"reference cycle {' -> '.join(pile.cycle[:4])}".strip()
        edge = f"the cycle at {pile.cycle[0]}" if pile.cycle else "the cycle"
        return Finding(
            verdict=Verdict.LEAK if pile.is_harmful else Verdict.BOUNDED,
            kind=Kind.CYCLE,
            holder=_shorten(holder),
            holds=_shorten(f"{', '.join(names)} (collectable, but {pile.why})"),
            site=site,
            stack=frames,
            bytes_per_unit=self._pace.per_unit(pile.trend.rate),
            bytes_per_second=self._pace.per_second(pile.trend.rate),
            held_bytes=garbage.total_bytes[-1],
            cap_bytes=pile.peak_bytes,
            fingerprint=fingerprint(f"cycle {sorted(pile.cycle)}"),
            advice=f"Break {edge}: make it a weakref, or set it to None when the work is done. "
            "Until then, run gc.collect() now and then.",
            history_bytes=garbage.total_bytes,
        )

    def _rest(self, cause: Cause) -> int:
        held = sum(growth.series[-1] for growth in cause.everything)
        return max(self._timeline.checkpoints[-1].vitals.resident_bytes - held, 0)

    def _stack(self, rows: Rows, start: int) -> Stack | None:
        gains = gain_by_stack(self._timeline, rows, start, lambda checkpoint: checkpoint.sites)
        return leading_stack(self._locator.without_probe(gains))

    def _sites(self, stack: Stack | None) -> tuple[Site | None, list[Site]]:
        if stack is None:
            return None, []
        return self._locator.site(innermost_own(stack)), [self._locator.site(at) for at in stack]

    def _workers(self, cause: Cause, counts: Counter[Shape]) -> _Workers | None:
        """Tasks or threads of this cause that are alive and more than before."""
        timeline, start = self._timeline, cause.main.trend.start
        threads = timeline.group("threads")
        options: list[tuple[Kind, Rows]] = [(Kind.TASK, cause.rows)]
        if any(shape.family is Family.THREAD for shape in counts) or any(
            growth.path.root == "threads" for growth in cause.parts
        ):
            options.append((Kind.THREAD, lambda index: set(threads.subtree(index))))
        found = []
        for kind, rows in options:
            gains = gain_by_stack(timeline, rows, start, lambda checkpoint: checkpoint.parked)
            gains = +self._locator.without_probe(gains)
            if gains.total() >= 3:
                stack = max(
                    gains,
                    key=lambda each: (innermost_own(each).is_user and gains[each] > 1, gains[each]),
                )
                found.append((innermost_own(stack).is_user, gains[stack], kind, stack))
        if not found:
            return None
        *_, kind, stack = max(found)
        working = [place for place in stack if not place.file.endswith(_PLUMBING)] or list(stack)
        entry = next((place for place in reversed(working) if place.is_user), working[-1])
        return _Workers(kind, entry.function, self._locator.brief(innermost_own(tuple(working))))

    def _holders(self, cause: Cause, workers: _Workers | None) -> list[str]:
        main = cause.main
        named = [growth.path for growth in cause.parts if not is_dependent(growth)]
        names = [self._namer.path(path) for path in named + cause.other_holders]
        if workers and (is_dependent(main) or not main.path.lineage[1].shape.is_user):
            names.insert(0, f"{workers.kind}s running {workers.runs}")
        elif main.is_population and (not is_dependent(main) or not cause.other_holders):
            names[: not is_dependent(main)] = [self._population(main.path)]
        elif not main.is_population and is_dependent(main):
            names.insert(0, self._namer.path(main.path))
        return list(dict.fromkeys(names))

    def _population(self, path: Path) -> str:
        if path.root in ("c", "unreached"):
            return f"{name_shape(path.shape)} objects that no variable reaches"
        if path.root == "frames":
            return f"unfinished calls of {self._namer.qualified(path.shape)}"
        return self._namer.path(path)

    def _holds(self, main: Growth, piling_up: list[Shape], workers: _Workers | None) -> str:
        path = main.path
        names = ", ".join(dict.fromkeys(map(name_shape, piling_up)))
        if workers:
            own = dict.fromkeys(
                name_shape(each) for each in piling_up if each.is_user and _is_owner(each)
            )
            parked = f"{workers.kind}s running {workers.runs}, parked at {workers.parked}"
            return f"{parked}, with {', '.join(own)}" if own else parked
        if main.via:
            return f"{names} (a chain through {''.join(name_step(each.step) for each in main.via)})"
        if main.is_population:
            return f"{names} (held from C)" if path.root in ("c", "unreached") else names
        if not names:
            what = name_shape(path.shape) or "buffer"
            is_container = path.shape.family is Family.CONTAINER
            names = "more references to the same objects" if is_container else f"one growing {what}"
        if path.shape.family is Family.LRU_CACHE:
            return f"{names} (in an lru_cache)"
        owner = next((each for each in reversed(path.lineage) if _is_owner(each.shape)), None)
        return f"{names} (in {with_article(name_shape(owner.shape))})" if owner else names


def fingerprint(identity: str) -> str:
    return hashlib.sha256(identity.encode("utf-8", "surrogatepass")).hexdigest()[:8]


def _shorten(text: str) -> str:
    return text if len(text) <= _LONGEST_HOLDS else text[: _LONGEST_HOLDS - 1] + "…"


def _is_builtin(shape: Shape) -> bool:
    return shape.module in ("", "builtins", "collections") and shape.family in (
        Family.OTHER, Family.CONTAINER, Family.TEXT
    )  # fmt: skip


def _is_owner(shape: Shape) -> bool:
    is_instance = shape.family in (Family.OTHER, Family.CONTAINER, Family.WEAK_CONTAINER)
    return is_instance and bool(shape.name) and not _is_builtin(shape)


def _most_telling(main: Growth, counts: Counter[Shape], sizes: Counter[Shape]) -> list[Shape]:
    """What the holder takes directly, then the user's own types, then whatever weighs most."""
    start = main.trend.start
    direct = sorted(main.members, key=lambda each: each.total_bytes[start] - each.total_bytes[-1])
    values = [each for each in direct if each.step.edge is not Edge.KEY or each is direct[0]]
    usual = max((each.objects[-1] - each.objects[start] for each in direct), default=0)
    common = [shape for shape, _ in sizes.most_common() if counts[shape] >= usual / 4]
    own = [shape for shape in common if shape.is_user]
    named = [shape for shape in common if _is_owner(shape) or shape.family is Family.CLASS]
    heavy = [shape for shape, size in sizes.most_common(2) if size >= sizes.total() / 5]
    shapes = [*(each.shape for each in values[:2]), *own[:2], *heavy[:1], *named[:2], *heavy[1:]]
    return [shape for shape in dict.fromkeys(shapes) if shape.name or shape.module][:_SHAPES_SHOWN]


def _kind(main: Growth, counts: Counter[Shape], *, has_cap: bool) -> Kind:
    path, start = main.path, main.trend.start
    by_family: Counter[Family] = Counter()
    for shape, count in counts.items():
        by_family[shape.family] += count
    if main.via:
        return Kind.CHAIN
    if path.root == "buffers" or (main.is_population and path.root in ("c", "unreached")):
        return Kind.CYCLE if by_family[Family.TRACEBACK] else Kind.NATIVE
    if by_family[Family.CLASS] >= max((path.entries[-1] - path.entries[start]) / 4, 3):
        return Kind.CLASS
    names = "".join(each.step.name + each.shape.name for each in path.lineage[-2:]).lower()
    return Kind.CACHE if has_cap or "cache" in names else Kind.CONTAINER


def _library(path: Path, stack: Stack | None) -> str | None:
    """The package that owns the holder, or else the one that allocated its contents."""
    shapes = [each.shape for each in reversed(path.lineage) if not each.shape.is_user]
    inner_frames = stack[: stack.index(innermost_own(stack)) + 1] if stack else ()
    packages = [package_of_module(shape.module) for shape in shapes]
    packages += [
        package_of_file(place.file) for place in reversed(inner_frames) if not place.is_user
    ]
    return next(filter(None, packages), None)
