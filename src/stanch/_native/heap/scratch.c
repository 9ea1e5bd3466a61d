#include "heap/scratch.h"

#include "common/regions.h"
#include "heap/clone.h"

/* With a `start` of NULL, this finds a vacant entry. A copy needs no list, so it uses only the first. */
static volatile Pages *entry_of(const void *start)
{
    for (size_t i = 0; i < SCRATCH_MAPPING_LIMIT; i++)
        if (scratch_mappings[i].start == start || !clone_is_in_place())
            return &scratch_mappings[i];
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
    for (volatile Pages *each = scratch_mappings; each != scratch_mappings + SCRATCH_MAPPING_LIMIT; each++)
        if (each->start)
            total += resident_in((uintptr_t)each->start, (uintptr_t)each->start + each->size);
    return total;
}
