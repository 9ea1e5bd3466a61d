#include "heap/native/glibc_heap.h"

#include "common/regions.h"
#include "heap/clone.h"
#include "heap/tables.h"
#include "sampling/malloc_sampler.h"
#include "sampling/resources.h"

#include <sys/mman.h>

/* The heaps of glibc's per-thread arenas are aligned to their largest size, and begin with a ThreadHeap header. */
#define THREAD_HEAP_SIZE ((uintptr_t)64 << 20)
#define THREAD_HEAP_HEADER_LIMIT 4096
#define CHUNK_HEADER 16
#define SMALLEST_CHUNK 32
#define PREVIOUS_IN_USE 1
#define CHUNK_FLAGS 7

#define THREAD_DATA_LIMIT (64u << 10)
#define POOL_BYTES 16384
#define LARGEST_SEARCHED_REGION ((uintptr_t)256 << 30)

typedef struct {
    uintptr_t start, end;
} Span;

typedef struct {
    uintptr_t arena, previous, size, protected_size;
} ThreadHeap;

typedef struct {
    uint32_t blocks_in_use, padding;
    void *free_block, *next, *previous;
    uint32_t arena, size_class, next_offset, last_offset;
} Pool;

SCRATCH uint64_t malloc_free_bytes, pymalloc_free_bytes;

static SCRATCH Bitmap starts;
static SCRATCH Buffer data_regions, heaps, large_blocks;
static SCRATCH Span main_heap;
static SCRATCH size_t next;

static size_t chunk_size(uintptr_t chunk)
{
    return ((const size_t *)chunk)[1] & ~(size_t)CHUNK_FLAGS;
}

/* Whether a chunk is free, as the next chunk's header records. A heap's last chunk is unused space or an end
 * marker. */
static bool is_free(uintptr_t chunk, uintptr_t end)
{
    uintptr_t following = chunk + chunk_size(chunk);
    return following + CHUNK_HEADER > end || !(((const size_t *)following)[1] & PREVIOUS_IN_USE);
}

static bool is_chunk(uintptr_t chunk, uintptr_t end)
{
    if (chunk + SMALLEST_CHUNK > end)
        return false;
    size_t size = chunk_size(chunk);
    return size >= SMALLEST_CHUNK && size % 16 == 0 && size <= end - chunk;
}

static bool leads_to_end(uintptr_t chunk, uintptr_t end)
{
    for (int checked = 0; checked < 16; checked++, chunk += chunk_size(chunk))
        if (!is_chunk(chunk, end))
            return checked && chunk + 2 * SMALLEST_CHUNK > end;
    return true;
}

/* Record the live blocks and the free bytes of one heap. The first chunk is searched for, because its offset
 * depends on the glibc version. The walk stops at a bad header, which a thread inside malloc can leave. */
static void walk_heap(Span heap)
{
    uintptr_t chunk = heap.start, limit = heap.start + THREAD_HEAP_HEADER_LIMIT;
    while (chunk < limit && !leads_to_end(chunk, heap.end))
        chunk += 16;
    if (chunk >= limit)
        return;
    *PUSH(heaps, Span) = heap;
    for (; is_chunk(chunk, heap.end); chunk += chunk_size(chunk)) {
        size_t size = chunk_size(chunk);
        if (!is_free(chunk, heap.end))
            bitmap_add(&starts, (void *)(chunk + CHUNK_HEADER));
        else
            malloc_free_bytes += size < 4 * (size_t)getpagesize() ? size : resident_bytes_in(chunk, chunk + size);
    }
}

/* Return the end of the run of adjacent data regions that begins with the one at `index`. The kernel splits a heap
 * into several mappings if its parts differ in their flags, as when glibc asks for huge pages for some of them. */
static uintptr_t end_of_run(size_t index)
{
    const Span *regions = ITEMS(data_regions, Span);
    while (index + 1 < COUNT(data_regions, Span) && regions[index + 1].start == regions[index].end)
        index++;
    return regions[index].end;
}

static void find_thread_heaps(size_t index)
{
    Span region = ITEMS(data_regions, Span)[index];
    uintptr_t base = (region.start + THREAD_HEAP_SIZE - 1) & ~(THREAD_HEAP_SIZE - 1);
    for (; base < region.end; base += THREAD_HEAP_SIZE) {
        const ThreadHeap *heap = (const ThreadHeap *)base;
        if (heap->arena && heap->arena % THREAD_HEAP_SIZE <= 64 && heap->size && heap->size % 4096 == 0 &&
            heap->size <= heap->protected_size && heap->protected_size <= THREAD_HEAP_SIZE &&
            heap->protected_size <= end_of_run(index) - base)
            walk_heap((Span){base, base + heap->size});
    }
}

/* Add up the free bytes in a region's pymalloc pools. Pools are aligned, and their headers are easy to
 * recognise. */
