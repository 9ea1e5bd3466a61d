/* The variables and the memory that last for one capture.
 *
 * A capture that is a copy takes them along when it ends. One that works in place leaves them in the
 * host, which must wipe them before the next capture of either kind.
 */
#pragma once

#include "common/pages.h"

/* Every static variable that a capture writes needs this mark, and starts at zero. */
#define SCRATCH __attribute__((section("stanch_scratch")))

/* In the capture process. These end the capture when there is no memory. */
void *scratch_new(size_t size);
void *scratch_resize(void *start, size_t size, size_t new_size);
void scratch_free(void *start, size_t size);

/* Of a capture in place. Safe in a signal handler. */
size_t scratch_resident_bytes(void);

/* In the host, once a capture in place has ended. */
void scratch_wipe(void);
