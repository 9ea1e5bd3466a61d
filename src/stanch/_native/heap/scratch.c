#include "heap/scratch.h"

#include "common/regions.h"
#include "heap/clone.h"

/* This is enough for the bitmaps of a heap of 100 GiB. */
#define MOST_MAPPINGS 1024

/* The linker defines these around the section. */
extern char __start_stanch_scratch[] __attribute__((visibility("hidden")));
extern char __stop_stanch_scratch[] __attribute__((visibility("hidden")));

/* An entry is cleared before its pages are unmapped or moved. If the capture is killed in between, the
 * host loses those pages, but never unmaps what has since become someone else's. */
static SCRATCH volatile Pages mappings[MOST_MAPPINGS];

/* With a `start` of NULL, this finds a vacant entry. A copy needs no list, so it uses only the first. */
static volatile Pages *entry_of(const void *start)
{
    for (size_t i = 0; i < MOST_MAPPINGS; i++)
        if (mappings[i].start == start || !clone_is_in_place())
            return &mappings[i];
    clone_abort(ENOMEM);
}

static void *replace(void *start, size_t size, size_t new_size)
{
    volatile Pages *entry = entry_of(start);
    clone_hold();
    entry->start = NULL;
    void *placed = start ? pages_resize(start, size, new_size) : pages_new(new_size);
    entry->size = placed ? new_size : size;
    entry->start = placed ? placed : start;
    clone_release();
    if (!placed)
        clone_abort(ENOMEM);
    return placed;
}

void *scratch_new(size_t size)
{
    return replace(NULL, 0, size);
}

void *scratch_resize(void *start, size_t size, size_t new_size)
{
    return replace(start, size, new_size);
}

void scratch_free(void *start, size_t size)
{
    if (!start)
        return;
    clone_hold();
    entry_of(start)->start = NULL;
    pages_free(start, size);
    clone_release();
}

size_t scratch_resident_bytes(void)
{
    size_t total = 0;
    for (size_t i = 0; i < MOST_MAPPINGS; i++)
        if (mappings[i].start)
            total += resident_in((uintptr_t)mappings[i].start, (uintptr_t)mappings[i].start + mappings[i].size);
    return total;
}

SEARCHES_MEMORY void scratch_wipe(void)
{
    for (size_t i = 0; i < MOST_MAPPINGS; i++)
        pages_free(mappings[i].start, mappings[i].size);
    for (volatile char *byte = __start_stanch_scratch; byte != __stop_stanch_scratch; byte++)
        *byte = 0;
}
