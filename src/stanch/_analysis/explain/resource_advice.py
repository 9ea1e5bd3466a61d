"""Say how to stop growth outside the Python heap, whether or not it has a holder."""

from ..detect.resource_growth import Heap, ResourceGrowth, Source
from .resource_wording import library_of

PAGE_CACHE = (
    "SQLite's page cache fills up to 2 MiB for each connection to a file, or to its PRAGMA cache_size. "
    "A database in memory has no such limit: if this is one, run for longer."
)
_PINNED_BLOCKS = (
    "Small blocks that stay are scattered between large ones that are freed. Keep plain numbers "
    "rather than tensors or arrays, or set MALLOC_MMAP_THRESHOLD_=131072 so that large blocks go back. "
    "With many threads, set MALLOC_ARENA_MAX=2."
)
_PINNED_ARENAS = (
    "A few objects that stay are scattered among many that are freed, and keep Python's arenas "
    "from being returned. Keep fewer, or do the heavy step in a subprocess."
)
_CHILDREN = "Close what starts them when its request is done, and wait() for each; or start one and share it."
_ORPHANS = (
    "Killing a shell leaves its children running. Start it with start_new_session=True, and end "
    "the whole group with os.killpg(process.pid, signal.SIGKILL)."
)


def advise_on_slowing_resource(resource: ResourceGrowth) -> str:
    if resource.is_page_cache:
        return PAGE_CACHE
    return "Its growth is slowing, as that of a cache or a pool does. Run for longer to be sure of that."


def advise_on_resource(resource: ResourceGrowth) -> str:
    match resource.source:
        case Source.FRAGMENTS:
            return _PINNED_BLOCKS if resource.heap is Heap.MALLOC else _PINNED_ARENAS
        case Source.PROCESSES:
            return _ORPHANS if resource.is_orphaned else _CHILDREN
        case Source.DESCRIPTORS:
            return "Close each in a `with` or `finally` block."
        case Source.THREADS:
            return "A library starts these. Create its client once, or close each."
        case _ if resource.site is None:
            return (
                "Check that what your libraries create is closed, and try their newer releases. If one "
                "client works on threads of its own, close and replace it now and then."
            )
        case _:
            return (
                "Check that what this line creates is closed or owned by Python, and create it once if you "
                f"can. If {library_of(resource) or 'the library'} keeps a cache by the shape or the names in "
                "its input, limit that cache or vary the input less. Otherwise try a newer release."
            )
