/* Visit each object once, breadth first, and decide which path it belongs to. Capture process only.
 *
 * The first path to reach an object gets it, so order is what makes names good and keeps them the
 * same from one checkpoint to the next. Variables come first, then frames, then caches with a size
 * limit, and last the weak containers, which tend to grow because something else does.
 */
#pragma once

#include "summary/paths.h"

typedef struct __attribute__((packed)) {
    PyObject *object;
    NodeId node;
} Visit;

typedef struct {
    Buffer visits;
    size_t done, released;
} Queue;

extern Bitmap visited, tracked;

/* Where walk_reach() puts new objects; heap/roots.c points it at a queue of its own for a while. */
extern Queue *walk_queue;

/* Top-level nodes that gather objects by what they are rather than by how they were reached. */
extern NodeId frames_root, loops_root, context_variables_root;

void walk_init(void);

/* Follow an edge. `object` may be NULL. */
void walk_reach(NodeId parent, Edge edge, PyObject *object);

/* The same, but leave the object's own edges until every strong path has had its turn. */
void walk_reach_weakly(NodeId parent, Edge edge, PyObject *object);

/* Reach the value of a context variable, under the variable's name. */
void walk_reach_context_value(NodeId context, PyObject *variable, PyObject *value);

/* Count a part of another object, such as its __dict__, as that object. Returns false when `part`
 * is NULL or was visited before. */
bool walk_absorb(NodeId node, PyObject *part);

/* A word in `node`'s objects looks like a pointer to `object`. If nothing else turns out to hold
 * it, it is put under this node. */
void walk_hint(NodeId node, PyObject *object);
NodeId walk_hinted_holder(PyObject *object);

void walk_note_weakref(NodeId node, PyObject *referent);
void walk_count_doomed_weakrefs(void);

/* Expand the objects now in `queue`, leaving their children in walk_queue. */
void walk_one_level(Queue *queue);

/* Expand everything in walk_queue, and all that it leads to at once. */
void walk_drain(void);

/* Go on until the postponed frames, caches and weak containers are done too. */
void walk_settle(void);

/* From here on, objects are garbage: none is postponed or moved, and every cycle leaves a link. */
void walk_begin_garbage(void);
