"""Find the variable that held a peak's memory, in a checkpoint that was taken during its rise."""

from ..._model.checkpoint import Checkpoint, Place, Root, Tally
from ..attribute.largest_holders import Holding, find_holdings
from ..attribute.sharers import Sharers
from ..series.path_names import PathNamer
from ..series.sites import Locator
from .makeup import site_of

_HOLDINGS_SEARCHED = 30
_SMALLEST_BYTES = 4 << 20
_NAMELESS = (Root.BUFFERS, Root.UNREACHED, Root.GARBAGE, Root.C)


def find_holder(
    checkpoint: Checkpoint, site: Place, locator: Locator, namer: PathNamer
) -> tuple[str, int] | None:
    """Return the holder that had the most of what `site` allocated, and how much that was."""
    is_from_site: dict[int, bool] = {}
    rows = []
    for section in (Tally.SITES, Tally.NATIVE, Tally.MAPPINGS):
        for row, stack, size in checkpoint.tallies(section):
            if stack not in is_from_site:
                is_from_site[stack] = site_of(checkpoint.stack(stack), locator) == site
            if is_from_site[stack]:
                rows.append((row, size))

    def held_bytes(holding: Holding) -> int:
        below = checkpoint.subtree(holding.row)
        return sum(size for row, size in rows if row in below)

    sharers = Sharers(checkpoint, namer)
    holdings = find_holdings(checkpoint, _HOLDINGS_SEARCHED)
    named = [each for each in holdings if sharers.path(each.row).root not in _NAMELESS]
    best = max(named, key=lambda each: (held_bytes(each), each.size_bytes), default=None)
    if best is None or held_bytes(best) < max(sum(size for _, size in rows) / 4, _SMALLEST_BYTES):
        return None
    reached = checkpoint.retention(best.row).reached_bytes
    return sharers.name(best._replace(is_shared=False)).holder, min(held_bytes(best), reached)
