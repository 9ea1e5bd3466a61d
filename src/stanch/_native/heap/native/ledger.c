#include "heap/native/ledger.h"

#include "heap/runtime/guard.h"
#include "sampling/live_samples.h"

#define RECYCLED_WEIGHT_FACTOR (1.0 / 32)

/* From outside, a larger size is believed only if the block's start, middle and end can be read. */
#define LARGEST_TRUSTED_BYTES (1u << 20)

bool ledger_take(Ledger *ledger, NodeId node, Address block)
{
    if (!blocks_take(&ledger->blocks, block))
        return false;
    size_t hole = blocks_free_bytes_after(&ledger->blocks, block);
    if (hole)
        paths_tally(&ledger->summary->paths, PINNED, node, 0, (double)hole);
    return true;
}

static void tally_sample(Ledger *ledger, NodeId node, Sample *sample, double weight)
{
    Paths *paths = &ledger->summary->paths;
    sample->claimed = true;
    paths_tally(paths, SITES, node, sample->stack, weight);
    paths_tally(paths, AGES, node, 0, weight * (double)(ledger->summary->began_ns - sample->born_ns) / 1e6);
}

static bool is_believable(const Memory *memory, Address block, size_t size)
{
    return !(size >> POINTER_WIDTH) && memory_can_read(memory, block) && memory_can_read(memory, block + size / 2) &&
           memory_can_read(memory, block + size - 1);
}

static inline void charge(Ledger *ledger, Owner owner, Address block, size_t size, double weight_factor)
{
    Summary *summary = ledger->summary;
    if (UNLIKELY(size > LARGEST_TRUSTED_BYTES) && !IS_INSIDE && !is_believable(ledger->blocks.memory, block, size))
        guard_fail();
    /* pymalloc rounds sizes up to 16 bytes. Larger blocks come from malloc, which adds an 8-byte header first. */
    bool is_from_malloc = size > LARGEST_PYMALLOC_BLOCK;
    size_t rounded = (size + (is_from_malloc ? 8 : 0) + 15) & ~(size_t)15;
    node_get(&summary->paths, owner.node)->bytes += rounded;
    retained_charge(&summary->retained, owner, rounded);
    ledger->total_bytes += rounded;
    if (!IS_INSIDE) {
        /* Even a small block may be malloc's, as under PYTHONMALLOC=malloc, and must not count as native too. */
        if (bitmap_has(&ledger->blocks.starts, block))
            ledger_take(ledger, owner.node, block);
        return;
    }
    if (UNLIKELY(summary->sharing.is_known))
        sharing_charge(&summary->sharing, owner.node, block, size);
    if (is_from_malloc && block)
        ledger_take(ledger, owner.node, block);
    Sample *sample = python_sample((const void *)block);
    /* A block that was allocated while the Python sampler rested may have been sampled as malloc's. */
    if (is_from_malloc && !sample)
        sample = native_sample((const void *)block);
    if (UNLIKELY(sample) && !sample->claimed)
        tally_sample(ledger, owner.node, sample, sample->weight * weight_factor);
}

void ledger_charge(Ledger *ledger, Owner owner, Address block, size_t size)
{
    charge(ledger, owner, block, size, 1);
}

void ledger_charge_recycled(Ledger *ledger, Owner owner, Address block, size_t size)
{
    charge(ledger, owner, block, size, RECYCLED_WEIGHT_FACTOR);
}
