/* Record the stack that created each anonymous mapping, descriptor, thread and child process.
 *
 * Each table has a fixed size. Resources that do not fit are not recorded, so reports cannot say where they came
 * from. */
#pragma once

#include "sampling/live_samples.h"
#include "sampling/tmpfs_files.h"

#include <sys/mman.h>

#define MAPPING_LIMIT 32768
#define DESCRIPTOR_LIMIT 65536
#define THREAD_LIMIT 16384
#define SPAWN_LIMIT 2048

typedef struct {
    uintptr_t start, end;
    StackId stack;
    int flags;
    uint64_t born_ns;
} Mapping;

/* A shared mapping is not the process's own memory. The kernel counts it as a file in a tmpfs. */
static inline int64_t mapping_private_bytes(const Mapping *mapping)
{
    return mapping->flags & MAP_SHARED ? 0 : (int64_t)(mapping->end - mapping->start);
}

typedef struct {
    ThreadStart start;
    const void *stack_top; /* NULL until the thread runs */
    StackId stack;
    uint32_t next_free;
} Thread;

/* The start of a child process. Its PID is not known here, so it is matched to a process later by start time. */
typedef struct {
    uint64_t boot_ns;
    StackId stack;
} Spawn;

typedef struct {
    size_t mapping_count, descriptor_count, thread_count, spawn_count;
    Mapping mappings[MAPPING_LIMIT]; /* highest first, the order in which the kernel places them */
    StackId descriptors[DESCRIPTOR_LIMIT];
    uint64_t opened_here[DESCRIPTOR_LIMIT / 64]; /* a bit for each descriptor that did not come with a fork */
    Thread threads[THREAD_LIMIT];
    Spawn spawns[SPAWN_LIMIT]; /* a ring buffer, indexed by spawn_count */
} Resources;

/* NULL without the shim. Read it under live_samples_lock(), or in the capture process. */
extern Resources *resources;

bool resources_init(void);

static inline bool resources_opened_here(size_t descriptor)
{
    return resources->opened_here[descriptor / 64] >> descriptor % 64 & 1;
}

/* Call this in the child of a fork, where only the calling thread still exists, and every file is the parent's. */
void resources_after_fork(void);

/* These are hooks for the shim, and shim/shim.h describes them. Each takes the lock itself. */
void resources_mapped(const void *start, size_t size, int flags, Caller caller);
int resources_unmapping(const void *start, size_t size);
void resources_opened(int descriptor, Creation creation, Caller caller);
void resources_spawning(void);
ThreadStart resources_starting_thread(ThreadStart start, Caller caller);
void resources_thread_failed(ThreadStart wrapped);
