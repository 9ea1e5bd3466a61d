/* Remember where a random sample of Python's live blocks was allocated.
 *
 * Each byte has the same chance of being picked, so a block's weight is an unbiased estimate of
 * the bytes it stands for. The mean interval adapts to hold a budget of samples per second: a
 * quiet program is sampled densely, and a busy one pays no more.
 */
#pragma once

#include "stacks.h"

typedef struct {
    const void *block;
    uint64_t size;
    float weight;
    StackId stack : 31;
    uint32_t claimed : 1; /* set only in the capture process */
} Sample;

#define FILTER_SLOTS (1u << 18)
extern uint8_t sampler_filter[FILTER_SLOTS];

/* How many samples share this block's slot. Zero, the usual answer, spares a table lookup. */
static inline uint8_t *sampler_filter_slot(const void *block)
{
    return &sampler_filter[((uintptr_t)block >> 4) % FILTER_SLOTS];
}

/* Wrap the allocators, or change the budget. Needs the GIL. Returns false without memory. */
bool sampler_start(double samples_per_second);

/* Stop sampling. The hooks stay, since another tool may have wrapped them. */
void sampler_stop(void);

/* Bring the interval down if the program has gone quiet. Safe without the GIL. */
void sampler_adapt(void);

/* Make the next allocations likely to be sampled. */
void sampler_hurry(void);

/* Put the hooks back if another tool removed them, as tracemalloc.stop() does when tracing began
 * first. Frees were missed meanwhile, so the samples are dropped. Needs the GIL. */
void sampler_repair(void);

/* Held across a fork, so that the child sees whole tables. */
void sampler_lock(void);
void sampler_unlock(void);

/* These need the lock, or the capture process. */
Sample *sampler_find(const void *block);
Sample *sampler_slots(size_t *capacity);
uint64_t sampler_interval(void);
uint64_t sampler_repairs(void);
size_t sampler_resident_bytes(void);
