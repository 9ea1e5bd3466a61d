#include "summary/sharing.h"

#include "probe/shared_pages.h"

void sharing_begin(Sharing *sharing)
{
    if (!IS_INSIDE)
        return;
    sharing->is_known = shared_pages.runs;
    sharing->page_bytes = (size_t)getpagesize();
    for (size_t i = 0; i < shared_pages.run_count; i++)
        for (uint64_t mask = shared_pages.runs[i].mask; mask; mask &= mask - 1)
            bitmap_add(&sharing->pages, page_key(shared_pages.runs[i].first_page + (uint64_t)__builtin_ctzll(mask), 1));
}

static SharedBytes *totals_of(Sharing *sharing, NodeId node)
{
    return buffer_item(&sharing->by_node, node, sizeof(SharedBytes));
}

void sharing_charge(Sharing *sharing, NodeId node, Address block, size_t size)
{
    int page_bits = __builtin_ctzll(sharing->page_bytes);
    for (Address at = block, next; at < block + size; at = next) {
        next = MIN(((at >> page_bits) + 1) << page_bits, block + size);
        if (!bitmap_has(&sharing->pages, page_key(at >> page_bits, 1)))
            continue;
        SharedBytes *totals = totals_of(sharing, node);
        *(at == block || size <= sharing->page_bytes ? &totals->head_bytes : &totals->body_bytes) += next - at;
    }
}

const SharedBytes *sharing_by_subtree(Sharing *sharing, const Paths *paths)
{
    for (NodeId id = (NodeId)COUNT(paths->nodes, Node); --id;) {
        SharedBytes own = *totals_of(sharing, id), *above = totals_of(sharing, node_get(paths, id)->parent);
        above->head_bytes += own.head_bytes;
        above->body_bytes += own.body_bytes;
    }
    return totals_of(sharing, 0);
}
