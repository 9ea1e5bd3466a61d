#include "heap/native/ownership.h"

#include "heap/cpython/sizes.h"
#include "heap/runtime/guard.h"
#include "sampling/resources.h"
#include "target/objects.h"
#include "target/strings.h"

/* After this many words in a row that point to nothing known, the rest of a block is taken for numbers or text. */
#define MOST_MISSES 512
#define WORD_BUDGET ((uint64_t)32 << 20)
#define LARGEST_FIXED_TABLE (1u << 20)
#define LARGEST_CACHED_STRING 160
#define LARGEST_PREHEADER 32
#define LARGEST_ALIGNMENT 4096

/* A block that is waiting to be scanned. With a size of 0, `start` is just a word that may be a pointer. */
typedef struct __attribute__((packed)) {
    uint64_t start : POINTER_WIDTH, size : 32, node : 24, cluster : 24;
} Owned;

static const Target *target_of(const Ownership *ownership)
{
    return ownership->known->types->target;
}

static Paths *paths_of(const Ownership *ownership)
{
    return &ownership->ledger->summary->paths;
}

static void enqueue(Ownership *ownership, Owner owner, Address start, size_t size)
{
    *PUSH(ownership->queue, Owned) = (Owned){start, MIN(size, UINT32_MAX), owner.node, owner.cluster};
}

void ownership_follow(Ownership *ownership, Owner owner, Address word)
{
    if (may_be_pointer(word))
        enqueue(ownership, owner, word, 0);
}

void ownership_follow_last(Ownership *ownership, Owner owner, Address word)
{
    if (may_be_pointer(word))
        *PUSH(ownership->doubtful, Owned) = (Owned){word, 0, owner.node, owner.cluster};
}

void ownership_hint(Ownership *ownership, NodeId node, Address object)
{
    if (object % 16 == 0 && bitmap_has(&ownership->known->tracked, object) &&
        !bitmap_has(&ownership->known->visited, object) && !ownership_hinted_holder(ownership, object))
        map_set(&ownership->hints, address_key(object), node);
}

NodeId ownership_hinted_holder(const Ownership *ownership, Address object)
{
    return map_get(&ownership->hints, address_key(object));
}

NodeId ownership_held_from_c(const Ownership *ownership, Address object)
{
    return ownership->held_from_c.used && object % 16 == 0 ? map_get(&ownership->held_from_c, address_key(object)) : 0;
}

void ownership_note_descriptor(Ownership *ownership, NodeId node, int descriptor)
{
    if (descriptor >= 0 && descriptor < DESCRIPTOR_LIMIT)
        map_set(&ownership->descriptor_owners, (uint64_t)descriptor, node);
}

/* Tally a native sample, scaled up for malloc's header and rounding, which matter for a C library's tiny blocks. */
static void tally_sample(Paths *paths, NodeId node, Sample *sample)
{
    double chunk = (double)MAX((sample->size + 8 + 15) & ~(uint64_t)15, 32);
    sample->claimed = true;
    paths_tally(paths, NATIVE, node, sample->stack, sample->weight * chunk / (double)sample->size);
}

/* Inside the program, a block from Python's allocator that only C refers to is known by its sample, so charge its
 * weight. Returns false if `word` is no such block. */
static bool charge_python_sample(Ownership *ownership, Owner owner, Address word)
{
    Sample *sample = python_sample((const void *)word);
    /* Only a dict owns a table of keys, so a pointer to one is stale. That of the interned strings is large. */
    if (sample && !sample->claimed && (sample->size < 64 || keys_size(target_of(ownership), word) != sample->size)) {
        Address object = object_in_sample(ownership->known->types, sample);
        if (!object || apparent_references(target_of(ownership), object))
            ledger_charge(ownership->ledger, owner, word, (size_t)sample->weight);
    }
    return sample;
}

