/* The blocks that glibc's malloc has handed out, and the space between them. Capture process only.
 *
 * Found by walking the headers in malloc's heaps, which costs the host nothing. Under another
 * allocator there are no such heaps, and only large blocks and mappings are known.
 */
#pragma once

#include "common/compat.h"

typedef struct {
    const char *start; /* NULL when there is no block */
    size_t size;
} Block;

/* Resident bytes that the allocators hold but nothing uses. */
extern uint64_t malloc_free_bytes, pymalloc_free_bytes;

void blocks_survey(void);

/* The live block or anonymous mapping that `address` points into. */
Block blocks_find(const void *address);

/* The free bytes right after a block, which it keeps from being merged and returned. */
size_t blocks_free_after(Block block);

/* Resident bytes of the thread's stack that `address` lies in. */
size_t blocks_stack_size(const void *address);
