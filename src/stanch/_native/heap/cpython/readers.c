#include "heap/cpython/readers.h"

#include "heap/clone.h"
#include "heap/cpython/attributes.h"
#include "heap/cpython/code_readers.h"
#include "heap/cpython/frames.h"
#include "heap/cpython/sizes.h"
#include "heap/names.h"
#include "heap/native/ownership.h"
#include "heap/native/tensors.h"
#include "heap/prefetch.h"
#include "heap/walk.h"

/* A dict of at most this many keys may be a record. Its keys appear in paths if the user's code uses them as
 * names. */
#define RECORD_KEYS 32
#define SCANNED_WORDS 128

typedef struct {
    NodeId node;
    PyObject *owner;
    PyTypeObject *type;
} Traversal;

static int visit_traversed(PyObject *child, void *argument)
{
    Traversal *from = argument;
    for (PyTypeObject *type = from->type; child && type; type = type->tp_base)
        for (PyMemberDef *member = type->tp_members; member && member->name; member++)
            if (member_value(from->owner, member) == child) {
                walk_reach(from->node, ATTRIBUTE(member->name), child);
                return 0;
            }
    node_get(from->node)->entries++;
    walk_reach(from->node, UNNAMED, child);
    return 0;
}

static void traverse(NodeId node, PyObject *object, PyTypeObject *base, visitproc visit)
{
    if (base->tp_traverse && (base->tp_flags & Py_TPFLAGS_HAVE_GC))
        clone_traverse(base->tp_traverse, object, visit, &(Traversal){node, object, base});
}

/* A tp_traverse visitor for children that a reader missed. It skips visited objects, so no link is counted
 * twice. */
static int visit_remaining(PyObject *child, void *argument)
{
    if (child && !bitmap_has(&visited, child))
        walk_reach(((Traversal *)argument)->node, UNNAMED, child);
    return 0;
}

/* Treat each word of a C type's struct as a possible pointer. The type does not declare which memory it owns,
 * and may hold objects that it does not show to the collector. */
static void scan_struct(NodeId node, PyObject *object, PyTypeObject *base)
{
    void **words = (void **)object;
    size_t count = Py_MIN((size_t)base->tp_basicsize / sizeof *words, SCANNED_WORDS);
    for (size_t i = sizeof(PyObject) / sizeof *words; i < count; i++)
        if (!bitmap_has(&visited, words[i]) && (Py_ssize_t)(i * sizeof *words) != base->tp_weaklistoffset)
            ownership_follow(node, words[i]);
}

static void read_opaque(NodeId node, PyObject *object, PyTypeObject *base)
{
    if (base->tp_flags & Py_TPFLAGS_HAVE_GC)
        traverse(node, object, base, visit_traversed);
    else
        read_members(node, object, base, NULL);
    scan_struct(node, object, base);
}

static void read_dict(NodeId node, PyObject *dict)
{
    bool is_record = PyDict_GET_SIZE(dict) <= RECORD_KEYS && !node_get(node)->plural;
    node_get(node)->entries += (uint64_t)PyDict_GET_SIZE(dict);
    EACH_ENTRY(entry, dict) {
        walk_reach(node, edge_c(EDGE_KEY, NULL), entry.key);
        bool is_field = is_record && is_user_name(entry.key);
        walk_reach(node, is_field ? edge_str(EDGE_NAMED_ITEM, entry.key) : ITEM, entry.value);
    }
}

static void read_pointer_array(NodeId node, PyObject *const *items, Py_ssize_t count)
{
    node_get(node)->entries += (uint64_t)count;
    for (Py_ssize_t i = 0; i < count; i++) {
        prefetch_items(items, i, count);
        walk_reach(node, ITEM, items[i]);
    }
}

static void read_set(NodeId node, PySetObject *set)
{
    node_get(node)->entries += (uint64_t)set->used;
    for (Py_ssize_t i = 0; i <= set->mask; i++)
        if (set->table[i].hash != -1)
            walk_reach(node, ITEM, set->table[i].key);
}

static void read_deque(NodeId node, Deque *deque)
{
    for (DequeBlock *block = deque->first; block; block = block == deque->last ? NULL : block->right) {
        Py_ssize_t first = block == deque->first ? deque->first_index : 0;
        Py_ssize_t last = block == deque->last ? deque->last_index : 63;
        read_pointer_array(node, block->items + first, Py_MAX(last - first + 1, 0));
    }
}

