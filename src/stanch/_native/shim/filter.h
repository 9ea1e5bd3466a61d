/* A set of sampled blocks that may also match other blocks. It lets nearly every free skip the table of samples.
 *
 * A free reads only `bits`. Reading `counts` would push the program's own data out of the CPU's cache. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FILTER_SLOTS (1u << 18)

typedef struct {
    uint64_t bits[FILTER_SLOTS / 64];
    uint8_t counts[FILTER_SLOTS];
} Filter;

static inline size_t filter_slot(const void *block)
{
    return ((uintptr_t)block >> 4) % FILTER_SLOTS;
}

static inline bool filter_may_have(const Filter *filter, const void *block)
{
    return filter->bits[filter_slot(block) / 64] >> filter_slot(block) % 64 & 1;
}

/* Count a block in or out. A count that reaches 255 stays there, since its true value is lost. */
static inline void filter_change(Filter *filter, const void *block, int change)
{
    size_t slot = filter_slot(block);
    uint8_t *count = &filter->counts[slot];
    if (*count != UINT8_MAX)
        *count = (uint8_t)(*count + change);
    uint64_t *word = &filter->bits[slot / 64], bit = (uint64_t)1 << slot % 64;
    *word = *count ? *word | bit : *word & ~bit;
}
