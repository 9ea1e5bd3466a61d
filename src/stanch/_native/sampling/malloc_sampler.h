/* Sample what libraries take from malloc, through the preloaded shim. */
#pragma once

#include "sampling/live_samples.h"

/* NULL when the shim was not preloaded. */
extern Shim *foreign_shim;

/* Find the shim. Call before sampler_start(). */
void foreign_init(void);

void foreign_start(double samples_per_second);

/* Once this returns, no hook reads a Python frame again. Must come before the interpreter shuts
 * down, since that frees the state of threads that may still be running C code. */
void foreign_stop(void);

/* In the child of a fork: take no more samples, but keep hearing of frees, so that the samples are
 * still true if foreign_start() follows. */
void foreign_forked(void);

/* The mean interval in bytes, or 0 when malloc is not ours to see. */
uint64_t foreign_interval(void);

/* A new reference to the stack of a native call on this thread: the library, then the Python frames,
 * or on a thread that has none, those that started it. Needs the lock but not the GIL. */
StackId foreign_stack(Caller caller);

/* The same for a call that a signal handler may make, such as open(). The interrupted interpreter may
 * be half way through linking a frame, so there the frames are not read. */
StackId foreign_stack_unless_in_handler(Caller caller);

/* Record the next blocks that this thread allocates, each for its own size alone. */
void foreign_record_next(uint32_t count);

/* While this is on, the shim serves the thread's small requests itself. glibc would reserve 64 MiB of
 * address space at a thread's first malloc. Only the probe's own thread may turn it on. */
void foreign_avoid_malloc(bool is_on);

/* Keep what this thread allocates from being sampled here, until foreign_resume(). */
static inline ShimThread *foreign_pause(void)
{
    ShimThread *thread = foreign_shim ? foreign_shim->thread() : NULL;
    if (thread)
        thread->paused++;
    return thread;
}

static inline void foreign_resume(ShimThread *thread)
{
    if (thread)
        thread->paused--;
}
