/* Memory straight from the kernel. These functions bypass malloc and the shim, so allocator hooks may call them. */
#pragma once

#include "common/base.h"

/* Return zeroed pages, or NULL if there is no memory. */
void *pages_new(size_t size);
void pages_free(void *start, size_t size);

/* Return the new address of the pages. On failure, return NULL and leave the pages as they were. */
void *pages_resize(void *start, size_t size, size_t new_size);

/* Whether the aligned word at `address` can be read. Makes one system call, and may change errno. */
bool pages_can_read(Address address);

typedef struct {
    void *start;
    size_t size;
} Pages;

/* Grow `pages` to at least `size` bytes, which may move them. Returns false when there is no memory. */
bool pages_fit(Pages *pages, size_t size);
