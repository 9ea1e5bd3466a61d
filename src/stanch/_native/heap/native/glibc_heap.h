/* Find the blocks that glibc's malloc has handed out, and the free space between them.
 *
 * They are found by walking the chunk headers in malloc's heaps, so the program does no bookkeeping for this.
 * Another allocator has no such heaps, and then only large blocks and mappings are known. */
#pragma once

#include "common/compat.h"

typedef struct {
    const char *start; /* NULL when there is no block */
    size_t size;
} Block;

/* Resident bytes that the allocators hold but nothing uses. */
extern uint64_t malloc_free_bytes, pymalloc_free_bytes;

/* Walk the heaps and pymalloc's pools, and set the two totals above. Call this before the functions below. */
void glibc_heap_survey(void);

/* Return the live block or anonymous mapping that `address` points into. */
Block glibc_heap_find_block(const void *address);

/* Return the size of the free chunk right after a block. Free space at the top of a heap does not count. */
size_t glibc_heap_free_bytes_after(Block block);

/* Return the resident bytes of the thread stack whose top is at `address`. */
size_t glibc_heap_stack_bytes(const void *address);
