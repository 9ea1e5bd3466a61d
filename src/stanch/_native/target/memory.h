/* The memory of the Python that is being read: this process's own, another process's, or that in a core file.
 *
 * Own memory is read directly, and a bad address raises a signal. Other memory is read through a cache of pages,
 * and a bad address calls the source's `fail`. Either way, heap/runtime/guard.h turns that into a jump out of the
 * current step, so the code that reads needs no error checks.
 *
 * The same code is compiled twice: for own memory into the probe, and with READS_FROM_OUTSIDE into the reader. A test
 * at each read would make the probe's captures a quarter slower. */
#pragma once

#include "common/regions.h"

#define CACHED_PAGE_BYTES 4096

/* The cache keeps two lines for each index, with the one that was used last in front. */
typedef struct {
    Address page;
    char *data;
} CacheLine;

typedef struct Memory Memory;

typedef struct {
    /* Set the lowest bit of `present[i]` if the system's page number i from `start` on is in memory. Returns false
     * if that is unknown. */
    bool (*find_present)(const Memory *memory, Address start, size_t pages, unsigned char *present);
    void (*each_region)(const Memory *memory, VisitRegion visit, void *argument);

    /* A source without a cache lacks the rest. `load` returns the page around `address`, or NULL if it cannot be
     * read. `forget` drops a range from the cache. `fail` does not return. */
    const char *(*load)(const Memory *memory, Address address);
    void (*forget)(const Memory *memory, Address start, size_t size);
    void (*fail)(void);
} MemorySource;

struct Memory {
    CacheLine *lines;
    size_t index_mask;
    const MemorySource *source;
    void *state;  /* the source's own */
    bool changes; /* it is that of a running process */
};

extern const Memory OWN_MEMORY;

#ifndef READS_FROM_OUTSIDE
#define READS_FROM_OUTSIDE 0
#endif

/* Whether the target is this very process, or a copy of it. It then holds still, and has the samplers' tables. */
#define IS_INSIDE (!READS_FROM_OUTSIDE)

static inline CacheLine *memory_lines_for(const Memory *memory, Address address)
{
    Address number = address / CACHED_PAGE_BYTES;
    return &memory->lines[2 * ((number ^ number >> 14) & memory->index_mask)];
}

/* Return the cached page around `address`, or NULL. It is valid until the next read. Not for own memory. */
static inline const char *memory_page(const Memory *memory, Address address)
{
    const CacheLine *line = memory_lines_for(memory, address);
    bool is_hit = line->page == (address & ~(Address)(CACHED_PAGE_BYTES - 1));
    return LIKELY(is_hit) ? line->data : memory->source->load(memory, address);
}

/* Return where to read a value of `size` bytes, which must be a power of two. A misaligned address, as in a
 * damaged core file, is rounded down, so the value always lies within its page. */
static inline const void *memory_at(const Memory *memory, Address address, size_t size)
{
    if (IS_INSIDE)
        return (const void *)address;
    const char *page = memory_page(memory, address);
    if (UNLIKELY(!page)) {
        memory->source->fail();
        __builtin_unreachable();
    }
    return page + (address & (CACHED_PAGE_BYTES - size));
}

static inline uint64_t memory_word(const Memory *memory, Address address)
{
    return *(const uint64_t *)memory_at(memory, address, sizeof(uint64_t));
}

static inline int32_t memory_int(const Memory *memory, Address address)
{
    return *(const int32_t *)memory_at(memory, address, sizeof(int32_t));
}

static inline uint8_t memory_byte(const Memory *memory, Address address)
{
    return *(const uint8_t *)memory_at(memory, address, 1);
}

/* Like memory_word(), for a word that may lie outside any object, such as an allocator's header. */
static inline SEARCHES_MEMORY uint64_t memory_search_word(const Memory *memory, Address address)
{
    return *(const uint64_t *)memory_at(memory, address, sizeof(uint64_t));
}

/* Whether reading `address` will not fail. Own memory cannot be tested, and always passes. */
static inline bool memory_can_read(const Memory *memory, Address address)
{
    return IS_INSIDE || (may_be_pointer(address) && memory_page(memory, address));
}

/* Make the next reads of a range see what a running process has there now. */
static inline void memory_forget(const Memory *memory, Address start, size_t size)
{
    if (READS_FROM_OUTSIDE && memory->changes)
        memory->source->forget(memory, start, size);
}

static inline void memory_forget_all(const Memory *memory)
{
    memory_forget(memory, 0, SIZE_MAX);
}

void memory_copy(const Memory *memory, Address address, void *out, size_t size);

/* Copy a C string, cut to fit. It ends early where it cannot be read, as when a core file's library is missing. */
void memory_text(const Memory *memory, Address address, char out[TEXT_LIMIT]);

/* Return how many bytes of a range are in memory. A range over 64 GiB is taken for a reservation, and gives 0. */
size_t memory_resident_bytes(const Memory *memory, Address start, Address end);
