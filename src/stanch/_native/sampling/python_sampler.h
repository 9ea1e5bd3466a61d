/* Sample the blocks that Python's own allocator hands out.
 *
 * The hooks cost a percent of CPU however few samples they take. So while the launcher says that the process is
 * calm, they are taken out, and the sampler rests. Memory still has only two ways in, and both are watched: each new
 * arena becomes a sample, and the blocks that pymalloc passes on to malloc are left to the malloc sampler. */
#pragma once

#include "sampling/live_samples.h"

/* Install the hooks if this is the first call, and start sampling with this budget. Needs the GIL. */
void python_sampler_start(double samples_per_second);

/* Stop sampling. The hooks stay installed, because another tool may have wrapped them since. */
void python_sampler_stop(void);

/* Sample more densely if the program has gone quiet. Safe without the GIL. */
void python_sampler_adapt(void);

/* The first function says whether the sampler should begin or end a rest. The second does that, and needs the GIL. */
bool python_sampler_must_switch(void);
void python_sampler_switch(void);
bool python_sampler_is_resting(void);

/* Go back to the smallest interval, so that one of the next allocations is likely to be sampled. Needs the GIL. */
void python_sampler_hurry(void);

/* Reinstall the hooks if another tool removed them, as tracemalloc.stop() does when tracing began before stanch.
 * Frees were missed meanwhile, so this drops all samples of Python's blocks. Needs the GIL. */
void python_sampler_repair(void);

/* Return the mean number of bytes between samples, or 0 if the sampler is off or resting. */
uint64_t python_sampler_interval(void);
uint64_t python_sampler_repair_count(void);

/* Estimate the bytes allocated so far, freed or not. The analysis uses this to tell a busy program from an idle
 * one. */
uint64_t python_sampler_allocated_bytes(void);