static void read_lru_cache(NodeId node, LruCache *cache)
{
    walk_reach(node, ATTRIBUTE("__wrapped__"), cache->function);
    if (!walk_absorb(node, cache->cache))
        return;
    node_get(node)->entries += (uint64_t)PyDict_GET_SIZE(cache->cache);
    PyObject *key, *value;
    for (Py_ssize_t position = 0; PyDict_Next(cache->cache, &position, &key, &value);) {
        if (Py_IS_TYPE(value, (PyTypeObject *)cache->link_type) && walk_absorb(node, value))
            value = ((LruLink *)value)->result;
        walk_reach(node, edge_c(EDGE_KEY, NULL), key);
        walk_reach(node, ITEM, value);
    }
}

static void read_trie(NodeId node, PyObject *trie)
{
    if (!walk_absorb(node, trie))
        return;
    if (!Py_TYPE(trie)->tp_itemsize) {
        for (size_t i = 0; i < Py_ARRAY_LENGTH(((HamtArray *)trie)->children); i++)
            read_trie(node, ((HamtArray *)trie)->children[i]);
        return;
    }
    PyObject **slots = ((HamtPairs *)trie)->slots;
    for (Py_ssize_t i = 0; i + 1 < Py_SIZE(trie); i += 2)
        if (!slots[i])
            read_trie(node, slots[i + 1]);
        else if (PyContextVar_CheckExact(slots[i]) && slots[i + 1])
            walk_reach_context_value(node, slots[i], slots[i + 1]);
}

static void read_context(NodeId node, PyContext *context)
{
    node_get(node)->entries += (uint64_t)context->ctx_vars->h_count;
    if (walk_absorb(node, (PyObject *)context->ctx_vars))
        read_trie(node, (PyObject *)context->ctx_vars->h_root);
}

/* A tp_traverse visitor for threading.local, which has a dict that maps each thread to a dict of attributes. */
static int visit_thread_dicts(PyObject *child, void *argument)
{
    NodeId node = ((Traversal *)argument)->node;
    if (!child || !PyDict_CheckExact(child) || !walk_absorb(node, child))
        return visit_remaining(child, argument);
    PyObject *key, *value;
    for (Py_ssize_t position = 0; PyDict_Next(child, &position, &key, &value);) {
        walk_reach(node, UNNAMED, key);
        read_attribute_dict(node, value);
    }
    return 0;
}

static void read_traceback(NodeId node, PyTracebackObject *link)
{
    walk_reach(node, ATTRIBUTE("tb_next"), (PyObject *)link->tb_next);
    walk_reach(node, ATTRIBUTE("tb_frame"), (PyObject *)link->tb_frame);
    /* Tally the line that raised. Check tb_lasti first: a program can set it to any value, and the line table is
     * read up to that offset. */
    if (!link->tb_next && link->tb_frame && link->tb_lasti >= 0 &&
        link->tb_lasti < _PyCode_NBYTES(frame_code(link->tb_frame->f_frame)))
        paths_tally(RAISED, node, UNINTERRUPTED(stacks_from_traceback(link)), 1);
}

static void read_exception(NodeId node, PyBaseExceptionObject *error)
{
    walk_reach(node, ATTRIBUTE("__traceback__"), error->traceback);
    walk_reach(node, ATTRIBUTE("__cause__"), error->cause);
    walk_reach(node, ATTRIBUTE("__context__"), error->context);
    walk_reach(node, ATTRIBUTE("args"), error->args);
}

/* Charge only the `used` bytes of the over-allocated str or bytes in which a stream keeps its contents. */
static void absorb_stream_buffer(NodeId node, PyObject *buffer, size_t used)
{
    if (buffer && bitmap_add(&visited, buffer))
        paths_charge(node, buffer, used);
}

static void read_string_io(NodeId node, StringIO *stream)
{
    bool accumulates = stream->state == 2;
    paths_charge(node, stream->buffer, accumulates ? 0 : (size_t)stream->length * sizeof(Py_UCS4));
    if (!accumulates)
        return;
#if PY_312
    const _PyUnicodeWriter *writer = stream->writer;
    if (PY_314)
        paths_charge(node, writer, sizeof *writer);
    if (writer)
        absorb_stream_buffer(node, writer->buffer, (size_t)writer->pos * (size_t)Py_MAX(writer->kind, 1));
#else
    PyObject *lists[] = {stream->large_parts, stream->small_parts};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(lists); i++)
        if (walk_absorb(node, lists[i]))
            for (Py_ssize_t part = 0; part < PyList_GET_SIZE(lists[i]); part++)
                walk_absorb(node, PyList_GET_ITEM(lists[i], part));
