/* Memory that lasts for one capture. It comes from the kernel, and is listed so that scratch_wipe() can unmap it. */
#pragma once

#include "common/scratch_wipe.h"

/* New memory is zeroed. These functions never return NULL: they abort the capture when there is no memory. */
void *scratch_new(size_t size);
void *scratch_resize(void *start, size_t size, size_t new_size);
void scratch_free(void *start, size_t size);

/* Return a small piece that never moves and is never freed. A large heap needs thousands, so many share a mapping. */
void *scratch_part(size_t size);
