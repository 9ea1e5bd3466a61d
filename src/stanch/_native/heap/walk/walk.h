/* Visit each object once, breadth first, and decide which path it belongs to.
 *
 * An object belongs to the first path that reaches it, so the order of the walk makes names useful and keeps
 * them the same from one checkpoint to the next. Globals come first, then frames, then caches with a size limit.
 * Weak containers come last, because they tend to grow only when something else does.
 *
 * The same walk reads a copy of the program, a running process and a core file. A running process changes as it is
 * read, so from outside each reference is checked before it is followed, and one that leads to no object is "torn". */
#pragma once

#include "common/frame_history.h"
#include "heap/cpython/known_objects.h"
#include "heap/native/tensors.h"

typedef struct {
    Buffer visits;
    size_t done, released; /* how many visits are finished, and how many bytes of `visits` the kernel got back */
} Queue;

/* The state of heap/readers/frames.c. */
typedef struct {
    FrameHistory *history;
    uint32_t checkpoint;
    Buffer pending, batch, of_greenlet;
    Buffer lists_in_calls; /* lists on the C stack of a call that a running frame makes */
    Map list_by_frame;     /* for such a frame, one more than the index of its first list */
} Frames;

typedef struct {
    const Target *target;
    Summary summary;
    Names names;
    Types types;
    KnownObjects known;
    Ledger ledger;
    Ownership ownership;
    Tensors tensors;
    Frames frames;

    Queue *queue; /* where walk_reach() puts new objects; heap/walk/roots.c points it at its own for a while */
    Queue main_queue, capped_queue, weak_queue;
    Map shared; /* the nodes of objects that several others refer to, by address */
    Map thread_nodes;
    Buffer variable_edges; /* the names of the globals that hold context variables */
    Map edge_by_variable;  /* one more than the index of such a name */
    Buffer weakrefs;
    bool in_garbage;
    /* Set once the roots are done. What a running process has made since is not lost, but merely came too late. */
    bool skips_new_objects;
    unsigned torn_in_a_row;

    /* Top-level nodes that gather objects by what they are rather than by how they were reached. */
    NodeId frames_root, loops_root, context_variables_root;
} Walk;

/* The walk lives in scratch memory. `checkpoint` is the number of the checkpoint being taken. */
Walk *walk_new(const Target *target, FrameHistory *history, int64_t checkpoint);

static inline Node *walk_node(const Walk *walk, NodeId id)
{
    return node_get(&walk->summary.paths, id);
}

static inline const TypeInfo *walk_info(Walk *walk, Address object)
{
    return type_info(&walk->types, memory_word(&walk->target->memory, object + OBJECT_TYPE));
}

/* Return the owner of what a root's node holds. */
static inline Owner root_owner(NodeId node)
{
    return (Owner){node, 0};
}

/* Follow an edge from `parent` to `object`, which may be 0. A new object is counted, and queued so that its
 * own edges are followed later. For an object that was visited before, this records the reference and a link. */
void walk_reach(Walk *walk, Owner parent, Edge edge, Address object);

/* Like walk_reach() with no name, for an attribute's name or an edge that may have been followed already. It
 * records no link. */
void walk_reach_again(Walk *walk, Owner parent, Address object);

/* Like walk_reach(), but the object's own edges are followed only after every strong path. */
void walk_reach_weakly(Walk *walk, Owner parent, Edge edge, Address object);

/* Reach an object that only C code holds, as a member of `root`. */
void walk_reach_from_c(Walk *walk, NodeId root, Address object);

/* Note the global that holds a context variable, whose own name may be data. Call this before any context is read. */
void walk_note_global_variable(Walk *walk, Address variable, Edge global);

/* Reach the value of a context variable, under the variable's name or else under that of its global. */
void walk_reach_context_value(Walk *walk, Owner context, Address variable, Address value);

/* Mark `object` as visited. Returns false if it is 0, was visited before or is torn. */
bool walk_visit(Walk *walk, Address object);

/* Charge `part`, such as an instance's __dict__, to its owner, without following its edges. Returns what
 * walk_visit() does. */
bool walk_absorb(Walk *walk, Owner owner, Address part);

/* The first function notes a weak reference. Call the second once only garbage is unvisited: for each noted
 * reference that points at garbage, it increments the node's `doomed`. */
void walk_note_weakref(Walk *walk, NodeId node, Address referent);
void walk_count_doomed_weakrefs(Walk *walk);

/* Follow the edges of the objects that are now in `queue`, and leave their children in the walk's queue. */
void walk_one_level(Walk *walk, Queue *queue);

/* Follow edges until the walk's queue is empty. Postponed frames, caches and weak containers are left for later. */
void walk_drain(Walk *walk);

/* Like walk_drain(), but continue until the postponed frames, caches and weak containers are done too. */
void walk_drain_all(Walk *walk);

/* Treat all further objects as garbage: none is postponed or filed under another root, and cycles leave links. */
void walk_begin_garbage(Walk *walk);
