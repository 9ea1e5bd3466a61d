"""Name a finding's holders and make its fingerprint, both as they are now and as they once were.

Users accept a leak by its holder or its fingerprint, so a name that was released must still match.
"""

import os
from typing import NamedTuple

from ..._model.checkpoint import Edge, Family, Root, Tally
from ..._model.report import Site
from ..attribute.groups import GrowthGroup, is_dependent, is_lasting_context, owner_of
from ..series.path_names import PathNamer, fingerprint, name_shape, name_step
from ..series.timeline import Path, Timeline
from .contents import Workers

_MOST_FORMER_LOCALS = 8


class Names(NamedTuple):
    holders: list[str]
    fingerprint: str


def name_holders(
    group: GrowthGroup, workers: Workers | None, site: Site | None, namer: PathNamer
) -> Names:
    main = group.main
    named = [growth.path for growth in group.parts if not is_dependent(growth)]
    names = [namer.path(path) for path in (*named, *group.other_holders)]
    if workers and (is_dependent(main) or not main.path.starts_in_user_code):
        names.insert(0, workers.title)
    elif main.is_population and (not is_dependent(main) or not group.other_holders):
        names[: not is_dependent(main)] = [name_population(main.path, namer)]
    elif not main.is_population and is_dependent(main):
        names.insert(0, namer.path(main.path))
    is_whole = workers or owner_of(main) is main.path
    identity = names[0] if is_whole else namer.path(owner_of(main))
    is_nameless = main.path.is_held_from_c or main.path.root == Root.BUFFERS
    return Names(list(dict.fromkeys(names)), _fingerprint(identity, site if is_nameless else None))


def name_population(path: Path, namer: PathNamer) -> str:
    if path.is_held_from_c:
        return _unreached(path)
    if path.root == Root.FRAMES:
        return f"unfinished calls of {namer.qualified(path.shape)}"
    return namer.path(path)


def former_names(
    group: GrowthGroup, workers: Workers | None, site: Site | None, program: str
) -> list[Names]:
    """`program` is the one that the command named, which may be a runner such as coverage."""
    namer = _FormerNamer(program)
    found = [name_holders(group, workers, site, namer)]
    if workers and workers.are_greenlets:
        found.append(name_holders(group, None, site, namer))
    parked = _parked_in_greenlets(group.main.path.timeline)
    for growth in group.parts:
        path = growth.path
        if is_lasting_context(path):
            found.append(Names([namer.path(path)], fingerprint(namer.path(owner_of(growth)))))
        if path.root != Root.FRAMES:
            continue
        # The locals of parked greenlets, and a list that list(...) builds, were once held from C.
        is_parked = path.lineage[1].shape.name in parked
        if len(path.lineage) > 2 and (is_parked or path.lineage[2].step.edge is Edge.UNNAMED):
            name, owner = map(_held_from_c, (path, owner_of(growth)))
            found.append(Names([name], _fingerprint(owner, site)))
        elif is_parked:
            locals_ = sorted(path.children.values(), key=lambda each: -each.total_bytes[-1])
            names = map(_unreached, locals_[:_MOST_FORMER_LOCALS])
            found += (Names([name], _fingerprint(name, site)) for name in names)
    return found


def _fingerprint(identity: str, site: Site | None) -> str:
    """Objects that no variable holds are told apart by the function that makes them."""
    where = f" {os.path.basename(site.file)} {site.function}" if site else ""
    return fingerprint(identity + where)


def _unreached(path: Path) -> str:
    return f"{name_shape(path.shape)} objects that no variable reaches"


def _held_from_c(path: Path) -> str:
    local, *rest = path.lineage[2:] or [path]
    return f"<{name_shape(local.shape)} held from C>" + "".join(name_step(it.step) for it in rest)


def _parked_in_greenlets(timeline: Timeline) -> set[str]:
    last = timeline.checkpoints[-1]
    return {
        place.function
        for row, stack, _ in last.tallies(Tally.PARKED)
        if last.shapes[last.node(row).shape].family is Family.GREENLET
        for place in last.stack(stack)
    }


class _FormerNamer(PathNamer):
    """Spells out paths through plumbing, and names a context variable only if that is an identifier."""

    def path(self, path: Path) -> str:
        name = self.whole_path(path)
        if path.root != Root.CONTEXTVARS or len(path.lineage) < 2:
            return name
        edge, variable, _ = path.lineage[1].step
        was_named = edge is Edge.CONTEXT_VARIABLE and variable.isidentifier()
        return name if was_named else name.replace(f"<contextvar {variable}>", "<contextvar *>")