/* From outside, the object itself is recognised. Only a word that could be one is read, as each read may be slow. */
static bool note_held_object(Ownership *ownership, Owner owner, Address word, Block block)
{
    bool may_be_object = block.start ? word - block.start <= LARGEST_PREHEADER
                                     : bitmap_has(&ownership->ledger->blocks.pools, page_key(word, POOL_BYTES));
    if (word % 16 || !may_be_object || !looks_like_object(ownership->known, word))
        return false;
    const Target *target = target_of(ownership);
    const TypeInfo *info = type_info(ownership->known->types, type_of(target, word));
    if (block.start && word - block.start != info->preheader)
        return false;
    /* A struct that begins with a small number and the address of `str` passes for a string with a separate buffer. */
    bool is_odd_string = info->reader == READ_STR && info->is_leaf && !str_fields(target, word).is_compact;
    if (is_odd_string || object_size(target, word, info) > (block.start ? block.size : LARGEST_PYMALLOC_BLOCK))
        return false;
    *PUSH(ownership->held_objects, HeldObject) = (HeldObject){word, owner};
    return true;
}

/* Only a dict owns a table of keys, so a pointer to one is stale. That of the interned strings is large. */
static bool is_table_of_keys(const Ownership *ownership, Block block)
{
    return block.size >= LARGE_BLOCK && memory_search_word(&target_of(ownership)->memory, block.start) == 1 &&
           block.size - keys_size(target_of(ownership), block.start) <= LARGEST_ALIGNMENT;
}

static void own_block(Ownership *ownership, Owner owner, Block block, Address word)
{
    Ledger *ledger = ownership->ledger;
    enqueue(ownership, owner, block.start, block.size);
    /* A pointer into the middle of a mapping leads to one block of another allocator, not to its whole arena. */
    size_t bytes = block.is_mapping && word != block.start
                       ? 0
                       : blocks_weigh(&ledger->blocks, block.start, block.size + (block.is_mapping ? 0 : WORD_BYTES));
    retained_charge_native(&ledger->summary->retained, owner, bytes);
    if (!IS_INSIDE) {
        paths_tally(paths_of(ownership), NATIVE, owner.node, 0, (double)bytes);
        return;
    }
    if (block.start % 4096 == 0)
        map_set(&ownership->large_owners, address_key(block.start), owner.node);
    Sample *sample = native_sample((const void *)block.start);
    if (sample)
        tally_sample(paths_of(ownership), owner.node, sample);
}

/* Make `owner` the owner of the block at `word`, if the block has none. Returns false if nothing known is there. */
static bool follow(Ownership *ownership, Owner owner, Address word)
{
    if (bitmap_has(&ownership->known->visited, word)) {
        NodeId held = ownership_held_from_c(ownership, word);
        if (held)
            paths_link(paths_of(ownership), owner.node, held, HIDDEN);
        return true;
    }
    if (bitmap_has(&ownership->known->tracked, word)) {
        ownership_hint(ownership, owner.node, word);
        return true;
    }
    if (IS_INSIDE && charge_python_sample(ownership, owner, word))
        return true;
    Block block = blocks_find_untaken(&ownership->ledger->blocks, word);
    if (block.start && !block.size)
        return true;
    if (!IS_INSIDE && note_held_object(ownership, owner, word, block))
        return true;
    if (!IS_INSIDE && is_table_of_keys(ownership, block))
        return true;
    /* A large block attracts stale pointers, which lead anywhere in it. Its owner points at its beginning. */
    bool is_deep = block.start && block.size >= LARGE_BLOCK && !block.is_mapping && word - block.start > LARGEST_ALIGNMENT;
    if (is_deep) {
        if (bitmap_add(&ownership->doubted, block.start))
            ownership_follow_last(ownership, owner, block.start);
    } else if (block.start && ledger_take(ownership->ledger, owner.node, block.start))
        own_block(ownership, owner, block, word);
    return block.start;
}

