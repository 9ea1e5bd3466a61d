#include "heap/walk.h"

#include "heap/clone.h"
#include "heap/cpython/frames.h"
#include "heap/cpython/readers.h"
#include "heap/cpython/sizes.h"
#include "heap/names.h"
#include "heap/prefetch.h"

#include <sys/mman.h>

/* A string or number below this size gets no node of its own, unless it is an item or a key of a container. */
#define OWN_NODE_BYTES 256

/* An object with more references than this is taken for a constant or a service, so links to it are not
 * recorded. */
#define SHARED_REFERENCES 32
#define SHARED_LIMIT 1500000

/* A container with a size limit of at least this is walked late. A container with a smaller limit more likely
 * holds a singleton, and the singleton should be named after that container. */
#define POSTPONED_CAP 8

#define RELEASE_STEP (1u << 20)
#define PREFETCH_STAGE 3

SCRATCH Bitmap visited, tracked;
SCRATCH NodeId frames_root, loops_root, context_variables_root;

static SCRATCH Queue main_queue, capped_queue, weak_queue, *draining;
SCRATCH Queue *walk_queue;

static SCRATCH Map shared, hints; /* by an object's address: its own node, and the node of its likely holder */
static SCRATCH Buffer weakrefs;
static SCRATCH size_t drain_until;
static SCRATCH bool in_garbage;

void walk_init(void)
{
    walk_queue = &main_queue;
    frames_root = paths_group(0, "frames");
    loops_root = paths_group(0, "loops");
    context_variables_root = paths_group(0, "contextvars");
}

static void enqueue(Queue *queue, PyObject *object, NodeId node)
{
    *PUSH(queue->visits, Visit) = (Visit){object, node};
}

static bool may_be_shared(PyObject *object)
{
    return (in_garbage || Py_REFCNT(object) > 1) && Py_REFCNT(object) <= SHARED_REFERENCES;
}

static void link_to_owner(NodeId source, Edge edge, PyObject *object)
{
    if (!in_garbage && !may_be_shared(object))
        return;
    NodeId target = map_get(&shared, address_key(object));
    if (target && node_get(target)->parent != source)
        paths_link(source, target, edge);
}

static void remember_owner(NodeId node, PyObject *object)
{
    if (node_get(node)->plural && (in_garbage || may_be_shared(object)) && shared.used < SHARED_LIMIT)
        map_set(&shared, address_key(object), node);
}

static Queue *queue_for(PyObject *object, TypeInfo info)
{
    if (in_garbage)
        return walk_queue;
    if (info.family == FAMILY_WEAK_CONTAINER)
        return &weak_queue;
    return declared_cap(object, info) >= POSTPONED_CAP ? &capped_queue : walk_queue;
}

/* Count an object under `root`, with a link from `finder`, the node that referred to it. This is for coroutines,
 * event loops and context variables, whose paths would otherwise change from one checkpoint to the next. */
static NodeId enter_under_root(NodeId root, Edge member, ShapeId shape, NodeId finder, Edge edge)
{
    NodeId node = paths_enter(root, member, shape);
    paths_link(finder, node, edge);
    return node;
}

static void place(PyObject *object, TypeInfo info, NodeId node, Queue *queue)
{
    remember_owner(node, object);
    if (info.is_leaf)
        charge_object(node, object, info);
    else
        enqueue(queue, object, node);
}

static void reach_new(NodeId parent, Edge edge, PyObject *object, Queue *queue)
{
    TypeInfo info = type_info(Py_TYPE(object));
    if (info.is_leaf && edge.kind != EDGE_ITEM && edge.kind != EDGE_KEY && edge.kind != EDGE_MEMBER_OF_ROOT &&
        object_size(object, info) < OWN_NODE_BYTES) {
        charge_object(parent, object, info);
        return;
    }
    ShapeId shape = shape_of(object, info);
    if (UNLIKELY(info.reader == READ_GENERATOR) && !in_garbage && generator_frame(object)) {
        NodeId node = enter_under_root(frames_root, MEMBER_OF_ROOT, shape, parent, edge);
        remember_owner(node, object);
        frames_add_generator(node, object, parent);
    } else if (UNLIKELY(info.family == FAMILY_LOOP) && !in_garbage) {
        place(object, info, enter_under_root(loops_root, MEMBER_OF_ROOT, shape, parent, edge), walk_queue);
    } else {
        place(object, info, paths_enter(parent, edge, shape), queue ? queue : queue_for(object, info));
    }
}

void walk_reach(NodeId parent, Edge edge, PyObject *object)
{
    if (!object)
        return;
    if (bitmap_add(&visited, object))
        reach_new(parent, edge, object, NULL);
    else
        link_to_owner(parent, edge, object);
}

