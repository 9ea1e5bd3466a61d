#include "summary/sharing.h"

#include "probe/shared_pages.h"

SCRATCH bool sharing_is_known;

static SCRATCH Bitmap shared;
static SCRATCH Buffer by_node;
static SCRATCH int page_bits;

/* A Bitmap has a bit for every 16 bytes, so it takes a page's number as that many times 16. */
static const void *page_key(uint64_t page)
{
    return (const void *)(page << 4);
}

void sharing_begin(void)
{
    sharing_is_known = shared_pages.runs;
    page_bits = __builtin_ctz((unsigned)getpagesize());
    for (size_t i = 0; i < shared_pages.run_count; i++)
        for (uint64_t mask = shared_pages.runs[i].mask; mask; mask &= mask - 1)
            bitmap_add(&shared, page_key(shared_pages.runs[i].first_page + (uint64_t)__builtin_ctzll(mask)));
}

static Sharing *totals_of(NodeId node)
{
    if (node >= COUNT(by_node, Sharing))
        buffer_push(&by_node, (node + 1) * sizeof(Sharing) - by_node.used);
    return &ITEMS(by_node, Sharing)[node];
}

void sharing_charge(NodeId node, const void *block, size_t size)
{
    uintptr_t start = (uintptr_t)block, end = start + size;
    for (uintptr_t at = start, next; at < end; at = next) {
        next = Py_MIN(((at >> page_bits) + 1) << page_bits, end);
        if (!bitmap_has(&shared, page_key(at >> page_bits)))
            continue;
        Sharing *totals = totals_of(node);
        *(at == start || size <= (size_t)1 << page_bits ? &totals->head_bytes : &totals->body_bytes) += next - at;
    }
}

const Sharing *sharing_by_subtree(void)
{
    for (NodeId id = (NodeId)COUNT(nodes, Node); --id;) {
        Sharing own = *totals_of(id), *above = totals_of(node_get(id)->parent);
        above->head_bytes += own.head_bytes;
        above->body_bytes += own.body_bytes;
    }
    return totals_of(0);
}
