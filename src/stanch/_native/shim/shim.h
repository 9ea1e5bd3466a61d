/* The interface between the preloaded shim and the core (the extension module).
 *
 * The shim wraps libc's functions for every library in the process, including those loaded later. It knows
 * nothing of Python, and only passes calls on until the core gives it hooks. */
#pragma once

#include "filter.h"

#define SHIM_VERSION 7

/* Every block of this size or more is recorded, because glibc may give it a mapping of its own, where no walk of
 * malloc's heaps would find it. */
#define LARGE_BLOCK (128u << 10)

typedef struct {
    int64_t countdown; /* bytes until the next sample */
    float interval;    /* the mean bytes between samples when `countdown` was drawn; 0 before the first draw */
    uint32_t paused;   /* nonzero inside Python's allocator, whose blocks the Python sampler counts */
    uint32_t origin;   /* the id of the Python stack that started this thread */
    uint32_t certain;  /* how many of the next blocks are recorded regardless of the interval */
    uint32_t avoids_malloc; /* the thread's requests are served from the shim's own buffer, if they fit */
    uint32_t is_resizing;   /* the block that `picked` gets comes from realloc() */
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

/* Whether a call that opened a descriptor also made a file. */
typedef enum { CREATES_NOTHING, MAY_CREATE, CREATES } Creation;

/* The core's callbacks. Each may be called on any thread, with or without the GIL, and must not call malloc.
 * `picked` gets each block that is large or ends the countdown. `freeing` gets each block that `filter` matches.
 * `mapped` gets only anonymous mappings. `starting_thread` returns what the new thread should run instead, and
 * `thread_failed` gets that value back if the thread could not be created. `naming` comes before a rename or a
 * link, and `named` after it, with a `new_path` of NULL if it failed. */
typedef struct {
    void (*picked)(ShimThread *thread, const void *block, size_t size, Caller caller);
    void (*freeing)(const void *block);
    void (*mapped)(const void *start, size_t size, int flags, Caller caller);
    int (*unmapping)(const void *start, size_t size); /* returns the mapping's flags, or 0 if unknown */
    void (*opened)(int descriptor, Creation creation, Caller caller);
    void (*spawning)(void);
    ThreadStart (*starting_thread)(ThreadStart start, Caller caller);
    void (*thread_failed)(ThreadStart wrapped);
    void (*naming)(void);
    void (*named)(const char *old_path, int folder, const char *new_path);
} ShimHooks;

typedef struct {
    int version;
    ShimThread *(*thread)(void);
    const ShimHooks *volatile hooks;
    volatile int may_have_filter; /* the program has begun to put itself under seccomp */
    Filter filter;
} Shim;
