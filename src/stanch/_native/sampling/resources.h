/* Where each anonymous mapping, descriptor, thread and child process came from.
 *
 * The hooks are those of shim.h. Each table has a fixed size; past it, entries have no stack or are
 * left out, and show up as unexplained.
 */
#pragma once

#include "sampling/live_samples.h"

#define MAPPING_LIMIT 32768
#define DESCRIPTOR_LIMIT 65536
#define THREAD_LIMIT 16384
#define SPAWN_LIMIT 2048

typedef struct {
    uintptr_t start, end;
    StackId stack;
    int flags;
} Mapping;

typedef struct {
    ThreadStart start;
    const void *stack_top; /* NULL until it runs */
    StackId stack;
    uint32_t next_free;
} Thread;

/* Processes are matched to these by their start time, as their numbers are not known here. */
typedef struct {
    uint64_t boot_ns;
    StackId stack;
} Spawn;

typedef struct {
    size_t mapping_count, descriptor_count, thread_count, spawn_count;
    Mapping mappings[MAPPING_LIMIT]; /* highest first, the order in which the kernel places them */
    StackId descriptors[DESCRIPTOR_LIMIT];
    Thread threads[THREAD_LIMIT];
    Spawn spawns[SPAWN_LIMIT]; /* a ring */
} Resources;

/* NULL without the shim. Read it under the lock, or in the capture process. */
extern Resources *resources;

bool resources_init(void);

/* In the child of a fork, which has none of them. */
void resources_forget_other_threads(void);

void resources_mapped(const void *start, size_t size, int flags, Caller caller);
int resources_unmapping(const void *start, size_t size);
void resources_opened(int descriptor, Caller caller);
void resources_spawning(void);
ThreadStart resources_starting_thread(ThreadStart start, Caller caller);
void resources_thread_failed(ThreadStart wrapped);
