/* Total, for each path, the bytes that lie on pages which a forked process still shares (probe/shared_pages.h). */
#pragma once

#include "summary/paths.h"

typedef struct {
    /* A block's head is the part on its first page, or all of a block no larger than a page. Reference counts lie
     * in heads, so only a write to the data itself makes a copy of the rest of a block, its body. */
    uint64_t head_bytes, body_bytes;
} SharedBytes;

typedef struct {
    bool is_known; /* whether it is known which pages are shared */
    size_t page_bytes;
    Bitmap pages;
    Buffer by_node;
} Sharing;

/* Call this once, before the walk. From outside, it is never known. */
void sharing_begin(Sharing *sharing);

/* Call this only if `is_known`. */
void sharing_charge(Sharing *sharing, NodeId node, Address block, size_t size);

/* Return an array with the totals of each node's whole subtree. Call this once, after the walk. */
const SharedBytes *sharing_by_subtree(Sharing *sharing, const Paths *paths);
