#include "heap/cpython/frames.h"

#include "heap/clone.h"
#include "heap/cpython/readers.h"
#include "heap/cpython/sizes.h"
#include "heap/walk.h"

typedef struct {
    uint64_t rank; /* sort key: the high half selects a group, and the low half orders the frames in it */
    Frame *frame;
    NodeId node;
} Pending;

typedef enum { OWN_VARIABLES = 1, PASSED_IN_VARIABLES = 2 } Variables;

static SCRATCH uint32_t checkpoint_number;
static SCRATCH Buffer pending, batch;
static SCRATCH size_t next, group_end;
static SCRATCH Variables pass;

void frames_begin(int64_t checkpoint)
{
    checkpoint_number = (uint32_t)checkpoint;
}

static void queue_frame(NodeId node, Frame *frame)
{
    PyCodeObject *code = frame_code(frame);
    uint64_t is_library = !shape_get(node_get(node)->shape)->is_user;
    uint64_t since = frame_history_since(code, checkpoint_number);
    /* The user's frames sort first, then the older ones. Ties go to the function that is defined further down
     * its file, because callers are usually written below the functions that they call. */
    uint64_t rank = is_library << 63 | since << 32 | (uint32_t)~code->co_firstlineno;
    *PUSH(pending, Pending) = (Pending){rank, frame, node};
}

void frames_add_thread(NodeId thread, Frame *innermost)
{
    paths_tally(PARKED, thread, UNINTERRUPTED(stacks_from_thread(innermost, 0)), 1);
    for (Frame *frame = complete_frame(innermost); frame; frame = complete_frame(frame->previous)) {
        if (frame->owner == FRAME_OWNED_BY_GENERATOR) {
            walk_reach(thread, UNNAMED, (PyObject *)frame_generator(frame));
            continue;
        }
        NodeId node = paths_enter(frames_root, MEMBER_OF_ROOT, shape_of_frame(frame));
        paths_link(thread, node, UNNAMED);
        queue_frame(node, frame);
    }
}

static PyObject *awaited(Frame *frame)
{
    if (frame_is_running(frame) || frame_slots_in_use(frame) - AWAITED_DEPTH < frame_code(frame)->co_nlocalsplus)
        return NULL;
    PyObject *inner = frame_slot(frame, frame_slots_in_use(frame) - AWAITED_DEPTH);
    return inner && is_generator(inner) && generator_frame(inner) ? inner : NULL;
}

static void note_parked_task(NodeId task, Frame *outermost)
{
    Frame *chain[STACK_DEPTH];
    size_t first = STACK_DEPTH;
    chain[--first] = outermost;
    for (PyObject *inner; first && (inner = awaited(chain[first]));)
        chain[--first] = generator_frame(inner);
    paths_tally(PARKED, task, UNINTERRUPTED(stacks_from_frames(chain + first, STACK_DEPTH - first)), 1);
}

void frames_add_generator(NodeId node, PyObject *generator, NodeId finder)
{
    static SCRATCH int nesting;
    Frame *frame = generator_frame(generator);
    if (shape_get(node_get(finder)->shape)->family == FAMILY_TASK)
        note_parked_task(finder, frame);
    queue_frame(node, frame);
    if (nesting < STACK_DEPTH) {
        nesting++;
        walk_reach(node, UNNAMED, awaited(frame));
        nesting--;
    }
}

/* Whether a variable is an argument or comes from an enclosing function. */
static bool is_passed_in(PyCodeObject *code, int index)
{
    int arguments = code->co_argcount + code->co_kwonlyargcount + !!(code->co_flags & CO_VARARGS) +
                    !!(code->co_flags & CO_VARKEYWORDS);
    return index < arguments || index >= code->co_nlocalsplus - code->co_nfreevars;
}

static void read_variables(NodeId node, Frame *frame, Variables which)
{
    PyCodeObject *code = frame_code(frame);
    int count = code->co_nlocalsplus;
    if (!frame_is_running(frame))
        count = Py_MIN(frame_slots_in_use(frame), count);
    for (int i = 0; i < count; i++) {
        PyObject *value = frame_slot(frame, i);
        if (!value || !(which & (is_passed_in(code, i) ? PASSED_IN_VARIABLES : OWN_VARIABLES)))
            continue;
        if (PyCell_Check(value)) {
            walk_absorb(node, value);
            value = PyCell_GET(value);
        }
        walk_reach(node, edge_str(EDGE_LOCAL, PyTuple_GET_ITEM(code->co_localsplusnames, i)), value);
    }
}

/* Reach a frame's value stack and its other references. A running frame does not record how much of its value
 * stack is in use, so those slots may be stale, and serve only as hints. */
static void read_temporaries(NodeId node, Frame *frame)
{
    PyCodeObject *code = frame_code(frame);
    if (frame_is_running(frame))
        for (int i = 0; i < code->co_stacksize; i++)
            walk_hint(node, frame_slot(frame, code->co_nlocalsplus + i));
    else
        for (int i = code->co_nlocalsplus; i < frame_slots_in_use(frame); i++)
            if (frame_slot(frame, i) && !bitmap_has(&visited, frame_slot(frame, i)))
                walk_reach(node, UNNAMED, frame_slot(frame, i));
    walk_reach(node, UNNAMED, frame_function(frame));
    walk_reach(node, ATTRIBUTE("f_locals"), frame->f_locals);
    walk_absorb(node, (PyObject *)frame->frame_obj);
}

void frames_read(NodeId node, Frame *frame)
{
    read_variables(node, frame, OWN_VARIABLES | PASSED_IN_VARIABLES);
    read_temporaries(node, frame);
}

void frames_read_object(NodeId node, PyFrameObject *object)
{
    if (object->f_frame->owner == FRAME_OWNED_BY_FRAME_OBJECT)
        frames_read(node, object->f_frame);
    walk_reach(node, ATTRIBUTE("f_back"), (PyObject *)object->f_back);
}

static void read_group(void)
{
    while (next < group_end) {
        Pending item = ITEMS(batch, Pending)[next++];
        read_variables(item.node, item.frame, pass);
        if (pass == OWN_VARIABLES)
            continue;
        read_temporaries(item.node, item.frame);
        if (item.frame->owner == FRAME_OWNED_BY_GENERATOR) {
            PyObject *generator = (PyObject *)frame_generator(item.frame);
            charge_object(item.node, generator, type_info(Py_TYPE(generator)));
            read_remaining(item.node, generator);
        }
    }
}

bool frames_read_pending(void)
{
    if (!pending.used)
        return false;
    Buffer spare = batch;
    batch = pending;
    pending = spare;
    pending.used = 0;

    Pending *items = ITEMS(batch, Pending);
    size_t count = COUNT(batch, Pending);
    sort_by_first_word(items, count, sizeof *items);
    for (size_t first = 0; first < count; first = group_end) {
        for (group_end = first; group_end < count && items[group_end].rank >> 32 == items[first].rank >> 32;)
            group_end++;
        /* Read frames' own locals before their arguments, so that an object is named after the variable that
         * made it. */
        for (pass = OWN_VARIABLES; pass <= PASSED_IN_VARIABLES; pass++) {
            for (next = first; !clone_guarded(read_group);)
                continue;
            walk_drain();
        }
    }
    return true;
}
