#include "summary/paths.h"

#include "heap/native/ownership.h"
#include "probe/control.h"
#include "sampling/live_samples.h"
#include "summary/sharing.h"

#define DEPTH_LIMIT 40
#define SHAPES_PER_NODE 24
#define LINK_LIMIT (1u << 18)
#define RECYCLED_WEIGHT_FACTOR (1.0 / 32)

SCRATCH Buffer nodes, links, tallies[TALLY_KINDS];
SCRATCH bool paths_truncated;

static SCRATCH Map child_index, link_index, tally_index[TALLY_KINDS];
static SCRATCH uint64_t began_ns;

void paths_init(void)
{
    began_ns = now_ns();
    PUSH(nodes, Node)->count = 1;
}

static uint64_t edge_hash(Edge edge)
{
    uint64_t name = edge.name_is_str ? (uint64_t)((const PyASCIIObject *)edge.name)->hash : (uintptr_t)edge.name;
    return mix(edge.kind + 1u, name);
}

static bool is_plural(Edge edge)
{
    return edge.kind == EDGE_ITEM || edge.kind == EDGE_KEY || edge.kind == EDGE_MEMBER_OF_ROOT ||
           (edge.kind == EDGE_ATTRIBUTE && !edge.name);
}

/* If a new child of `parent` would continue a chain, such as a linked list, return the ancestor to fold it into.
 * Otherwise return 0. A chain needs two ancestors with the same named edge and shape, or four if the edge has no
 * name, because dicts often nest a few deep without being a chain. At DEPTH_LIMIT everything folds. */
static NodeId repeated_ancestor(NodeId parent, Edge edge, ShapeId shape)
{
    int repeats_needed = edge.name ? 2 : 4;
    uint64_t hash = edge_hash(edge);
    NodeId nearest = 0;
    for (NodeId id = parent; id; id = node_get(id)->parent) {
        const Node *node = node_get(id);
        if (node->shape != shape || edge_hash(node_edge(node)) != hash)
            continue;
        nearest = nearest ? nearest : id;
        if (--repeats_needed == 0)
            return nearest;
    }
    return node_get(parent)->depth >= DEPTH_LIMIT ? (nearest ? nearest : parent) : 0;
}

static NodeId find_or_add(NodeId parent, Edge edge, ShapeId shape)
{
    uint64_t key = mix(edge_hash(edge), (uint64_t)parent << 32 | shape);
    NodeId id = map_get(&child_index, key);
    if (LIKELY(id))
        return id;
    if (COUNT(nodes, Node) == MAP_VALUE_LIMIT) {
        paths_truncated = true;
        return parent;
    }
    bool counts_towards_limit = !edge.name && edge.kind != EDGE_MEMBER_OF_ROOT && shape != shape_wildcard(shape);
    if (counts_towards_limit && node_get(parent)->unnamed_children == SHAPES_PER_NODE)
        return find_or_add(parent, edge, shape_wildcard(shape));
    if (!(id = repeated_ancestor(parent, edge, shape))) {
        id = (NodeId)COUNT(nodes, Node);
        Node *node = PUSH(nodes, Node), *above = node_get(parent);
        above->unnamed_children += counts_towards_limit;
        *node = (Node){.name = edge.name, .name_is_str = edge.name_is_str, .edge = edge.kind,
                       .parent = parent, .shape = shape, .depth = above->depth + 1,
                       .plural = above->plural || (is_plural(edge) && shape_get(shape)->family != FAMILY_MODULE)};
    }
    map_set(&child_index, key, id);
    return id;
}

NodeId paths_enter(NodeId parent, Edge edge, ShapeId shape)
{
    NodeId id = find_or_add(parent, edge, shape);
    Node *node = node_get(id);
    if (UNLIKELY(node->parent != parent)) {
        node->folded++;
        node->plural = true;
    }
    node->count++;
    return id;
}

NodeId paths_group(NodeId parent, const char *name)
{
    NodeId id = find_or_add(parent, edge_c(EDGE_ROOT, name), SHAPE_NONE);
    node_get(id)->count = 1;
    return id;
}

uint64_t paths_total_bytes(void)
{
    uint64_t total = 0;
    for (NodeId id = 0; id < COUNT(nodes, Node); id++)
        total += node_get(id)->bytes;
    return total;
}

void paths_link(NodeId source, NodeId target, Edge edge)
{
    uint64_t key = mix(edge_hash(edge), (uint64_t)source << 32 | target);
    uint32_t number = map_get(&link_index, key);
    if (!number) {
        if (COUNT(links, Link) == LINK_LIMIT)
            return;
        *PUSH(links, Link) = (Link){edge, source, target, 0};
        map_set(&link_index, key, number = (uint32_t)COUNT(links, Link));
    }
    ITEMS(links, Link)[number - 1].count++;
}

void paths_add_row(TallyKind kind, NodeId node, StackId stack, double amount)
{
    *PUSH(tallies[kind], Tally) = (Tally){node, stack, amount};
    node_get(node)->owns_resources |= kind >= NATIVE;
}

void paths_tally(TallyKind kind, NodeId node, StackId stack, double amount)
{
    uint64_t key = (uint64_t)node * STACK_LIMIT + stack;
    uint32_t number = map_get(&tally_index[kind], key);
    if (number) {
        ITEMS(tallies[kind], Tally)[number - 1].amount += amount;
    } else if (COUNT(tallies[kind], Tally) + 1 < MAP_VALUE_LIMIT) {
        paths_add_row(kind, node, stack, amount);
        map_set(&tally_index[kind], key, (uint32_t)COUNT(tallies[kind], Tally));
    }
}

static inline void charge(NodeId node, const void *block, size_t size, double weight_factor)
{
    /* pymalloc rounds sizes up to 16 bytes. Larger blocks come from malloc, which adds an 8-byte header first. */
    bool is_from_malloc = size > 512;
    node_get(node)->bytes += (size + (is_from_malloc ? 8 : 0) + 15) & ~(size_t)15;
    if (UNLIKELY(sharing_is_known))
        sharing_charge(node, block, size);
    if (is_from_malloc)
        ownership_exclude(node, block);
    Sample *sample = python_sample(block);
    if (UNLIKELY(sample) && !sample->claimed) {
        sample->claimed = true;
        paths_tally(SITES, node, sample->stack, sample->weight * weight_factor);
        paths_tally(AGES, node, 0, sample->weight * weight_factor * (double)(began_ns - sample->born_ns) / 1e6);
    }
}

void paths_charge(NodeId node, const void *block, size_t size)
{
    charge(node, block, size, 1);
}

void paths_charge_recycled(NodeId node, const void *block, size_t size)
{
    charge(node, block, size, RECYCLED_WEIGHT_FACTOR);
}
