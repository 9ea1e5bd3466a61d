#include "heap/scratch.h"

#include "common/regions.h"
#include "heap/clone.h"

/* Return the entry that lists `start`, or a vacant entry for NULL. A capture that works on a copy of the program
 * needs no list, so it always gets the first entry. */
static volatile Pages *entry_of(const void *start)
{
    for (size_t i = 0; i < SCRATCH_MAPPING_LIMIT; i++)
        if (scratch_mappings[i].start == start || !clone_is_in_place())
            return &scratch_mappings[i];
    clone_abort(ENOMEM);
}

/* Map new pages, or resize those at `start`. Their entry is cleared before they move. If the capture is killed
 * in between, the program leaks the pages, but never unmaps an address that something else has since reused. */
static void *replace(void *start, size_t size, size_t new_size)
{
    volatile Pages *entry = entry_of(start);
    clone_defer_watchdog();
    entry->start = NULL;
    void *placed = start ? pages_resize(start, size, new_size) : pages_new(new_size);
    entry->size = placed ? new_size : size;
    entry->start = placed ? placed : start;
    clone_allow_watchdog();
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
    clone_defer_watchdog();
    entry_of(start)->start = NULL;
    pages_free(start, size);
    clone_allow_watchdog();
}

size_t scratch_resident_bytes(void)
{
    size_t total = 0;
    for (volatile Pages *each = scratch_mappings; each != scratch_mappings + SCRATCH_MAPPING_LIMIT; each++)
        if (each->start)
            total += resident_bytes_in((uintptr_t)each->start, (uintptr_t)each->start + each->size);
    return total;
}
