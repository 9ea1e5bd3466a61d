#include "sampling/libraries.h"

#include "common/pages.h"
#include "common/regions.h"
#include "probe/control.h"
#include "probe/seccomp.h"

#define RANGE_LIMIT 8192
#define STACK_WORDS_SEARCHED 64

typedef struct {
    uintptr_t start, end;
    uint32_t location;
    bool is_runtime, is_libc; /* the shim counts as libc, which it wraps */
} Range;

static Range *ranges;
static size_t range_count;
static uint64_t refreshed_ns, refresh_cost_ns;

static const char *const LIBC[] = {
    "libc.so", "libc-2.", "libpthread.so", "libpthread-2.", "ld-linux", "ld-2.", "ld-musl", NULL};
static const char *const CXX_RUNTIMES[] = {"libstdc++", "libc++", NULL};

bool libraries_init(void)
{
    return (ranges = pages_new(RANGE_LIMIT * sizeof *ranges));
}

static bool is_one_of(const char *path, const char *const *prefixes)
{
    const char *slash = strrchr(path, '/');
    for (; slash && *prefixes; prefixes++)
        if (strncmp(slash + 1, *prefixes, strlen(*prefixes)) == 0)
            return true;
    return false;
}

static void add_range(const Region *region, UNUSED void *argument)
{
    if (!region->is_executable || range_count == RANGE_LIMIT)
        return;
    Range range = {region->start, region->end, region->path[0] == '/' ? stacks_library(region->path) : 0, false, false};
    range.is_libc = is_one_of(region->path, LIBC) || strstr(region->path, "/stanch/_native/");
    range.is_runtime = range.is_libc || is_one_of(region->path, CXX_RUNTIMES);
    ranges[range_count++] = range;
}

static const Range *range_of(const void *pointer)
{
    uintptr_t address = (uintptr_t)pointer;
    size_t low = 0, high = range_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (ranges[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low < range_count && ranges[low].start <= address ? &ranges[low] : NULL;
}

/* Read the list of mappings again. That is slow in a large process, so do nothing until `cost_multiple` times
 * the duration of the last reading has passed. */
static void refresh(uint64_t cost_multiple)
{
    uint64_t began_ns = now_ns();
    if (began_ns < refreshed_ns + cost_multiple * refresh_cost_ns || seccomp_was_seen())
        return;
    range_count = 0;
    regions_each(add_range, NULL);
    refreshed_ns = now_ns();
    refresh_cost_ns = refreshed_ns - began_ns;
}

Library libraries_identify(const void *address, const char *name)
{
    const Range *range = range_of(address);
    bool is_current =
        range && (range->is_libc || strcmp(stacks_text(stacks_location(range->location)->file), name) == 0);
    if (!is_current) {
        refresh(0);
        range = seccomp_was_seen() ? NULL : range_of(address);
    }
    return range ? (Library){range->location, range->is_runtime} : (Library){0, false};
}

SEARCHES_MEMORY uint32_t libraries_find(Caller caller)
{
    const Range *range = range_of(caller.address);
    /* An unknown address suggests a newly loaded library. Refresh also for a caller in libc or the C++ runtime, but
     * less often, because a new library that allocates only through operator new never calls malloc directly. */
    if (!range || range->is_runtime) {
        refresh(range ? 200 : 20);
        range = range_of(caller.address);
    }
    if (!range || !range->is_runtime)
        return range ? range->location : 0;
    /* Search the C stack for a return address outside the runtime. Stop at the end of the page, because the next
     * page may not be mapped. */
    const void *const *word = caller.stack;
    for (int left = STACK_WORDS_SEARCHED; left-- && (uintptr_t)word % 4096; word++) {
        const Range *outer = range_of(*word);
        if (outer && !outer->is_runtime && outer->location)
            return outer->location;
    }
    return range->location;
}

bool libraries_is_outside_libc(Caller caller)
{
    /* A program often opens a database right after it loads the library, so an unknown address forces a refresh.
     * If a refresh ever fails to find the address, stop forcing them, so that each open() does not pay for one. */
    static bool has_missed;
    const Range *range = range_of(caller.address);
    if (!range && !has_missed) {
        refresh(0);
        has_missed = !(range = range_of(caller.address));
    }
    return range && !range->is_libc;
}
