/* Find which pages a forked process still shares with its relatives.
 *
 * After a fork, a page stays shared until one of the processes writes to it and so gets its own copy. Resident
 * memory does not show that. A capture cannot find it out by itself, because a copy of the program shares every
 * page with the program. So the probe looks just before it starts a capture, when no earlier one is alive. */
#pragma once

#include "common/base.h"

/* Bit N of `mask` is set if the page with the number `first_page` + N is shared. */
typedef struct {
    uint64_t first_page, mask;
} SharedRun;

typedef struct {
    bool is_measured;
    uint64_t shared_bytes, private_bytes; /* resident memory that no file backs */
    SharedRun *runs;                      /* NULL if the kernel gave only the totals */
    size_t run_count;
} SharedPages;

extern SharedPages shared_pages;

/* Call this in the child of a fork. Only such a process is measured. */
void shared_pages_after_fork(void);

/* Fill in `shared_pages`. Needs live_samples_lock(). Does not call malloc, and is no point of cancellation. */
void shared_pages_measure(void);

/* Free what was measured, once the capture has its own copy or has ended. */
void shared_pages_release(void);
