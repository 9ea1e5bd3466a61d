#include "heap/native/survey.h"

#include "heap/cpython/prefetch.h"
#include "heap/runtime/guard.h"
#include "sampling/malloc_sampler.h"
#include "sampling/resources.h"

/* The heaps of glibc's per-thread arenas are aligned to their largest size, and begin with a ThreadHeap header. */
#define THREAD_HEAP_SIZE ((Address)64 << 20)
#define FARTHEST_FIRST_CHUNK 4096
#define CHUNK_IS_MAPPED 2
#define SMALL_PAGE 4096
#define READ_AHEAD 2048

#define LARGEST_SEARCHED_REGION ((Address)256 << 30)

/* A chunk with a mapping of its own is looked for only this many pages into memory that is not recognised. */
#define MOST_UNKNOWN_PAGES 64

/* After a bad header, the next good one is looked for within this many bytes, and only this often in one heap. */
#define FARTHEST_REPAIR (1u << 20)
#define MOST_REPAIRS 256

typedef struct {
    Address arena, previous, size, protected_size;
} ThreadHeap;

typedef struct {
    uint32_t blocks_in_use, padding;
    Address free_block, next, previous;
    uint32_t arena, size_class, next_offset, last_offset;
} Pool;

typedef struct {
    Blocks *blocks;
    Summary *summary;
    const Memory *memory;
    size_t page_bytes;
    bool walks_heaps;
    Buffer main_heaps;
    Span region;           /* the part of a region that is still to be searched */
    size_t unknown_pages;  /* in a row, just before that part */
    Address window;        /* the first page that `present` describes */
    size_t window_pages;
    unsigned char present[4096];
} Survey;

static bool leads_to_end(const Memory *memory, Address chunk, Address end)
{
    for (int checked = 0; checked < 16; checked++, chunk += chunk_size(memory, chunk))
        if (!is_chunk(memory, chunk, end))
            return checked && chunk + 2 * SMALLEST_CHUNK > end;
    return true;
}

/* Return the first address within `reach` bytes from `start` on at which a chain of chunks begins, or 0. */
static Address find_chunk(const Memory *memory, Address start, Address end, size_t reach)
{
    for (Address chunk = start; chunk < MIN(start + reach, end); chunk += 16)
        if (leads_to_end(memory, chunk, end))
            return chunk;
    return 0;
}

/* Inside the program, the sampler has a list of the large blocks, and estimates the bytes that have no owner. */
static void add_block(Survey *survey, Address chunk, size_t size)
{
    Blocks *blocks = survey->blocks;
    bitmap_add(&blocks->starts, chunk + CHUNK_HEADER);
    if (IS_INSIDE)
        return;
    if (size >= LARGE_BLOCK)
        *PUSH(blocks->large_blocks, Span) = (Span){chunk + CHUNK_HEADER, chunk + size, false};
    blocks->unowned_bytes += (int64_t)blocks_weigh(blocks, chunk + CHUNK_HEADER, size - (size < LARGE_BLOCK ? 0 : 8));
}

static void add_hole(Survey *survey, Address previous, Address chunk, size_t size)
{
    bool is_small = size < 4 * survey->page_bytes;
    survey->summary->malloc_free_bytes += is_small ? size : memory_resident_bytes(survey->memory, chunk, chunk + size);
    if (previous && size >= SMALLEST_HOLE)
        bitmap_add(&survey->blocks->before_holes, previous + CHUNK_HEADER);
}

/* Record the live blocks and the free bytes of one heap. The first chunk is searched for, because its offset
 * depends on the glibc version. A bad header is left by a thread inside malloc, or by a heap that changes. */
