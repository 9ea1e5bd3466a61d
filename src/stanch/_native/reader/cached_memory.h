/* The memory of another process, or of a core file, read through a cache of bounded size.
 *
 * A process is read through /proc/PID/mem. process_vm_readv() would be faster, but it pins the pages that it reads,
 * and since Linux 5.19 that gives a forked worker its own copy of each page that it shared. */
#pragma once

#include "target/memory.h"

/* The flags of a Segment. _runner/outside/reader.py has the same numbers. */
enum {
    SEGMENT_IS_DATA = 1,      /* private, writable and backed by no file */
    SEGMENT_IS_MAIN_HEAP = 2, /* may be the heap that brk() grows */
    SEGMENT_IS_OFF_LIMITS = 4, /* a device or shared memory, where a read might block or have an effect */
};

/* A mapping of the target. For a core, its bytes lie at `offset` in the core itself or in a library's file. */
typedef struct {
    uint64_t start, end, offset;
    int32_t descriptor;
    uint32_t flags;
} Segment;

typedef struct {
    const Segment *segments; /* in order of address */
    size_t segment_count;
    int memory_descriptor;  /* a process's /proc/PID/mem, or -1 for a core */
    int pagemap_descriptor; /* its /proc/PID/pagemap, or -1, in which case every page counts as resident */
} OutsideSource;

/* Set up `memory`, which must not move afterwards, and which `source` must outlive. The cache grows up to
 * `most_bytes`. A read aborts the capture with ESRCH once the process has ended. */
void cached_memory_open(Memory *memory, const OutsideSource *source, size_t most_bytes);

/* A core does not say which pages were resident, so take those that are not all zeros. Returns their bytes. */
uint64_t cached_memory_survey_core(const Memory *memory);