#endif
}

/* Follow the edges that are specific to the object's C type. Returns true if that covers all that the type's
 * tp_traverse would visit. */
static bool read_contents(NodeId node, PyObject *object, TypeInfo info)
{
    switch ((Reader)info.reader) {
    case READ_SCALAR:
    case READ_STR:
    case READ_BYTES:
    case READ_BASE_OBJECT:
    case READ_BYTEARRAY:
    case READ_ARRAY:
        return true;
    case READ_OPAQUE:
        read_opaque(node, object, info.base);
        return true;
    case READ_DICT:
    case READ_ORDERED_DICT:
        read_dict(node, object);
        return is_any_dict_type(info.base);
    case READ_LIST:
        read_pointer_array(node, ((PyListObject *)object)->ob_item, Py_SIZE(object));
        return info.base == &PyList_Type;
    case READ_TUPLE:
        read_pointer_array(node, ((PyTupleObject *)object)->ob_item, Py_SIZE(object));
        return info.base == &PyTuple_Type;
    case READ_SET:
        read_set(node, (PySetObject *)object);
        return info.base == &PySet_Type || info.base == &PyFrozenSet_Type;
    case READ_DEQUE:
        read_deque(node, (Deque *)object);
        return true;
    case READ_LRU_CACHE:
        read_lru_cache(node, (LruCache *)object);
        return false;
    case READ_BYTES_IO:
        absorb_stream_buffer(node, ((BytesIO *)object)->buffer, (size_t)((BytesIO *)object)->length);
        return true;
    case READ_STRING_IO:
        read_string_io(node, (StringIO *)object);
        return false;
    case READ_CLASS:
        read_class(node, (PyTypeObject *)object);
        return info.base == &PyType_Type || !(((PyTypeObject *)object)->tp_flags & Py_TPFLAGS_HEAPTYPE);
    case READ_FUNCTION:
        read_function(node, (PyFunctionObject *)object);
        return false;
    case READ_CODE:
        read_code(node, (PyCodeObject *)object);
        return true;
    case READ_FRAME:
        frames_read_object(node, (PyFrameObject *)object);
        return false;
    case READ_GENERATOR:
        if (generator_frame(object))
            frames_read(node, generator_frame(object));
        return false;
    case READ_TRACEBACK:
        read_traceback(node, (PyTracebackObject *)object);
        return true;
    case READ_EXCEPTION:
        read_exception(node, (PyBaseExceptionObject *)object);
        return false;
    case READ_CONTEXT:
        read_context(node, (PyContext *)object);
        return false;
    case READ_THREAD_LOCAL:
        traverse(node, object, info.base, visit_thread_dicts);
        return true;
    case READ_WEAKREF:
        walk_note_weakref(node, ((PyWeakReference *)object)->wr_object);
        return false;
    case READ_MODULE:
        return false;
    case READ_FD_OWNER:
        ownership_note_descriptor(node, ((Descriptor *)object)->descriptor);
        return false;
    case READ_NUMPY_ARRAY:
        walk_reach(node, ATTRIBUTE("base"), ((NumpyArray *)object)->base);
        read_opaque(node, object, info.base);
        return true;
    case READ_TORCH_TENSOR:
        tensor_charge_device(node, object);
        tensor_claim_graph(node, object);
        read_opaque(node, object, info.base);
        return true;
    }
    return false;
}

void read_object(NodeId node, PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    TypeInfo info = type_info(type);
    charge_object(node, object, info);
    add_cap(node, declared_cap(object, info));
    if (info.reader != READ_CLASS)
        read_attributes(node, object);
    if (info.has_slots)
        read_members(node, object, type, info.base);
    if (!read_contents(node, object, info))
        traverse(node, object, info.base, visit_remaining);
    if (type->tp_flags & Py_TPFLAGS_HEAPTYPE)
        walk_reach(node, ATTRIBUTE("__class__"), (PyObject *)type);
}

void read_remaining(NodeId node, PyObject *object)
{
    traverse(node, object, Py_TYPE(object), visit_remaining);
}