static void walk_heap(Survey *survey, Span heap)
{
    const Memory *memory = survey->memory;
    Address chunk = find_chunk(memory, heap.start, heap.end, FARTHEST_FIRST_CHUNK);
    if (!chunk)
        return;
    *PUSH(survey->blocks->heaps, Span) = heap;
    survey->summary->knows_malloc = true;
    for (int repairs = 0; chunk && repairs < (IS_INSIDE ? 1 : MOST_REPAIRS); repairs++) {
        Address previous = 0, fetched = chunk;
        for (size_t size; is_chunk(memory, chunk, heap.end); previous = chunk, chunk += size) {
            size = MAX(chunk_size(memory, chunk), SMALLEST_CHUNK);
            if (IS_INSIDE && size < READ_AHEAD)
                for (fetched = MAX(fetched, chunk + size); fetched < chunk + size + READ_AHEAD; fetched += 64)
                    prefetch(fetched);
            if (is_free_chunk(memory, chunk, heap.end))
                add_hole(survey, previous, chunk, size);
            else
                add_block(survey, chunk, size);
        }
        memory_forget(memory, chunk, FARTHEST_REPAIR);
        chunk = IS_INSIDE ? 0 : find_chunk(memory, chunk, heap.end, FARTHEST_REPAIR);
    }
}

static void walk_main_heap(void *argument, size_t index)
{
    Survey *survey = argument;
    walk_heap(survey, ITEMS(survey->main_heaps, Span)[index]);
}

static bool is_present(Survey *survey, Address address)
{
    if ((address - survey->window) / survey->page_bytes >= survey->window_pages) {
        survey->window = address & ~(survey->page_bytes - 1);
        size_t pages = (survey->region.end - survey->window + survey->page_bytes - 1) / survey->page_bytes;
        survey->window_pages = MIN(pages, sizeof survey->present);
        if (!survey->memory->source->find_present(survey->memory, survey->window, survey->window_pages, survey->present))
            memset(survey->present, 0, sizeof survey->present);
    }
    return survey->present[(address - survey->window) / survey->page_bytes] & 1;
}

#define HEADER_WORD(survey, at, Struct, field) memory_search_word((survey)->memory, (at) + offsetof(Struct, field))

/* Each of the next three functions returns the size of what it recognises at `at`, or 0. */
static size_t try_thread_heap(Survey *survey, Address at)
{
    if (at % THREAD_HEAP_SIZE || !survey->walks_heaps)
        return 0;
    ThreadHeap heap = {HEADER_WORD(survey, at, ThreadHeap, arena), 0, HEADER_WORD(survey, at, ThreadHeap, size),
                       HEADER_WORD(survey, at, ThreadHeap, protected_size)};
    if (!heap.arena || heap.arena % THREAD_HEAP_SIZE > 64 || !heap.size || heap.size % SMALL_PAGE ||
        heap.size > heap.protected_size || heap.protected_size > THREAD_HEAP_SIZE)
        return 0;
    /* From outside, a heap may have grown since the regions were listed. */
    size_t size = MIN(heap.size, survey->region.end - at);
    walk_heap(survey, (Span){at, at + size, false});
    return size;
}

static size_t try_mapped_chunk(Survey *survey, Address at)
{
    if (IS_INSIDE || survey->unknown_pages >= MOST_UNKNOWN_PAGES ||
        memory_search_word(survey->memory, at))
        return 0;
    size_t size = memory_search_word(survey->memory, at + WORD_BYTES) - CHUNK_IS_MAPPED;
    if (!size || size % survey->page_bytes || size > survey->region.end - at)
        return 0;
    add_block(survey, at, size);
    return size;
}