static void scan(void *argument, size_t position)
{
    Ownership *ownership = argument;
    const Memory *memory = &target_of(ownership)->memory;
    Owned block = ITEMS(ownership->queue, Owned)[position];
    Owner owner = {block.node, block.cluster};
    Address start = block.start;
    if (!block.size && !follow(ownership, owner, start) && !IS_INSIDE &&
        blocks_is_foreign(&ownership->ledger->blocks, start))
        paths_tally(paths_of(ownership), FOREIGN, owner.node, 0, 1);
    /* A page-aligned block may be a mapping that is protected or only reserved, so its first page must be resident. */
    if (!block.size || ownership->words_read > WORD_BUDGET ||
        (start % 4096 == 0 && !memory_resident_bytes(memory, start, start + 1)))
        return;
    size_t index = 0;
    for (size_t misses = 0; index < block.size / WORD_BYTES && misses < MOST_MISSES; index++) {
        Address word = memory_search_word(memory, start + index * WORD_BYTES);
        misses = may_be_pointer(word) && follow(ownership, owner, word) ? 0 : misses + 1;
    }
    ownership->words_read += index;
}

static void take_doubtful(void *argument, size_t position)
{
    Ownership *ownership = argument;
    Owned each = ITEMS(ownership->doubtful, Owned)[position];
    Block block = blocks_find(&ownership->ledger->blocks, each.start);
    if (block.start && ledger_take(ownership->ledger, each.node, block.start))
        own_block(ownership, (Owner){each.node, each.cluster}, block, each.start);
}

void ownership_trace(Ownership *ownership)
{
    uint64_t faults = guard_faults();
    while (ownership->queue.used || ownership->doubtful.used) {
        for (size_t done = 0, count; done < (count = COUNT(ownership->queue, Owned)); done = count)
            guard_each(done, count, scan, ownership);
        ownership->queue.used = 0;
        guard_each(0, COUNT(ownership->doubtful, Owned), take_doubtful, ownership);
        ownership->doubtful.used = 0;
    }
    guard_set_faults(faults); /* faults on guard pages are expected here, and are not reported */
}

/* Mark the short strings that a native table points at as accounted for. JSON parsers cache such strings in a
 * table of fixed size, which is not a leak while it fills. A table that does grow shows up as native memory. */
static void claim_cached_strings(const Target *target, const Sample *table)
{
    for (size_t offset = 0; offset + WORD_BYTES <= table->size; offset += WORD_BYTES) {
        Address word = memory_search_word(&target->memory, (Address)table->block + offset);
        Sample *sample = may_be_pointer(word) ? python_sample((const void *)word) : NULL;
        if (sample && sample->size <= LARGEST_CACHED_STRING && sample->size >= target->layout.str.ascii_size &&
            IS_EXACTLY(target, word, str))
            sample->claimed = true;
    }
}

static void search_fixed_tables(void *ownership)
{
    size_t capacity, words = 0;
    const Sample *samples = live_samples_slots(&capacity);
    for (const Sample *each = samples; each != samples + capacity && words < WORD_BUDGET / 4; each++)
        if (each->block && each->is_native && each->size >= LARGE_BLOCK && each->size <= LARGEST_FIXED_TABLE) {
            claim_cached_strings(target_of(ownership), each);
            words += each->size / WORD_BYTES;
        }
}

void ownership_begin(Ownership *ownership)
{
    if (IS_INSIDE)
        guard_run(search_fixed_tables, ownership);
}

void ownership_finish(Ownership *ownership)
{
    ownership_trace(ownership);
    if (!IS_INSIDE) {
        paths_tally(paths_of(ownership), NATIVE, 0, 0, (double)MAX(ownership->ledger->blocks.unowned_bytes, 0));
        return;
    }
    size_t capacity;
    Sample *samples = live_samples_slots(&capacity);
    for (Sample *each = samples; each != samples + capacity; each++)
        if (each->block && each->is_native && !each->claimed)
            tally_sample(paths_of(ownership), 0, each);
}
