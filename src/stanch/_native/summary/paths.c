#include "summary/paths.h"

#define SHAPES_PER_NODE 24
/* Most nodes have few children, which were made just now and are in the CPU's cache. The index never is. */
#define CHAINED_CHILDREN 6
#define LINK_LIMIT (1u << 18)

void paths_init(Paths *paths, Shapes *shapes)
{
    paths->shapes = shapes;
    PUSH(paths->nodes, Node)->count = 1;
}

static uint64_t edge_hash(Edge edge)
{
    return mix(edge.kind + 1u, edge.name_kind == NAME_IS_STR ? edge.hash : edge.name);
}

static bool is_plural(Edge edge)
{
    return edge.kind == EDGE_ITEM || edge.kind == EDGE_KEY || edge.kind == EDGE_MEMBER_OF_ROOT ||
           (edge.kind == EDGE_ATTRIBUTE && !edge.name);
}

/* If a new child of `parent` would continue a chain, such as a linked list, return the ancestor to fold it into.
 * Otherwise return 0. A chain needs two ancestors with the same named edge and shape, or four if the edge has no
 * name, because dicts often nest a few deep without being a chain. At DEPTH_LIMIT everything folds. */
static NodeId repeated_ancestor(Paths *paths, NodeId parent, Edge edge, ShapeId shape)
{
    int repeats_needed = edge.name ? 2 : 4;
    uint64_t hash = edge_hash(edge);
    NodeId nearest = 0;
    for (NodeId id = parent; id; id = node_get(paths, id)->parent) {
        const Node *node = node_get(paths, id);
        if (node->shape != shape || edge_hash(node_edge(node)) != hash)
            continue;
        nearest = nearest ? nearest : id;
        if (--repeats_needed == 0)
            return nearest;
    }
    return node_get(paths, parent)->depth >= DEPTH_LIMIT ? (nearest ? nearest : parent) : 0;
}

static NodeId find_or_add(Paths *paths, NodeId parent, Edge edge, ShapeId shape)
{
    NodeId id = node_get(paths, parent)->chain;
    int chained = 0;
    for (; id; id = node_get(paths, id)->next_in_chain, chained++)
        if (node_get(paths, id)->shape == shape && edge_hash(node_edge(node_get(paths, id))) == edge_hash(edge))
            return id;
    uint64_t key = mix(edge_hash(edge), (uint64_t)parent << 32 | shape);
    if (node_get(paths, parent)->has_index && (id = map_get(&paths->child_index, key)))
        return id;
    if (COUNT(paths->nodes, Node) == MAP_VALUE_LIMIT) {
        paths->is_truncated = true;
        return parent;
    }
    ShapeId wildcard = shape_wildcard(paths->shapes, shape);
    bool counts_towards_limit = !edge.name && edge.kind != EDGE_MEMBER_OF_ROOT && shape != wildcard;
    if (counts_towards_limit && node_get(paths, parent)->unnamed_children == SHAPES_PER_NODE)
        return find_or_add(paths, parent, edge, wildcard);
    if (!(id = repeated_ancestor(paths, parent, edge, shape))) {
        id = (NodeId)COUNT(paths->nodes, Node);
        Node *node = PUSH(paths->nodes, Node), *above = node_get(paths, parent);
        above->unnamed_children += counts_towards_limit;
        bool is_module = shape_get(paths->shapes, shape)->family == FAMILY_MODULE;
        *node = (Node){.name = edge.name, .name_hash = edge.hash, .name_kind = edge.name_kind, .edge = edge.kind,
                       .parent = parent, .shape = shape, .depth = above->depth + 1,
                       .plural = above->plural || (is_plural(edge) && !is_module)};
        if (chained < CHAINED_CHILDREN) {
            node->next_in_chain = above->chain;
            return above->chain = id;
        }
    }
    node_get(paths, parent)->has_index = true;
    map_set(&paths->child_index, key, id);
    return id;
}

NodeId paths_enter(Paths *paths, NodeId parent, Edge edge, ShapeId shape)
{
    NodeId id = find_or_add(paths, parent, edge, shape);
    Node *node = node_get(paths, id);
    if (UNLIKELY(node->parent != parent)) {
        node->folded++;
        node->plural = true;
    }
    node->count++;
    return id;
}

NodeId paths_group(Paths *paths, NodeId parent, const char *name)
{
    NodeId id = find_or_add(paths, parent, edge_c(EDGE_ROOT, name), SHAPE_NONE);
    node_get(paths, id)->count = 1;
    return id;
}

void paths_link(Paths *paths, NodeId source, NodeId target, Edge edge)
{
    uint64_t key = mix(edge_hash(edge), (uint64_t)source << 32 | target);
    uint32_t number = map_get(&paths->link_index, key);
    if (!number) {
        if (COUNT(paths->links, Link) == LINK_LIMIT)
            return;
        *PUSH(paths->links, Link) = (Link){edge, source, target, 0};
        map_set(&paths->link_index, key, number = (uint32_t)COUNT(paths->links, Link));
    }
    ITEMS(paths->links, Link)[number - 1].count++;
}

void paths_add_row(Paths *paths, TallyKind kind, NodeId node, StackId stack, double amount)
{
    *PUSH(paths->tallies[kind], Tally) = (Tally){node, stack, amount};
    node_get(paths, node)->needs_row |= kind >= NATIVE;
}

void paths_tally(Paths *paths, TallyKind kind, NodeId node, StackId stack, double amount)
{
    uint64_t key = (uint64_t)node * STACK_LIMIT + stack;
    uint32_t number = map_get(&paths->tally_index[kind], key);
    if (number) {
        ITEMS(paths->tallies[kind], Tally)[number - 1].amount += amount;
    } else if (COUNT(paths->tallies[kind], Tally) + 1 < MAP_VALUE_LIMIT) {
        paths_add_row(paths, kind, node, stack, amount);
        map_set(&paths->tally_index[kind], key, (uint32_t)COUNT(paths->tallies[kind], Tally));
    }
}