static SEARCHES_MEMORY void find_pools(Span region)
{
    static unsigned char present[16384];
    size_t page = (size_t)getpagesize(), step = Py_MAX(page, POOL_BYTES);
    for (uintptr_t base = (region.start + step - 1) & ~(step - 1); base < region.end; base += sizeof present * page) {
        size_t size = Py_MIN(region.end - base, sizeof present * page);
        if (mincore((void *)base, size, present) < 0)
            return;
        for (size_t offset = 0; offset + POOL_BYTES <= size; offset += POOL_BYTES) {
            const Pool *pool = (const Pool *)(base + offset);
            if (!(present[offset / page] & 1) || pool->size_class >= 32)
                continue;
            size_t block_size = (pool->size_class + 1) * 16, resident = 0;
            if (pool->last_offset != POOL_BYTES - block_size)
                continue;
            for (size_t part = 0; part < POOL_BYTES; part += 4096)
                resident += present[(offset + part) / page] & 1 ? 4096 : 0;
            pymalloc_free_bytes += resident - Py_MIN(pool->blocks_in_use * block_size, resident);
        }
    }
}

static void note_region(const Region *region)
{
    if (!region->is_private_data || region->end - region->start > LARGEST_SEARCHED_REGION)
        return;
    if (strcmp(region->path, "[heap]") == 0)
        main_heap = (Span){main_heap.start ? main_heap.start : region->start, region->end};
    else
        *PUSH(data_regions, Span) = (Span){region->start, region->end};
}

static void search_regions(void)
{
    if (main_heap.start) {
        Span heap = main_heap;
        main_heap.start = 0;
        if (malloc_sampler_interval())
            walk_heap(heap);
    }
    while (next < COUNT(data_regions, Span)) {
        size_t index = next++;
        if (malloc_sampler_interval())
            find_thread_heaps(index);
        find_pools(ITEMS(data_regions, Span)[index]);
    }
}

static void list_large_blocks(void)
{
    size_t capacity;
    const Sample *samples = live_samples_slots(&capacity);
    for (const Sample *sample = samples; sample != samples + capacity; sample++)
        if (sample->block && sample->is_native && sample->size >= LARGE_BLOCK)
            *PUSH(large_blocks, Span) = (Span){(uintptr_t)sample->block, (uintptr_t)sample->block + sample->size};
    for (size_t i = 0; resources && i < resources->mapping_count; i++)
        *PUSH(large_blocks, Span) = (Span){resources->mappings[i].start, resources->mappings[i].end};
    sort_by_first_word(large_blocks.data, COUNT(large_blocks, Span), sizeof(Span));
}

void glibc_heap_survey(void)
{
    regions_each(note_region);
    while (!clone_guarded(search_regions))
        continue;
    sort_by_first_word(heaps.data, COUNT(heaps, Span), sizeof(Span));
    list_large_blocks();
}

static const Span *span_of(const Buffer *sorted, uintptr_t address)
{
    const Span *spans = ITEMS(*sorted, Span);
    size_t low = 0, high = COUNT(*sorted, Span);
    if (!high || address < spans[0].start)
        return NULL;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(spans[middle].start <= address ? &low : &high) = middle;
    }
    return address < spans[low].end ? &spans[low] : NULL;
}

Block glibc_heap_find_block(const void *pointer)
{
    uintptr_t address = (uintptr_t)pointer;
    if (address < 0x10000 || address >> POINTER_WIDTH)
        return (Block){0};
    const Span *large = span_of(&large_blocks, address);
    if (large)
        return (Block){(const char *)large->start, large->end - large->start};
    uintptr_t start = span_of(&heaps, address) ? bitmap_previous(&starts, address, LARGE_BLOCK) : 0;
    /* Do not match a pointer to a block's last word. That word is also the start of the next chunk's header,
     * which stale free-list links point at. */
    size_t size = start ? chunk_size(start - CHUNK_HEADER) - CHUNK_HEADER : 0;
    return address - start < size ? (Block){(const char *)start, size + sizeof(size_t)} : (Block){0};
}

size_t glibc_heap_free_bytes_after(Block block)
{
    const Span *heap = span_of(&heaps, (uintptr_t)block.start);
    if (!heap || !bitmap_has(&starts, block.start))
        return 0;
    uintptr_t chunk = (uintptr_t)block.start - CHUNK_HEADER;
    chunk += chunk_size(chunk);
    bool is_hole = is_chunk(chunk, heap->end) && chunk + chunk_size(chunk) < heap->end && is_free(chunk, heap->end);
    return is_hole ? chunk_size(chunk) : 0;
}

size_t glibc_heap_stack_bytes(const void *address)
{
    /* The stack grows down from `address`, and the thread-local data lies just above it. */
    const Span *region = span_of(&data_regions, (uintptr_t)address);
    return region ? resident_bytes_in(region->start, Py_MIN(region->end, (uintptr_t)address + THREAD_DATA_LIMIT)) : 0;
}