void walk_reach_weakly(NodeId parent, Edge edge, PyObject *object)
{
    if (object && bitmap_add(&visited, object))
        reach_new(parent, edge, object, in_garbage ? NULL : &weak_queue);
}

void walk_reach_context_value(NodeId context, PyObject *variable, PyObject *value)
{
    PyObject *name = ((PyContextVar *)variable)->var_name;
    Edge edge = edge_str(EDGE_CONTEXT_VARIABLE, is_interned_identifier(name) ? name : NULL);
    walk_reach(context, UNNAMED, variable);
    TypeInfo info = type_info(Py_TYPE(value));
    if (in_garbage || info.reader == READ_GENERATOR || info.family == FAMILY_LOOP || bitmap_has(&visited, value)) {
        walk_reach(context, edge, value);
        return;
    }
    bitmap_add(&visited, value);
    NodeId node = enter_under_root(context_variables_root, edge, shape_of(value, info), context, edge);
    node_get(node)->plural = true;
    place(value, info, node, queue_for(value, info));
}

bool walk_absorb(NodeId node, PyObject *part)
{
    if (!part || !bitmap_add(&visited, part))
        return false;
    charge_object(node, part, type_info(Py_TYPE(part)));
    return true;
}

void walk_hint(NodeId node, PyObject *object)
{
    if ((uintptr_t)object % 16 == 0 && bitmap_has(&tracked, object) && !bitmap_has(&visited, object) &&
        !walk_hinted_holder(object))
        map_set(&hints, address_key(object), node);
}

NodeId walk_hinted_holder(PyObject *object)
{
    return map_get(&hints, address_key(object));
}

void walk_note_weakref(NodeId node, PyObject *referent)
{
    if (!in_garbage && bitmap_has(&tracked, referent) && !bitmap_has(&visited, referent))
        *PUSH(weakrefs, Visit) = (Visit){referent, node};
}

void walk_count_doomed_weakrefs(void)
{
    EACH(weakref, weakrefs, Visit)
        node_get(weakref->node)->doomed += !bitmap_has(&visited, weakref->object);
    buffer_clear(&weakrefs);
}

static void release_done_pages(Queue *queue)
{
    if (queue->done * sizeof(Visit) >= queue->released + RELEASE_STEP) {
        madvise(queue->visits.data + queue->released, RELEASE_STEP, MADV_DONTNEED);
        queue->released += RELEASE_STEP;
    }
}

/* Prefetch for the coming visits in three stages: the object, then its contents, then a function's parts. Each
 * stage reads only memory that the stage before it has prefetched. */
static void prefetch_visits(const Visit *visits)
{
    prefetch_object(visits[3 * PREFETCH_STAGE].object);
    prefetch(node_get(visits[3 * PREFETCH_STAGE].node));

    PyObject *object = visits[2 * PREFETCH_STAGE].object;
    const char *contents = PyFunction_Check(object)    ? (char *)((PyFunctionObject *)object)->func_code
                           : PyDict_CheckExact(object) ? (char *)((PyDictObject *)object)->ma_keys
                           : PyList_CheckExact(object) ? (char *)((PyListObject *)object)->ob_item
                                                       : (char *)object + 64;
    for (int line = 0; line < 3; line++)
        prefetch(contents + 64 * line);

    if (PyFunction_Check(object = visits[PREFETCH_STAGE].object))
        prefetch_function((PyFunctionObject *)object);
}

static void expand_visits(void)
{
    Queue *queue = draining;
    for (size_t size; queue->done < (size = COUNT(queue->visits, Visit)) && queue->done < drain_until;) {
        Visit *visits = ITEMS(queue->visits, Visit);
        Visit visit = visits[queue->done++];
        if (queue->done + 3 * PREFETCH_STAGE < size)
            prefetch_visits(visits + queue->done);
        release_done_pages(queue);
        read_object(visit.node, visit.object);
    }
}

static void expand(Queue *queue, size_t until)
{
    draining = queue;
    drain_until = until;
    while (!clone_guarded(expand_visits))
        continue;
    if (queue->done == COUNT(queue->visits, Visit))
        queue->visits.used = queue->done = queue->released = 0;
}

void walk_one_level(Queue *queue)
{
    expand(queue, COUNT(queue->visits, Visit));
}

void walk_drain(void)
{
    expand(walk_queue, SIZE_MAX);
}

void walk_drain_all(void)
{
    for (;;) {
        walk_drain();
        if (frames_read_pending())
            continue;
        Queue *postponed = capped_queue.visits.used ? &capped_queue : &weak_queue;
        if (!postponed->visits.used)
            return;
        walk_one_level(postponed);
    }
}

void walk_begin_garbage(void)
{
    in_garbage = true;
    map_clear(&shared);
}
