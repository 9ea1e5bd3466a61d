#include "heap/native/blocks.h"

#include "shim/shim.h"

#define PREVIOUS_IN_USE 1
#define THREAD_DATA_LIMIT (64u << 10)

bool is_chunk(const Memory *memory, Address chunk, Address end)
{
    if (chunk + SMALLEST_CHUNK > end)
        return false;
    size_t size = chunk_size(memory, chunk);
    return size >= SMALLEST_CHUNK && size % 16 == 0 && size <= end - chunk;
}

bool is_free_chunk(const Memory *memory, Address chunk, Address end)
{
    Address following = chunk + chunk_size(memory, chunk);
    return following + CHUNK_HEADER > end || !(memory_search_word(memory, following + WORD_BYTES) & PREVIOUS_IN_USE);
}

size_t blocks_weigh(const Blocks *blocks, Address start, size_t size)
{
    return size < LARGE_BLOCK ? size : memory_resident_bytes(blocks->memory, start, start + size);
}

static const Span *span_of(const Buffer *sorted, Address address)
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

static inline Block find(const Blocks *blocks, Address address, bool skips_taken)
{
    if (!may_be_pointer(address))
        return (Block){0};
    const Span *large = span_of(&blocks->large_blocks, address);
    if (large)
        return (Block){large->start, large->end - large->start, large->is_mapping};
    Address start = span_of(&blocks->heaps, address) ? bitmap_previous(&blocks->starts, address, LARGE_BLOCK) : 0;
    if (skips_taken && start && bitmap_has(&blocks->taken, start))
        return (Block){start, 0, false};
    /* Do not match a pointer to a block's last word. That word is also the start of the next chunk's header,
     * which stale free-list links point at. */
    size_t size = start ? chunk_size(blocks->memory, start - CHUNK_HEADER) - CHUNK_HEADER : 0;
    return address - start < size && size < LARGE_BLOCK * 2 ? (Block){start, size + WORD_BYTES, false} : (Block){0};
}

Block blocks_find(const Blocks *blocks, Address address)
{
    return find(blocks, address, false);
}

Block blocks_find_untaken(const Blocks *blocks, Address address)
{
    return find(blocks, address, true);
}

bool blocks_is_foreign(const Blocks *blocks, Address address)
{
    return !bitmap_has(&blocks->pools, page_key(address, POOL_BYTES)) && span_of(&blocks->data_regions, address) &&
           !span_of(&blocks->heaps, address) && !span_of(&blocks->large_blocks, address);
}

bool blocks_take(Blocks *blocks, Address start)
{
    if (!bitmap_add(&blocks->taken, start))
        return false;
    if (!IS_INSIDE && bitmap_has(&blocks->starts, start)) {
        Block block = blocks_find(blocks, start);
        blocks->unowned_bytes -= block.start ? (int64_t)blocks_weigh(blocks, start, block.size + WORD_BYTES) : 0;
    }
    return true;
}

size_t blocks_free_bytes_after(const Blocks *blocks, Address start)
{
    const Memory *memory = blocks->memory;
    const Span *heap = bitmap_has(&blocks->before_holes, start) ? span_of(&blocks->heaps, start) : NULL;
    if (!heap)
        return 0;
    Address chunk = start - CHUNK_HEADER;
    chunk += chunk_size(memory, chunk);
    bool is_hole = chunk > start && is_chunk(memory, chunk, heap->end) &&
                   chunk + chunk_size(memory, chunk) < heap->end && is_free_chunk(memory, chunk, heap->end);
    return is_hole ? chunk_size(memory, chunk) : 0;
}

size_t blocks_stack_bytes(const Blocks *blocks, Address address)
{
    /* The stack grows down from `address`, and the thread-local data lies just above it. */
    const Span *region = span_of(&blocks->unjoined_regions, address);
    Address end = region ? MIN(region->end, address + THREAD_DATA_LIMIT) : 0;
    return region ? memory_resident_bytes(blocks->memory, region->start, end) : 0;
}
