#include "heap/cpython/threads.h"

#include "common/text.h"
#include "heap/cpython/frames.h"
#include "heap/walk.h"
#include "probe/interpreter.h"

/* A pthread's id is the address of its control block, which lies a little above its stack and its thread-local
 * data. So a thread is found by trying each page above the top of its stack. */
#define ID_GRANULE 4096
#define FARTHEST_ID (256u << 10)

typedef struct {
    ShapeId work;     /* the thread's outermost function outside the `threading` module */
    PyObject *object; /* the thread's threading.Thread, or NULL */
} Identity;

static SCRATCH Map node_by_id;

void threads_postpone_registry(NodeId module, PyObject *globals)
{
    walk_reach_weakly(module, ATTRIBUTE("_active"), dict_lookup(globals, "_active"));
}

static Identity identify(PyThreadState *thread)
{
    Identity found = {SHAPE_NONE, NULL};
    for (Frame *frame = complete_frame(thread_frame(thread)); frame; frame = complete_frame(frame->previous)) {
        ShapeId id = shape_of_frame(frame);
        const Shape *shape = shape_get(id);
        if (strcmp(shape->module, "threading") != 0)
            found.work = id;
        else if (strcmp(shape->name, "Thread._bootstrap") == 0 && frame_code(frame)->co_argcount)
            found.object = frame_slot(frame, 0);
    }
    return found;
}

/* Return the bytes of the pages that a thread's Python frames use now. Pages that a deeper call once touched
 * stay resident but are left out, because they would make a pool's threads seem to grow one after another. */
static size_t frame_bytes(PyThreadState *thread)
{
    const _PyStackChunk *chunk = thread->datastack_chunk;
    if (!chunk)
        return 0;
    size_t bytes = _Py_SIZE_ROUND_UP((uintptr_t)thread->datastack_top - (uintptr_t)chunk, 4096);
    while ((chunk = chunk->previous))
        bytes += chunk->size;
    return bytes;
}

void threads_reach(void)
{
    NodeId root = paths_group(0, "threads");
    EACH_THREAD(thread) {
        Identity identity = identify(thread);
        NodeId node = paths_enter(root, MEMBER_OF_ROOT, identity.work);
        node_get(root)->entries++;
        map_set(&node_by_id, thread->thread_id / ID_GRANULE, node);
        paths_charge(node, NULL, frame_bytes(thread));
        frames_add_thread(node, thread_frame(thread));
        walk_reach(node, UNNAMED, identity.object);
        walk_reach(node, ATTRIBUTE("context"), thread->context);
        walk_reach_weakly(node, ATTRIBUTE("state"), thread->dict);
        walk_reach(node, ATTRIBUTE("exception"), thread->exc_state.exc_value);
        walk_reach(node, ATTRIBUTE("trace function"), thread->c_traceobj);
        walk_reach(node, ATTRIBUTE("profile function"), thread->c_profileobj);
    }
}

NodeId threads_node(const void *stack_top)
{
    NodeId node = 0;
    for (uintptr_t above = 0; !node && above <= FARTHEST_ID; above += ID_GRANULE)
        node = map_get(&node_by_id, ((uintptr_t)stack_top + above) / ID_GRANULE);
    return node;
}
