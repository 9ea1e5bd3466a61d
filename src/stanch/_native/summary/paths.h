/* The tree of normalised paths, with totals for each path. The walk fills it, and summary/writer.c stores it.
 *
 * A node stands for all the objects that the walk reached by the same edges and that have the same shape
 * (roughly, the same type): all of `bot.sessions[*].messages` is one node. A reference to an object that another
 * path reached first is not in the tree, and is counted as a link between two nodes. */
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
    uint64_t bytes;   /* of this node's objects, without their children */
    uint64_t entries; /* items, or attributes, summed over the objects */
    uint64_t cap;     /* declared limits on entries, summed over the `capped` objects */
    NodeId parent;
    ShapeId shape;
    uint32_t count, capped;
    uint32_t folded; /* objects from further down a chain, counted here to keep the tree shallow */
    uint32_t doomed; /* weak references whose referent is garbage */
    uint8_t edge, depth, unnamed_children;
    bool name_is_str : 1, plural : 1; /* plural: the path goes through a container's items or a chain */
    bool owns_resources : 1; /* its objects own memory or descriptors outside the Python heap */
} Node;

typedef struct {
    Edge edge;
    NodeId source, target;
    uint64_t count;
} Link;

typedef struct {
    NodeId node; /* 0 when no object is known to own the amount */
    StackId stack;
    double amount;
} Tally;

/* Each kind becomes a section of the checkpoint. The comments say what its amounts measure. */
typedef enum {
    SITES,       /* bytes from Python's allocator */
    AGES,        /* the same bytes, each times its age in milliseconds; these rows have no stack */
    PARKED,      /* threads or tasks that wait at the stack */
    RAISED,      /* tracebacks that end at the line */
    NATIVE,      /* bytes from malloc */
    DEVICE,      /* bytes on a GPU */
    PINNED,      /* free bytes right after the node's malloc blocks */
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

/* Count one more object of `shape` under `parent`, and return its node. Where the path starts to repeat itself,
 * that node is the ancestor which it repeats, so a chain of any length takes only a few nodes. */
NodeId paths_enter(NodeId parent, Edge edge, ShapeId shape);

/* Return the node with this name under `parent`, adding it if need be. It groups others and stands for no
 * object. */
NodeId paths_group(NodeId parent, const char *name);

uint64_t paths_total_bytes(void);

void paths_link(NodeId source, NodeId target, Edge edge);

/* paths_tally() adds to the row for this node and stack. paths_add_row() always starts a new row. */
void paths_tally(TallyKind kind, NodeId node, StackId stack, double amount);
void paths_add_row(TallyKind kind, NodeId node, StackId stack, double amount);

/* Add a block's bytes to a node. If the block was sampled, also tally the stack that allocated it. */
void paths_charge(NodeId node, const void *block, size_t size);

/* Like paths_charge(), for a block that CPython reuses through a free list. Its sample may have been taken for
 * an earlier object, so it gets little weight when the site is chosen. */
void paths_charge_recycled(NodeId node, const void *block, size_t size);
