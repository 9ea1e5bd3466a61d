/* The tree of normalised paths, with totals for each path. The walk fills it, and summary/writer.c stores it.
 *
 * A node stands for all the objects that the walk reached by the same edges and that have the same shape
 * (roughly, the same type): all of `bot.sessions[*].messages` is one node. A reference to an object that another
 * path reached first is not in the tree, and is counted as a link between two nodes. */
#pragma once

#include "sampling/stacks.h"
#include "summary/shapes.h"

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
    EDGE_HIDDEN, /* only in links: a pointer in C memory, to an object whose holder the collector does not know */
} EdgeKind;

/* Where the text of an edge's name lies: in stanch's own code, or in a str or a C string of the target. */
typedef enum { NAME_IS_OURS, NAME_IS_STR, NAME_IS_C_STRING } NameKind;

typedef struct {
    Address name;  /* 0 for an edge without a name */
    uint32_t hash; /* of a str, so that equal names match, and so that the writer can tell if the str has gone */
    uint8_t kind, name_kind;
} Edge;

static inline Edge edge_c(EdgeKind kind, const char *name)
{
    return (Edge){(Address)name, 0, kind, NAME_IS_OURS};
}

/* `name` may be 0. */
static inline Edge edge_str(const Target *target, EdgeKind kind, Address name)
{
    return name ? (Edge){name, (uint32_t)WORD(target, name, str.hash), kind, NAME_IS_STR} : edge_c(kind, NULL);
}

#define ATTRIBUTE(name) edge_c(EDGE_ATTRIBUTE, name)
#define HIDDEN edge_c(EDGE_HIDDEN, NULL)
#define ITEM edge_c(EDGE_ITEM, NULL)
#define MEMBER_OF_ROOT edge_c(EDGE_MEMBER_OF_ROOT, NULL)
#define UNNAMED edge_c(EDGE_UNNAMED, NULL)

typedef uint32_t NodeId; /* 0 is the top of the tree */

typedef struct {
    Address name;
    uint64_t bytes;   /* of this node's objects, without their children */
    uint64_t entries; /* items, or attributes, summed over the objects */
    uint64_t cap;     /* declared limits on entries, summed over the `capped` objects */
    NodeId parent;
    NodeId chain, next_in_chain; /* the node's first few children are chained, and the rest are in `child_index` */
    ShapeId shape;
    uint32_t count, capped;
    uint32_t folded; /* objects from further down a chain, counted here to keep the tree shallow */
    uint32_t doomed; /* weak references whose referent is garbage */
    uint32_t name_hash;
    uint8_t edge, depth, unnamed_children;
    uint8_t name_kind : 2;
    bool plural : 1;         /* the path goes through a container's items or a chain */
    bool needs_row : 1;      /* however small it is, as when its objects own descriptors */
    bool has_index : 1;      /* `child_index` has entries for it */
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
    FOREIGN,     /* pointers into memory that neither malloc nor pymalloc manages; only from outside */
    SMALL_VIEWS, /* views that show at most a quarter of their buffer; these rows have no stack */
    EXPIRIES,    /* the milliseconds after which an object says that its entries expire; no stack either */
    TALLY_KINDS,
} TallyKind;

typedef struct {
    Shapes *shapes;
    Buffer nodes, links, tallies[TALLY_KINDS];
    Map child_index, link_index, tally_index[TALLY_KINDS];
    bool is_truncated;
} Paths;

/* No node is deeper than this. */
#define DEPTH_LIMIT 40

static inline Node *node_get(const Paths *paths, NodeId id)
{
    return &ITEMS(paths->nodes, Node)[id];
}

static inline Edge node_edge(const Node *node)
{
    return (Edge){node->name, node->name_hash, node->edge, node->name_kind};
}

static inline const Shape *node_shape(const Paths *paths, NodeId id)
{
    return shape_get(paths->shapes, node_get(paths, id)->shape);
}

void paths_init(Paths *paths, Shapes *shapes);

/* Count one more object of `shape` under `parent`, and return its node. Where the path starts to repeat itself,
 * that node is the ancestor which it repeats, so a chain of any length takes only a few nodes. */
NodeId paths_enter(Paths *paths, NodeId parent, Edge edge, ShapeId shape);

/* Return the node with this name under `parent`, adding it if need be. It groups others and stands for no
 * object. */
NodeId paths_group(Paths *paths, NodeId parent, const char *name);

void paths_link(Paths *paths, NodeId source, NodeId target, Edge edge);

/* paths_tally() adds to the row for this node and stack. paths_add_row() always starts a new row. */
void paths_tally(Paths *paths, TallyKind kind, NodeId node, StackId stack, double amount);
void paths_add_row(Paths *paths, TallyKind kind, NodeId node, StackId stack, double amount);
