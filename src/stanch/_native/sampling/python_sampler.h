/* Sample the blocks that Python's own allocator hands out. */
#pragma once

#include "sampling/live_samples.h"

/* Wrap the allocators, or change the budget. Needs the GIL. */
void sampler_start(double samples_per_second);

/* Stop sampling. The hooks stay, since another tool may have wrapped them. */
void sampler_stop(void);

/* Bring the interval down if the program has gone quiet. Safe without the GIL. */
void sampler_adapt(void);

/* Make the next allocations likely to be sampled. */
void sampler_hurry(void);

/* Put the hooks back if another tool removed them, as tracemalloc.stop() does when tracing began
 * first. Frees were missed meanwhile, so the samples are dropped. Needs the GIL. */
void sampler_repair(void);

/* The mean interval in bytes, or 0 when the sampler is off. */
uint64_t sampler_interval(void);
uint64_t sampler_repairs(void);

/* An estimate of all that was ever allocated, which tells a busy program from an idle one. */
uint64_t sampler_allocated_bytes(void);
