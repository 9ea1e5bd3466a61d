#include "peaks/parts.h"

#include "sampling/live_samples.h"
#include "sampling/resources.h"

#define PARTS_LISTED 32
#define STRANDS_LISTED 512
/* Stacks are ranked by their share of the rise, to which older memory adds at this discount. */
#define WEIGHT_OF_OLD 0.25f

typedef struct {
    StackId stack;
    float score;
    int64_t bytes, risen_bytes, in_flight_bytes, mapped_bytes, largest_block, huge_bytes;
} Part;

typedef struct {
    StackId stack;
    uint64_t born_ns;
    int64_t bytes;
    const Sample *sample; /* NULL for a mapping */
} Block;

/* Each stack's score and, once the parts are chosen, minus its place among them. Both tables are zero between
 * calls. */
static float scores[STACK_LIMIT];
static float strand_bytes[STRAND_LIMIT];
static Part parts[PARTS_LISTED];

static struct {
    uint64_t rise_ns, units_ns;
    int64_t risen_bytes, strands_total;
    StackId highest_stack;
} pass;

static inline void each_block(void (*visit)(Block))
{
    size_t capacity;
    const Sample *slots = live_samples_slots(&capacity);
    for (const Sample *each = slots; each != slots + capacity; each++)
        if (each->block)
            visit((Block){each->stack, each->born_ns, (int64_t)each->weight, each});
    for (size_t i = 0; resources && i < resources->mapping_count; i++) {
        const Mapping *each = &resources->mappings[i];
        visit((Block){each->stack, each->born_ns, mapping_private_bytes(each), NULL});
    }
}

static void score_block(Block block)
{
    bool has_risen = block.born_ns >= pass.rise_ns;
    scores[block.stack] += (float)block.bytes * (has_risen ? 1 : WEIGHT_OF_OLD);
    pass.highest_stack = MAX(pass.highest_stack, block.stack);
    if (has_risen && block.sample)
        pass.risen_bytes += block.bytes;
    if (block.sample && (has_risen || block.born_ns >= pass.units_ns)) {
        pass.strands_total += block.bytes;
        strand_bytes[block.sample->strand] += (float)block.bytes;
    }
}

static size_t choose_parts(void)
{
    size_t count = 0;
    for (StackId stack = 0; stack <= pass.highest_stack; stack++) {
        float score = scores[stack];
        if (!score)
            continue;
        scores[stack] = 0;
        if (count == PARTS_LISTED && score <= parts[count - 1].score)
            continue;
        count += count < PARTS_LISTED;
        size_t place = count - 1;
        for (; place && parts[place - 1].score < score; place--)
            parts[place] = parts[place - 1];
        parts[place] = (Part){.stack = stack, .score = score};
    }
    for (size_t place = 0; place < count; place++)
        scores[parts[place].stack] = -1 - (float)place;
    return count;
}

static void tally_block(Block block)
{
    if (!scores[block.stack])
        return;
    Part *part = &parts[(size_t)(-1 - scores[block.stack])];
    part->bytes += block.bytes;
    part->in_flight_bytes += block.born_ns >= pass.units_ns ? block.bytes : 0;
    part->mapped_bytes += block.sample ? 0 : block.bytes;
    if (block.born_ns < pass.rise_ns)
        return;
    part->risen_bytes += block.bytes;
    /* A block that has grown through realloc() was not asked for at once. */
    int64_t size = block.sample && !block.sample->is_resized ? (int64_t)block.sample->size : 0;
    part->largest_block = MAX(part->largest_block, size);
    part->huge_bytes += size >= pass.risen_bytes / 8 ? size : 0;
}

void parts_add_rows(Rows *rows, uint64_t rise_ns, uint64_t units_ns)
{
    pass = (typeof(pass)){rise_ns, units_ns, 0, 0, 0};
    each_block(score_block);
    size_t count = choose_parts();
    each_block(tally_block);
    for (size_t strand = 0; strand < STRAND_LIMIT; strand++) {
        if (strand_bytes[strand] > (float)pass.strands_total / STRANDS_LISTED)
            rows_add(rows, "strand", NUMBERS((int64_t)strand_bytes[strand]), NO_PLACES);
        strand_bytes[strand] = 0;
    }
    for (const Part *part = parts; part < parts + count; part++) {
        scores[part->stack] = 0;
        rows_add(rows, "part",
                 NUMBERS(part->bytes, part->risen_bytes, part->in_flight_bytes, part->mapped_bytes,
                         part->largest_block, part->huge_bytes),
                 PLACES(part->stack));
    }
}
