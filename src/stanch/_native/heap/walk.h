/* Visit each object once, breadth first, and decide which path it belongs to.
 *
 * An object belongs to the first path that reaches it, so the order of the walk makes names useful and keeps
 * them the same from one checkpoint to the next. Globals come first, then frames, then caches with a size limit.
 * Weak containers come last, because they tend to grow only when something else does. */
#pragma once

#include "summary/paths.h"

typedef struct __attribute__((packed)) {
    PyObject *object;
    NodeId node;
} Visit;

typedef struct {
    Buffer visits;
    size_t done, released; /* how many visits are finished, and how many bytes of `visits` the kernel got back */
} Queue;

/* The objects that the walk has reached, and those that the garbage collector tracks. */
extern Bitmap visited, tracked;

/* Where walk_reach() puts new objects; heap/roots.c points it at a queue of its own for a while. */
extern Queue *walk_queue;

/* Top-level nodes that gather objects by what they are rather than by how they were reached. */
extern NodeId frames_root, loops_root, context_variables_root;

void walk_init(void);

/* Follow an edge from `parent` to `object`, which may be NULL. A new object is counted, and queued so that its
 * own edges are followed later. For an object that was visited before, this at most records a link. */
void walk_reach(NodeId parent, Edge edge, PyObject *object);

/* Like walk_reach(), but the object's own edges are followed only after every strong path. */
void walk_reach_weakly(NodeId parent, Edge edge, PyObject *object);

/* Reach the value of a context variable, under the variable's name. */
void walk_reach_context_value(NodeId context, PyObject *variable, PyObject *value);

/* Charge `part`, such as an instance's __dict__, to the node of its owner, without following its edges. Returns
 * false if `part` is NULL or was visited before. */
bool walk_absorb(NodeId node, PyObject *part);

/* Note that a word in `node`'s memory looks like a pointer to `object`. If the object turns out to be held only
 * from C, it is put under this node. walk_hinted_holder() returns that node, or 0. */
void walk_hint(NodeId node, PyObject *object);
NodeId walk_hinted_holder(PyObject *object);

/* The first function notes a weak reference. Call the second once only garbage is unvisited: for each noted
 * reference that points at garbage, it increments the node's `doomed`. */
void walk_note_weakref(NodeId node, PyObject *referent);
void walk_count_doomed_weakrefs(void);

/* Follow the edges of the objects that are now in `queue`, and leave their children in walk_queue. */
void walk_one_level(Queue *queue);

/* Follow edges until walk_queue is empty. Postponed frames, caches and weak containers are left for later. */
void walk_drain(void);

/* Like walk_drain(), but continue until the postponed frames, caches and weak containers are done too. */
void walk_drain_all(void);

/* Treat all further objects as garbage: none is postponed or filed under another root, and cycles leave links. */
void walk_begin_garbage(void);
