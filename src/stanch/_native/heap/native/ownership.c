#include "heap/native/ownership.h"

#include "common/regions.h"
#include "heap/clone.h"
#include "heap/cpython/threads.h"
#include "heap/native/glibc_heap.h"
#include "heap/unreached.h"
#include "heap/walk.h"
#include "sampling/resources.h"

#include <sys/mman.h>

/* After this many words in a row that point to nothing known, the rest of a block is taken for numbers or text. */
#define MOST_MISSES 512
#define WORD_BUDGET ((uint64_t)32 << 20)
#define SMALLEST_HOLE 1024
#define LARGEST_FIXED_TABLE (1u << 20)
#define LARGEST_CACHED_STRING 160

/* A block that is waiting to be scanned. With a size of 0, `start` is just a word that may be a pointer. */
typedef struct __attribute__((packed)) {
    const char *start;
    uint32_t size;
    NodeId node;
} Owned;

SCRATCH uint64_t shared_resident_bytes;

static SCRATCH Bitmap taken;
static SCRATCH Buffer queue;
static SCRATCH Map descriptor_owners, large_owners;
static SCRATCH size_t next;
static SCRATCH uint64_t words_read;

static bool take(NodeId node, Block block)
{
    if (!bitmap_add(&taken, block.start))
        return false;
    size_t hole = glibc_heap_free_bytes_after(block);
    if (hole >= SMALLEST_HOLE)
        paths_tally(PINNED, node, 0, (double)hole);
    return true;
}

/* Tally a native sample, scaled up for malloc's header and rounding, which matter for a C library's tiny blocks. */
static void tally_native(NodeId node, Sample *sample)
{
    double chunk = (double)Py_MAX((sample->size + 8 + 15) & ~(uint64_t)15, 32);
    sample->claimed = true;
    paths_tally(NATIVE, node, sample->stack, sample->weight * chunk / (double)sample->size);
}

/* Make `node` the owner of the block at `word`, if the block has none. Returns false if nothing known is there. */
static bool follow(NodeId node, const void *word)
{
    if (bitmap_has(&visited, word))
        return true;
    if (bitmap_has(&tracked, word)) {
        walk_hint(node, (PyObject *)word);
        return true;
    }
    /* A block from Python's allocator that only C refers to is known only by its sample, so charge its weight. */
    Sample *sample = python_sample(word);
    if (sample && !sample->claimed && !is_on_free_list(sample))
        paths_charge(node, word, (size_t)sample->weight);
    Block block = sample ? (Block){0} : glibc_heap_find_block(word);
    if (!block.start || !take(node, block))
        return block.start || sample;
    *PUSH(queue, Owned) = (Owned){block.start, (uint32_t)Py_MIN(block.size, UINT32_MAX), node};
    if ((uintptr_t)block.start % 4096 == 0)
        map_set(&large_owners, address_key(block.start), node);
    if (native_filter && native_filter[filter_index(block.start)] && (sample = live_samples_find(block.start)) &&
        sample->is_native)
        tally_native(node, sample);
    return true;
}

void ownership_follow(NodeId node, const void *word)
{
    if ((uintptr_t)word >= 0x10000 && !((uintptr_t)word >> POINTER_WIDTH))
        *PUSH(queue, Owned) = (Owned){word, 0, node};
}

void ownership_exclude(NodeId node, const void *block)
{
    if (block)
        take(node, (Block){block, 0});
}

/* Whether a block is worth scanning. A page-aligned block may be a mapping that is protected or only reserved,
 * so its first page must be resident. */
static bool is_readable(Owned block)
{
    return (uintptr_t)block.start % 4096 || resident_bytes_in((uintptr_t)block.start, (uintptr_t)block.start + 1);
}

static SEARCHES_MEMORY void scan_queue(void)
{
    while (next < COUNT(queue, Owned)) {
        Owned block = ITEMS(queue, Owned)[next++];
        if (!block.size)
            follow(block.node, block.start);
        if (!block.size || words_read > WORD_BUDGET || !is_readable(block))
            continue;
        const void *const *words = (const void *const *)block.start;
        size_t index = 0;
        for (size_t misses = 0; index < block.size / sizeof *words && misses < MOST_MISSES; index++)
            misses = (uintptr_t)words[index] >= 0x10000 && follow(block.node, words[index]) ? 0 : misses + 1;
        words_read += index;
    }
}

void ownership_trace(void)
{
    uint64_t faults = clone_faults();
    while (!clone_guarded(scan_queue))
        continue;
    clone_set_faults(faults); /* faults on guard pages are expected here, and are not reported */
    queue.used = next = 0;
}

void ownership_note_descriptor(NodeId node, int descriptor)
{
    if (descriptor >= 0 && descriptor < DESCRIPTOR_LIMIT)
        map_set(&descriptor_owners, (uint64_t)descriptor, node);
}

/* Mark the short strings that a native table points at as accounted for. JSON parsers cache such strings in a
 * table of fixed size, which is not a leak while it fills. A table that does grow shows up as native memory. */
static SEARCHES_MEMORY void claim_cached_strings(const Sample *table)
{
    const void *const *words = table->block;
    for (size_t i = 0; i < table->size / sizeof *words; i++) {
        Sample *sample = (uintptr_t)words[i] >> POINTER_WIDTH ? NULL : python_sample(words[i]);
        if (sample && sample->size <= LARGEST_CACHED_STRING && sample->size >= sizeof(PyASCIIObject) &&
            Py_IS_TYPE((PyObject *)sample->block, &PyUnicode_Type))
            sample->claimed = true;
    }
    words_read += table->size / sizeof *words;
}

static void search_fixed_tables(void)
{
    size_t capacity;
    const Sample *samples = live_samples_slots(&capacity);
    for (const Sample *each = samples; each != samples + capacity && words_read < WORD_BUDGET / 4; each++)
        if (each->block && each->is_native && each->size >= LARGE_BLOCK && each->size <= LARGEST_FIXED_TABLE)
            claim_cached_strings(each);
}

void ownership_begin(void)
{
    clone_guarded(search_fixed_tables);
    words_read = 0;
}

static void tally_unowned_samples(void)
{
    size_t capacity;
    Sample *samples = live_samples_slots(&capacity);
    for (Sample *each = samples; each != samples + capacity; each++)
        if (each->block && each->is_native && !each->claimed)
            tally_native(0, each);
}

static void list_resources(void)
{
    for (const Mapping *each = resources->mappings; each != resources->mappings + resources->mapping_count; each++) {
        size_t resident = resident_bytes_in(each->start, each->end);
        shared_resident_bytes += each->flags & MAP_SHARED ? resident : 0;
        paths_add_row(MAPPINGS, map_get(&large_owners, address_key((void *)each->start)), each->stack,
                      (double)resident);
    }
    for (const Thread *each = resources->threads; each != resources->threads + resources->thread_count; each++)
        if (each->stack_top)
            paths_add_row(THREADS, threads_node(each->stack_top), each->stack,
                          (double)glibc_heap_stack_bytes(each->stack_top));
    for (size_t descriptor = 0; descriptor < resources->descriptor_count; descriptor++)
        paths_add_row(DESCRIPTORS, map_get(&descriptor_owners, descriptor), resources->descriptors[descriptor],
                      (double)descriptor);
    for (size_t i = 0; i < Py_MIN(resources->spawn_count, SPAWN_LIMIT); i++)
        paths_add_row(SPAWNS, 0, resources->spawns[i].stack, (double)resources->spawns[i].boot_ns);
}

void ownership_finish(void)
{
    ownership_trace();
    tally_unowned_samples();
    if (resources)
        list_resources();
}
