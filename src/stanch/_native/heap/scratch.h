/* Memory that lasts for one capture. It comes from the kernel, and is listed so that scratch_wipe() can unmap it. */
#pragma once

#include "common/scratch_wipe.h"

/* New memory is zeroed. These functions never return NULL: they abort the capture when there is no memory. */
void *scratch_new(size_t size);
void *scratch_resize(void *start, size_t size, size_t new_size);
void scratch_free(void *start, size_t size);

/* Return how much of this memory is resident. Valid only for a capture in place. Safe in a signal handler. */
size_t scratch_resident_bytes(void);
