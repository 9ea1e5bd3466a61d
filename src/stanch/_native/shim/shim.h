/* What the preloaded shim and the core share.
 *
 * The shim stands in front of libc for every library in the process, those loaded later too. It
 * knows nothing of Python and only passes calls on until the core gives it hooks.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define SHIM_VERSION 3
#define FILTER_SLOTS (1u << 18)

/* glibc may map a block this large on its own, where no walk of its heaps finds it, so every such
 * block is recorded. */
#define LARGE_BLOCK (128u << 10)

typedef struct {
    int64_t countdown; /* bytes until the next sample */
    float interval;    /* the mean that the countdown was drawn with; 0 before the first draw */
    uint32_t paused;   /* inside Python's allocator, whose blocks its own sampler counts */
    uint32_t origin;   /* the stack that started this thread */
    uint32_t certain;  /* how many of the next blocks are recorded whatever the interval */
    uint32_t avoids_malloc; /* its requests are served from a small buffer of the shim's, if they fit */
} ShimThread;

/* Where a call came from: its return address, and the C stack above it. */
typedef struct {
    const void *address;
    const void *stack;
} Caller;

typedef struct {
    void *(*function)(void *);
    void *argument;
} ThreadStart;

/* Each may be called on any thread, with or without the GIL, and must not allocate. */
typedef struct {
    void (*picked)(ShimThread *thread, const void *block, size_t size, Caller caller);
    void (*freeing)(const void *block);
    void (*mapped)(const void *start, size_t size, int flags, Caller caller);
    int (*unmapping)(const void *start, size_t size); /* returns the flags, or 0 if unknown */
    void (*opened)(int descriptor, Caller caller);
    void (*spawning)(void);
    ThreadStart (*starting_thread)(ThreadStart start, Caller caller);
    void (*thread_failed)(ThreadStart wrapped);
} ShimHooks;

typedef struct {
    int version;
    ShimThread *(*thread)(void);
    const ShimHooks *volatile hooks;
    uint8_t filter[FILTER_SLOTS]; /* sampled blocks per slot; zero spares a lookup on free */
} Shim;

static inline size_t filter_index(const void *block)
{
    return ((uintptr_t)block >> 4) % FILTER_SLOTS;
}