static size_t try_pool(Survey *survey, Address at)
{
    if (at % POOL_BYTES || at + POOL_BYTES > survey->region.end)
        return 0;
    size_t size_class = HEADER_WORD(survey, at, Pool, arena) >> 32, block_size = (size_class + 1) * 16, resident = 0;
    if (size_class >= 32 || HEADER_WORD(survey, at, Pool, next_offset) >> 32 != POOL_BYTES - block_size)
        return 0;
    for (size_t part = 0; part < POOL_BYTES; part += SMALL_PAGE)
        resident += is_present(survey, at + part) ? SMALL_PAGE : 0;
    size_t used = (uint32_t)HEADER_WORD(survey, at, Pool, blocks_in_use) * block_size;
    survey->summary->pymalloc_free_bytes += resident - MIN(used, resident);
    if (!IS_INSIDE)
        bitmap_add(&survey->blocks->pools, page_key(at, POOL_BYTES));
    return POOL_BYTES;
}

static void search_region(void *argument)
{
    Survey *survey = argument;
    size_t step = IS_INSIDE ? POOL_BYTES : SMALL_PAGE;
    for (Address at; (at = (survey->region.start + step - 1) & ~(step - 1)) < survey->region.end;) {
        survey->region.start = at + step;
        size_t size = step;
        if (is_present(survey, at) && !(size = try_thread_heap(survey, at)) && !(size = try_pool(survey, at)))
            size = try_mapped_chunk(survey, at);
        survey->unknown_pages = size ? 0 : survey->unknown_pages + 1;
        survey->region.start = at + MAX(size, step);
    }
}

/* Adjacent regions are joined. The kernel splits a heap into several mappings if its parts differ in their flags,
 * as when glibc asks for huge pages for some of them. */
static void note_region(const Region *region, void *argument)
{
    Survey *survey = argument;
    if (!region->is_private_data || region->end - region->start > LARGEST_SEARCHED_REGION)
        return;
    *PUSH(survey->blocks->unjoined_regions, Span) = (Span){region->start, region->end, false};
    Buffer *spans = strcmp(region->path, "[heap]") == 0 ? &survey->main_heaps : &survey->blocks->data_regions;
    Span *last = spans->used ? &ITEMS(*spans, Span)[COUNT(*spans, Span) - 1] : NULL;
    if (last && last->end == region->start)
        last->end = region->end;
    else
        *PUSH(*spans, Span) = (Span){region->start, region->end, false};
}

static void add_recorded_blocks(Blocks *blocks)
{
    size_t capacity;
    const Sample *samples = live_samples_slots(&capacity);
    for (const Sample *each = samples; each != samples + capacity; each++)
        if (each->block && each->is_native && each->size >= LARGE_BLOCK)
            *PUSH(blocks->large_blocks, Span) = (Span){(Address)each->block, (Address)each->block + each->size, false};
    for (size_t i = 0; resources && i < resources->mapping_count; i++)
        *PUSH(blocks->large_blocks, Span) = (Span){resources->mappings[i].start, resources->mappings[i].end, true};
}

void survey_allocators(Blocks *blocks, Summary *summary)
{
    const Memory *memory = blocks->memory;
    Survey *survey = scratch_part(sizeof *survey);
    *survey = (Survey){.blocks = blocks, .summary = summary, .memory = memory, .page_bytes = (size_t)getpagesize(),
                       .walks_heaps = !IS_INSIDE || malloc_sampler_interval()};
    memory->source->each_region(memory, note_region, survey);
    uint64_t faults = guard_faults();
    if (survey->walks_heaps)
        guard_each(0, COUNT(survey->main_heaps, Span), walk_main_heap, survey);
    for (size_t i = 0; i < COUNT(blocks->data_regions, Span); i++) {
        survey->region = ITEMS(blocks->data_regions, Span)[i];
        survey->unknown_pages = survey->window_pages = 0;
        while (!guard_run(search_region, survey))
            continue;
    }
    if (IS_INSIDE)
        add_recorded_blocks(blocks);
    else
        guard_set_faults(faults); /* a running process unmaps memory all the time, and no object is lost by it */
    sort_by_first_word(blocks->heaps.data, COUNT(blocks->heaps, Span), sizeof(Span));
    sort_by_first_word(blocks->large_blocks.data, COUNT(blocks->large_blocks, Span), sizeof(Span));
}
