#include "reader/cached_memory.h"

#include "heap/runtime/guard.h"
#include "heap/runtime/tables.h"

#include <sys/uio.h>

#define FEWEST_SETS 64
#define FIRST_CACHE_BYTES (16u << 20)
#define PAGES_AHEAD 16
#define SURVEYED_BYTES (256u << 10)
#define PAGEMAP_IS_PRESENT ((uint64_t)1 << 63)

/* A page's address has its low bits clear. So a line with one of these never counts as a hit. */
#define VACANT ((Address)2)
#define UNREADABLE ((Address)1)

typedef struct {
    const OutsideSource *source;
    Memory *memory;
    size_t most_sets, lone_reads; /* the reads of a single page since the cache last grew */
    Bitmap used_pages; /* of a core */
} Cache;

static Address page_of(Address address)
{
    return address & ~(Address)(CACHED_PAGE_BYTES - 1);
}

static const OutsideSource *source_of(const Memory *memory)
{
    return ((const Cache *)memory->state)->source;
}

static const Segment *segment_of(const OutsideSource *source, Address address)
{
    size_t low = 0, high = source->segment_count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(source->segments[middle].start <= address ? &low : &high) = middle;
    }
    const Segment *found = high ? &source->segments[low] : NULL;
    return found && found->start <= address && address < found->end ? found : NULL;
}

static CacheLine *line_with(const Memory *memory, Address page)
{
    CacheLine *lines = memory_lines_for(memory, page);
    return (lines[0].page & ~UNREADABLE) == page ? lines : (lines[1].page & ~UNREADABLE) == page ? lines + 1 : NULL;
}

static void bring_second_to_front(CacheLine *lines)
{
    CacheLine first = lines[0];
    lines[0] = lines[1];
    lines[1] = first;
}

/* Return how many pages to read at once. It is more than one where the reads have been going up through data.
 * Reading ahead in a mapped file would pull its pages into the target's memory. */
static size_t pages_to_read(const Memory *memory, const Segment *segment, Address page)
{
    size_t count = 1;
    if (segment && segment->flags & SEGMENT_IS_DATA && line_with(memory, page - CACHED_PAGE_BYTES) &&
        line_with(memory, page - 2 * CACHED_PAGE_BYTES))
        for (Address next = page + CACHED_PAGE_BYTES; count < PAGES_AHEAD; count++, next += CACHED_PAGE_BYTES)
            if (next >= segment->end || line_with(memory, next) || next % (CACHED_PAGE_BYTES * FEWEST_SETS) == 0)
                break; /* the last test keeps these pages in different sets */
    return count;
}

/* Return the bytes that were read. A running process may have mapped memory since its segments were listed. */
static size_t read_pages(
    const OutsideSource *source, const Segment *segment, Address page, const struct iovec *pieces, size_t count)
{
    ssize_t size = -1;
    if (source->memory_descriptor < 0) {
        if (segment)
            size = preadv(segment->descriptor, pieces, (int)count, (off_t)(segment->offset + (page - segment->start)));
    } else if (may_be_pointer(page) && !(segment && segment->flags & SEGMENT_IS_OFF_LIMITS)) {
        if (!(size = preadv(source->memory_descriptor, pieces, (int)count, (off_t)page)))
            guard_abort(ESRCH);
    }
    return size < 0 ? 0 : (size_t)size;
}

/* Double the sets. A line that now lies in the wrong set is never found again, and is overwritten in time. */
static void grow(Memory *memory, size_t sets)
{
    size_t first = memory->index_mask ? 2 * (memory->index_mask + 1) : 0, added = 2 * sets - first;
    char *data = scratch_new(added * CACHED_PAGE_BYTES);
    for (size_t i = 0; i < added; i++)
        memory->lines[first + i] = (CacheLine){VACANT, data + i * CACHED_PAGE_BYTES};
    memory->index_mask = sets - 1;
}

/* Objects that lie in the order of the walk need little cache, however many they are. Scattered ones, such as
 * those of imported code, are read a page at a time, again and again, unless the cache grows. */
static void grow_if_thrashing(Cache *cache)
{
    size_t sets = cache->memory->index_mask + 1;
    if (cache->lone_reads > 2 * sets && sets < cache->most_sets) {
        cache->lone_reads = 0;
        grow(cache->memory, 2 * sets);
    }
}

static void fill(const Memory *memory, Address page)
{
    const Segment *segment = segment_of(source_of(memory), page);
    struct iovec pieces[PAGES_AHEAD];
    size_t count = pages_to_read(memory, segment, page);
    Cache *cache = memory->state;
    /* Each run of reading ahead begins with a few lone reads, which are no sign of thrashing. */
    cache->lone_reads = count == 1 ? cache->lone_reads + 1 : cache->lone_reads - MIN(cache->lone_reads, count / 2);
    for (size_t i = 0; i < count; i++) {
        CacheLine *lines = memory_lines_for(memory, page + i * CACHED_PAGE_BYTES);
        if (lines->page != VACANT)
            bring_second_to_front(lines);
        pieces[i] = (struct iovec){lines->data, CACHED_PAGE_BYTES};
    }
    size_t size = read_pages(source_of(memory), segment, page, pieces, count);
    for (size_t i = 0; i < count; i++) {
        Address each = page + i * CACHED_PAGE_BYTES;
        bool was_read = size >= (i + 1) * CACHED_PAGE_BYTES;
        memory_lines_for(memory, each)->page = was_read ? each : i ? VACANT : each | UNREADABLE;
    }
}

