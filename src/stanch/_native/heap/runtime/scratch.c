#include "heap/runtime/scratch.h"

#include "heap/runtime/guard.h"

#define SHARED_MAPPING_BYTES (4u << 20)

/* Return the entry that lists `start`, or a vacant entry for NULL. A capture that works on a copy of the program
 * needs no list, so it always gets the first entry. */
static volatile Pages *entry_of(const void *start)
{
    for (size_t i = 0; i < SCRATCH_MAPPING_LIMIT; i++)
        if (scratch_mappings[i].start == start || !guard_is_in_place())
            return &scratch_mappings[i];
    guard_abort(ENOMEM);
}

/* Map new pages, or resize those at `start`. Their entry is cleared before they move. If the capture is killed
 * in between, the program leaks the pages, but never unmaps an address that something else has since reused. */
static void *replace(void *start, size_t size, size_t new_size)
{
    volatile Pages *entry = entry_of(start);
    guard_defer_watchdog();
    entry->start = NULL;
    void *placed = start ? pages_resize(start, size, new_size) : pages_new(new_size);
    entry->size = placed ? new_size : size;
    entry->start = placed ? placed : start;
    guard_allow_watchdog();
    if (!placed)
        guard_abort(ENOMEM);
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
    guard_defer_watchdog();
    entry_of(start)->start = NULL;
    pages_free(start, size);
    guard_allow_watchdog();
}

void *scratch_part(size_t size)
{
    static SCRATCH char *rest;
    static SCRATCH size_t rest_size;
    size = (size + 7) & ~(size_t)7;
    if (rest_size < size) {
        rest = scratch_new(SHARED_MAPPING_BYTES);
        rest_size = SHARED_MAPPING_BYTES;
    }
    return rest + (rest_size -= size);
}
