/* Memory straight from the kernel. It bypasses malloc and the shim, so it is safe anywhere. */
#pragma once

#include "common/compat.h"

/* Zeroed pages, or NULL. */
void *pages_new(size_t size);
void pages_free(void *start, size_t size);

/* The new place of the pages, or NULL if they had to stay as they were. */
void *pages_resize(void *start, size_t size, size_t new_size);

typedef struct {
    void *start;
    size_t size;
} Pages;

/* Grow `pages` to at least `size` bytes, which may move them. Returns false when there is no memory. */
bool pages_fit(Pages *pages, size_t size);