static const char *load(const Memory *memory, Address address)
{
    grow_if_thrashing(memory->state);
    CacheLine *lines = memory_lines_for(memory, address), *found = line_with(memory, page_of(address));
    if (!found)
        fill(memory, page_of(address));
    else if (found != lines)
        bring_second_to_front(lines);
    return lines->page & UNREADABLE ? NULL : lines->data;
}

static void forget(const Memory *memory, Address start, size_t size)
{
    size_t line_count = 2 * (memory->index_mask + 1);
    if (size / CACHED_PAGE_BYTES >= line_count) {
        for (size_t i = 0; i < line_count; i++)
            memory->lines[i].page = VACANT;
        return;
    }
    for (Address page = page_of(start); page - page_of(start) < start % CACHED_PAGE_BYTES + size;) {
        CacheLine *line = line_with(memory, page);
        if (line)
            line->page = VACANT;
        page += CACHED_PAGE_BYTES;
    }
}

static bool find_present(const Memory *memory, Address start, size_t pages, unsigned char *present)
{
    const Cache *cache = memory->state;
    size_t page_bytes = (size_t)getpagesize();
    uint64_t entries[512];
    for (size_t i = 0; i < pages; i++) {
        Address page = start + i * page_bytes;
        if (cache->source->memory_descriptor < 0) {
            present[i] = bitmap_has(&cache->used_pages, page_key(page, page_bytes));
            continue;
        }
        if (i % LENGTH(entries) == 0) {
            size_t size = MIN(pages - i, LENGTH(entries)) * sizeof *entries;
            off_t offset = (off_t)(page / page_bytes * sizeof *entries);
            if (pread(cache->source->pagemap_descriptor, entries, size, offset) != (ssize_t)size)
                memset(entries, 0xFF, size);
        }
        present[i] = (entries[i % LENGTH(entries)] & PAGEMAP_IS_PRESENT) != 0;
    }
    return true;
}

static void each_region(const Memory *memory, VisitRegion visit, void *argument)
{
    const OutsideSource *source = source_of(memory);
    for (const Segment *each = source->segments; each != source->segments + source->segment_count; each++) {
        const char *path = each->flags & SEGMENT_IS_MAIN_HEAP ? "[heap]" : "";
        visit(&(Region){each->start, each->end, false, each->flags & SEGMENT_IS_DATA, path}, argument);
    }
}

static void fail(void)
{
    guard_fail();
}

static size_t sets_in(size_t bytes)
{
    size_t sets = FEWEST_SETS;
    while (4 * sets * CACHED_PAGE_BYTES <= bytes)
        sets *= 2;
    return sets;
}

void cached_memory_open(Memory *memory, const OutsideSource *source, size_t most_bytes)
{
    static const MemorySource CACHED = {find_present, each_region, load, forget, fail};
    Cache *cache = scratch_part(sizeof *cache);
    cache->source = source;
    cache->memory = memory;
    cache->most_sets = sets_in(most_bytes);
    CacheLine *lines = scratch_new(2 * cache->most_sets * sizeof *lines);
    *memory = (Memory){lines, 0, &CACHED, cache, source->memory_descriptor >= 0};
    grow(memory, sets_in(MIN(most_bytes, FIRST_CACHE_BYTES)));
}

static bool is_all_zeros(const char *bytes, size_t size)
{
    return !bytes[0] && memcmp(bytes, bytes + 1, size - 1) == 0;
}

uint64_t cached_memory_survey_core(const Memory *memory)
{
    Cache *cache = memory->state;
    const OutsideSource *source = cache->source;
    size_t page_bytes = (size_t)getpagesize();
    char *bytes = scratch_new(SURVEYED_BYTES);
    uint64_t total = 0;
    for (const Segment *each = source->segments; each != source->segments + source->segment_count; each++)
        for (Address at = each->start; each->flags & SEGMENT_IS_DATA && at < each->end; at += SURVEYED_BYTES) {
            off_t offset = (off_t)(each->offset + (at - each->start));
            ssize_t size = pread(each->descriptor, bytes, MIN(each->end - at, SURVEYED_BYTES), offset);
            if (size <= 0)
                break;
            for (size_t done = 0; done + page_bytes <= (size_t)size; done += page_bytes)
                if (!is_all_zeros(bytes + done, page_bytes))
                    total += bitmap_add(&cache->used_pages, page_key(at + done, page_bytes)) ? page_bytes : 0;
        }
    scratch_free(bytes, SURVEYED_BYTES);
    return total;
}
