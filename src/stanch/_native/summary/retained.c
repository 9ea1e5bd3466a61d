#include "summary/retained.h"

/* The first objects of a node all get clusters. After that, the chance falls as the node's count rises. */
#define UNSAMPLED_OBJECTS 4096
#define REFERENCE_LIMIT (1u << 22)
#define MOST_SWEEPS 64

/* The top of the tree and the groups under it stand for no object, so nothing is taken from them. */
#define GROUP_BITS 3u
#define MODULE_DEPTH 2

typedef struct {
    ClusterId source, target;
} Reference;

static Cluster *cluster_get(const Retained *retained, ClusterId id)
{
    return &ITEMS(retained->clusters, Cluster)[id];
}

void retained_init(Retained *retained, const Paths *paths)
{
    retained->paths = paths;
    PUSH(retained->clusters, Cluster)->retainers = UINT64_MAX;
}

/* A cluster is always retained by the nodes of its own objects. */
static uint64_t certain_retainers(const Cluster *cluster)
{
    return UINT64_MAX << cluster->depth | GROUP_BITS;
}

static unsigned common_depth(const Paths *paths, NodeId one, NodeId other)
{
    /* A parent's id is below its child's, so the higher id is never the ancestor. */
    while (one != other)
        if (one > other)
            one = node_get(paths, one)->parent;
        else
            other = node_get(paths, other)->parent;
    return node_get(paths, one)->depth;
}

/* A reference leaves the cluster only those retainers that lie above its source too, and that retain its source.
 * The second part is known only after the walk, so the reference is kept for that. */
static void add_reference(Retained *retained, ClusterId source, ClusterId target, unsigned common)
{
    Cluster *cluster = cluster_get(retained, target);
    cluster->retainers &= ~(UINT64_MAX << (common + 1)) | certain_retainers(cluster);
    if (source && source != target && source != cluster->last_source &&
        cluster->retainers != certain_retainers(cluster) && COUNT(retained->references, Reference) < REFERENCE_LIMIT) {
        cluster->last_source = source;
        *PUSH(retained->references, Reference) = (Reference){source, target};
    }
}

static ClusterId cluster_not_below(const Retained *retained, ClusterId id, unsigned depth)
{
    while (cluster_get(retained, id)->depth > depth)
        id = cluster_get(retained, id)->above;
    return id;
}

static bool is_code(Family family)
{
    return family == FAMILY_CLASS || family == FAMILY_FUNCTION || family == FAMILY_MODULE;
}

Owner retained_place(Retained *retained, Owner parent, NodeId node, NewObject object)
{
    const Node *placed = node_get(retained->paths, node);
    unsigned depth = placed->depth + object.is_small;
    /* An object in a chain may be folded into a node above its parent's cluster. */
    Owner plain = {node, cluster_not_below(retained, parent.cluster, depth)};
    /* A lone small object does not matter, and neither does whether a module retains its own classes and functions. */
    bool is_modules_code = depth == MODULE_DEPTH + 1 && is_code(shape_get(retained->paths->shapes, placed->shape)->family);
    if (object.references <= 1 || ((object.is_small || is_modules_code) && !placed->plural))
        return plain;

    uint64_t key = (uint64_t)node * 2 + object.is_small;
    bool is_crowded = placed->count > UNSAMPLED_OBJECTS, is_full = COUNT(retained->clusters, Cluster) == MAP_VALUE_LIMIT;
    if (is_crowded && !object.is_large && mix(0, address_key(object.address)) % placed->count >= UNSAMPLED_OBJECTS) {
        ClusterId latest = map_get(&retained->latest_by_node, key);
        if (latest)
            return (Owner){node, latest};
    }
    if (is_full)
        return plain;

    ClusterId id = (ClusterId)COUNT(retained->clusters, Cluster);
    ClusterId above = cluster_not_below(retained, plain.cluster, depth - 1);
    uint16_t unseen = object.is_leaf ? (uint16_t)MIN(object.references - 1, UINT16_MAX) : 0;
    *PUSH(retained->clusters, Cluster) =
        (Cluster){.retainers = UINT64_MAX, .node = node, .above = above, .unseen = unseen, .depth = depth};
    map_set(&retained->by_address, address_key(object.address), id);
    bitmap_add(&retained->undecided, object.address);
    if (is_crowded && !object.is_large)
        map_set(&retained->latest_by_node, key, id);
    add_reference(retained, parent.cluster, id, depth);
    return (Owner){node, id};
}

void retained_refer_to_undecided(Retained *retained, Owner source, Edge edge, Address object)
{
    ClusterId id = map_get(&retained->by_address, address_key(object));
    Cluster *cluster = cluster_get(retained, id);
    cluster->unseen -= cluster->unseen > 0;
    if (!source.node)
        return;
    unsigned common = common_depth(retained->paths, source.node, cluster->node);
    add_reference(retained, source.cluster, id, common);
    if (cluster->retainers == certain_retainers(cluster))
        bitmap_remove(&retained->undecided, object);
    if (common < cluster->depth && !cluster->has_alias && !node_get(retained->paths, cluster->node)->plural &&
        !is_code(node_shape(retained->paths, cluster->node)->family)) {
        cluster->has_alias = true;
        *PUSH(retained->aliases, Link) = (Link){edge, source.node, cluster->node, 1};
    }
}

void retained_charge_native(Retained *retained, Owner owner, uint64_t bytes)
{
    *(uint64_t *)buffer_item(&retained->native_bytes, owner.node, sizeof bytes) += bytes;
    retained_charge(retained, owner, bytes);
}

/* Pass losses on along the references. Most of them point the way that the walk went, so few sweeps are needed. */
static void spread_losses(Retained *retained)
{
    size_t count = COUNT(retained->references, Reference);
    bool has_changed = true;
    for (int sweep = 0; has_changed && sweep < MOST_SWEEPS; sweep++) {
        has_changed = false;
        for (size_t i = 0; i < count; i++) {
            Reference reference = ITEMS(retained->references, Reference)[sweep % 2 ? count - 1 - i : i];
            Cluster *target = cluster_get(retained, reference.target);
            uint64_t kept = cluster_get(retained, reference.source)->retainers | certain_retainers(target);
            has_changed |= (target->retainers & ~kept) != 0;
            target->retainers &= kept;
        }
    }
}

const Retention *retained_by_node(Retained *retained)
{
    const Paths *paths = retained->paths;
    map_clear(&retained->by_address);
    spread_losses(retained);
    buffer_clear(&retained->references);

    NodeId count = (NodeId)COUNT(paths->nodes, Node);
    Retention *result = scratch_new(count * sizeof *result);
    EACH(cluster, retained->clusters, Cluster) {
        uint64_t lost = ~(cluster->unseen ? certain_retainers(cluster) : cluster->retainers);
        for (NodeId id = cluster->node; lost && id; id = node_get(paths, id)->parent)
            if (lost >> node_get(paths, id)->depth & 1)
                result[id].lost_bytes += cluster->bytes;
    }
    for (NodeId id = (NodeId)COUNT(retained->native_bytes, uint64_t); id-- > 1;) {
        result[id].native_bytes += ITEMS(retained->native_bytes, uint64_t)[id];
        if (result[id].native_bytes)
            result[node_get(paths, id)->parent].native_bytes += result[id].native_bytes;
    }
    buffer_clear(&retained->clusters);
    return result;
}
