/* Total, for each path, the bytes that lie on pages which a forked process still shares (probe/shared_pages.h). */
#pragma once

#include "summary/paths.h"

typedef struct {
    /* A block's head is the part on its first page, or all of a block no larger than a page. Reference counts lie
     * in heads, so only a write to the data itself makes a copy of the rest of a block, its body. */
    uint64_t head_bytes, body_bytes;
} Sharing;

/* Whether it is known which pages are shared. */
extern bool sharing_is_known;

/* Call this once, before the walk. */
void sharing_begin(void);

/* Call this only if `sharing_is_known`. `block` is never dereferenced. */
void sharing_charge(NodeId node, const void *block, size_t size);

/* Return an array with the totals of each node's whole subtree. Call this once, after the walk. */
const Sharing *sharing_by_subtree(void);
