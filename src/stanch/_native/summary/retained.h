/* Work out what each node retains: the bytes that would be freed if its objects were.
 *
 * A node's subtree holds what the walk reached there first. That is too much where something outside the subtree
 * also refers to an object in it. Only an object with several references can be in that position. Such an object,
 * with everything that it alone refers to, is a cluster, and shares one fate. So it is enough to keep the references
 * between clusters, and to find for each cluster which of the nodes above it every path passes through.
 *
 * A string or number may also have references that the walk never meets, as from a JSON parser's cache. Its count of
 * references shows them. For other objects the walk does not count exactly enough to tell.
 *
 * Where a node has many thousands of objects, only a sample of them get a cluster. Each of the others is counted in
 * the latest such cluster of its node. That bounds the memory, and makes the result an estimate. */
#pragma once

#include "summary/paths.h"

typedef uint32_t ClusterId; /* 0 is what the roots hold directly */

/* Where an object's bytes are counted. */
typedef struct {
    NodeId node;
    ClusterId cluster;
} Owner;

typedef struct {
    uint64_t bytes;
    uint64_t retainers;    /* bit N is set while the node at depth N above the cluster may retain it */
    NodeId node;
    ClusterId above;       /* the nearest cluster that it was reached through and that begins at a lesser depth */
    ClusterId last_source; /* of the latest reference that was kept */
    uint16_t unseen;       /* for a string or number: its references that the walk has not met */
    uint8_t depth;         /* of its first object; one more than the node's if that object has no node of its own */
    bool has_alias;
} Cluster;

typedef struct {
    const Paths *paths;
    Buffer clusters, references;
    Buffer aliases;      /* a Link for each object at a singular path that a second holder refers to */
    Buffer native_bytes; /* by node: what its objects own outside the Python heap */
    Map by_address, latest_by_node;
    Bitmap undecided; /* the first objects of the clusters that still have a retainer to lose */
} Retained;

typedef struct {
    uint64_t native_bytes, lost_bytes; /* of the node's whole subtree; what is lost is also held from elsewhere */
} Retention;

void retained_init(Retained *retained, const Paths *paths);

/* Return the owner of an object that the walk has just put at `node`, having come from `parent`. `is_small` says
 * that it has no node of its own, so `node` is its parent's. A large object is never left out of the sample. */
typedef struct {
    Address address;
    uint32_t references;
    bool is_leaf, is_small, is_large;
} NewObject;

Owner retained_place(Retained *retained, Owner parent, NodeId node, NewObject object);

void retained_refer_to_undecided(Retained *retained, Owner source, Edge edge, Address object);

/* Note a further reference to an object that the walk has reached before. Most such references change nothing. One
 * from garbage, which has a `source.node` of 0, is only counted. */
static inline void retained_refer(Retained *retained, Owner source, Edge edge, Address object)
{
    if (bitmap_has(&retained->undecided, object))
        retained_refer_to_undecided(retained, source, edge, object);
}

static inline void retained_charge(Retained *retained, Owner owner, uint64_t bytes)
{
    ITEMS(retained->clusters, Cluster)[owner.cluster].bytes += bytes;
}

void retained_charge_native(Retained *retained, Owner owner, uint64_t bytes);

/* Return an array with an item for each node. Call this once, after the walk. */
const Retention *retained_by_node(Retained *retained);
