#include "target/memory.h"

#include <sys/mman.h>

#define LARGEST_MEASURED_BYTES ((Address)64 << 30)

static bool find_own_present(UNUSED const Memory *memory, Address start, size_t pages, unsigned char *present)
{
    return mincore((void *)start, pages * (size_t)getpagesize(), present) == 0;
}

static void each_own_region(UNUSED const Memory *memory, VisitRegion visit, void *argument)
{
    regions_each(visit, argument);
}

static const MemorySource OWN_SOURCE = {.find_present = find_own_present, .each_region = each_own_region};
const Memory OWN_MEMORY = {.source = &OWN_SOURCE};

void memory_copy(const Memory *memory, Address address, void *out, size_t size)
{
    for (size_t done = 0, part; done < size; done += part) {
        part = MIN(size - done, CACHED_PAGE_BYTES - (address + done) % CACHED_PAGE_BYTES);
        memcpy((char *)out + done, memory_at(memory, address + done, 1), part);
    }
}

void memory_text(const Memory *memory, Address address, char out[TEXT_LIMIT])
{
    size_t used = 0;
    while (used < TEXT_LIMIT - 1 && memory_can_read(memory, address + used) &&
           (out[used] = (char)memory_byte(memory, address + used)))
        used++;
    out[used] = '\0';
}

size_t memory_resident_bytes(const Memory *memory, Address start, Address end)
{
    unsigned char present[2048];
    size_t page = (size_t)getpagesize(), total = 0;
    if (end - start > LARGEST_MEASURED_BYTES)
        return 0;
    for (Address at = start & ~(page - 1); at < end;) {
        size_t pages = MIN((end - at + page - 1) / page, sizeof present);
        if (!memory->source->find_present(memory, at, pages, present))
            break;
        for (size_t i = 0; i < pages; i++, at += page)
            if (present[i] & 1)
                total += MIN(at + page, end) - MAX(at, start);
    }
    return total;
}
