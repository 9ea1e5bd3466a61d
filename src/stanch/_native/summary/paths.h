/* The tree of normalised paths, with totals per path. Capture process only.
 *
 * A node stands for every object that the walk reached by the same edges and that has the same
 * shape: all of `bot.sessions[*].messages` is one node. Edges that the tree leaves out, because
 * their target was reached first by another path, are counted as links between nodes.
 */
#pragma once

#include "heap/cpython/type_info.h"
#include "heap/tables.h"
#include "sampling/stacks.h"

/* Stored in checkpoints: _model/checkpoint.py has the same numbers. */
typedef enum {
    EDGE_ROOT,
    EDGE_ATTRIBUTE,
    EDGE_ITEM,
    EDGE_KEY,
    EDGE_NAMED_ITEM,
    EDGE_LOCAL,
    EDGE_CLOSURE,
    EDGE_CONTEXT_VARIABLE,
    EDGE_UNNAMED,
    EDGE_MEMBER_OF_ROOT,
} EdgeKind;

/* An edge is named by a str, by a C string, or not at all. */
typedef struct {
    const void *name;
    uint8_t kind;
    bool name_is_str;
} Edge;

static inline Edge edge_c(EdgeKind kind, const char *name)
{
    return (Edge){name, kind, false};
}

static inline Edge edge_str(EdgeKind kind, PyObject *name)
{
    return (Edge){name, kind, name != NULL};
}

#define ATTRIBUTE(name) edge_c(EDGE_ATTRIBUTE, name)
#define ITEM edge_c(EDGE_ITEM, NULL)
#define MEMBER_OF_ROOT edge_c(EDGE_MEMBER_OF_ROOT, NULL)
#define UNNAMED edge_c(EDGE_UNNAMED, NULL)

typedef uint32_t NodeId; /* 0 is the top of the tree */

typedef struct {
    const void *name;
    uint64_t bytes;   /* of these objects alone */
    uint64_t entries; /* items, or attributes, summed over the objects */
    uint64_t cap;     /* declared limits on entries, summed over the `capped` objects */
    NodeId parent;
    ShapeId shape;
    uint32_t count, capped;
    uint32_t folded; /* objects that came from a deeper turn of a chain */
    uint32_t doomed; /* weak references whose referent is garbage */
    uint8_t edge, depth, unnamed_children;
    bool name_is_str : 1, plural : 1;
    bool owns_more : 1; /* memory or descriptors outside the Python heap */
} Node;

typedef struct {
    Edge edge;
    NodeId source, target;
    uint64_t count;
} Link;

typedef struct {
    NodeId node; /* 0 when no object is known to own it */
    StackId stack;
    double amount;
} Tally;

/* Each becomes a section of the checkpoint. The comment says what its amounts are. */
typedef enum {
    SITES,       /* bytes from Python's allocator */
    PARKED,      /* threads or tasks that wait at the stack */
    RAISED,      /* tracebacks that end at the line */
    NATIVE,      /* bytes from malloc */
    DEVICE,      /* bytes on a GPU */
    PINNED,      /* free bytes right behind the node's blocks */
    MAPPINGS,    /* one mapping's resident bytes */
    THREADS,     /* one thread's resident stack */
    DESCRIPTORS, /* the number of a descriptor, perhaps closed since */
    SPAWNS,      /* when a process was about to start, in nanoseconds since boot */
    TALLY_KINDS,
} TallyKind;

extern Buffer nodes, links, tallies[TALLY_KINDS];
extern bool paths_truncated;

static inline Node *node_get(NodeId id)
{
    return &ITEMS(nodes, Node)[id];
}

static inline Edge node_edge(const Node *node)
{
    return (Edge){node->name, node->edge, node->name_is_str};
}

void paths_init(void);

/* The node for one more object of `shape` under `parent`. Where the path starts to repeat itself,
 * this is the ancestor that it repeats, which keeps a chain of any length to a few nodes. */
NodeId paths_enter(NodeId parent, Edge edge, ShapeId shape);

/* A node that groups others and stands for no object. */
NodeId paths_group(NodeId parent, const char *name);

uint64_t paths_total_bytes(void);

void paths_link(NodeId source, NodeId target, Edge edge);

/* Add to the row for this node and stack, or list a row of its own. */
void paths_tally(TallyKind kind, NodeId node, StackId stack, double amount);
void paths_list(TallyKind kind, NodeId node, StackId stack, double amount);

/* Add a block of memory to a node, and the block's site if it was sampled. */
void paths_charge(NodeId node, const void *block, size_t size);

/* The same for a block that CPython recycles through a free list. Its sample may date from an
 * earlier life, so it counts for little when the site is chosen. */
void paths_charge_recycled(NodeId node, const void *block, size_t size);
