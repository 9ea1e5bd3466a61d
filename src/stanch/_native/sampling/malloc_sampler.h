/* Sample what libraries take from malloc, through the preloaded shim. */
#pragma once

#include "sampling/live_samples.h"

/* NULL when the shim was not preloaded. */
extern Shim *preloaded_shim;

/* Look for the shim, without which this sampler stays off. Call this before python_sampler_start(). */
void malloc_sampler_init(void);

void malloc_sampler_start(double samples_per_second);

/* Remove the hooks, so that none reads a Python frame again. Call this before the interpreter shuts down,
 * because shutdown frees the state of threads that may still be running C code. */
void malloc_sampler_stop(void);

/* Call this in the child of a fork. It stops taking samples but still tracks frees, so that the inherited
 * samples are correct if malloc_sampler_start() follows. */
void malloc_sampler_after_fork(void);

/* Return the mean number of bytes between samples, or 0 if the sampler is off or malloc bypasses the shim. */
uint64_t malloc_sampler_interval(void);

typedef enum { LIBRARY_ONLY, WITH_NATIVE_FRAMES } NativeDetail;

/* Return a new reference to the stack of a native call on this thread: the calling library, its native frames if
 * they are asked for, then the Python frames. A thread with no Python frames gets those that started it. Needs
 * live_samples_lock(), but not the GIL. */
StackId native_call_stack(Caller caller, NativeDetail detail);

/* Like native_call_stack(), for a call that a signal handler may make, such as open(). Inside a handler it does
 * not read the current frames, because the interrupted interpreter may be halfway through linking one. */
StackId native_call_stack_signal_safe(Caller caller, NativeDetail detail);

/* Whether this call may come from a signal handler that interrupted the interpreter while it linked a frame. */
bool may_have_interrupted_python(void);

/* Record each of the next few blocks that this thread allocates, with a weight of just its own size. Call this
 * when `opener` has opened a descriptor. A library usually allocates its handle next, so the object that owns those
 * blocks is the one that has the file. Needs live_samples_lock(). */
void malloc_sampler_record_handle(Caller opener);

/* While this is on, the shim serves the calling thread's small requests from its own buffer, because glibc would
 * reserve 64 MiB of address space at the thread's first malloc. Only the probe's own thread may turn it on. */
void malloc_sampler_avoid_malloc(bool is_on);

/* Stop sampling this thread's mallocs until the result is passed to malloc_sampler_resume(). Pauses nest. */
static inline ShimThread *malloc_sampler_pause(void)
{
    ShimThread *thread = preloaded_shim ? preloaded_shim->thread() : NULL;
    if (thread)
        thread->paused++;
    return thread;
}

static inline void malloc_sampler_resume(ShimThread *thread)
{
    if (thread)
        thread->paused--;
}
