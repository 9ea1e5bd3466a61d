#include "readers.h"

#include "frames.h"
#include "ownership.h"
#include "sizes.h"
#include "tensors.h"
#include "text.h"
#include "walk.h"

/* In a dict this small, a key that the user's code also uses as a name is a field, and is shown. */
#define RECORD_KEYS 32
#define SCANNED_WORDS 128
#define INLINE_NESTING 12
#define LARGEST_CAP ((uint64_t)1 << 40)

typedef struct {
    NodeId node;
    PyObject *owner;
    PyTypeObject *type;
} Traversal;

static void add_cap(NodeId node, size_t cap)
{
    if (cap) {
        node_get(node)->cap += Py_MIN(cap, LARGEST_CAP);
        node_get(node)->capped++;
    }
}

/* Queues, thread pools and cachetools' caches declare their limit in an attribute. */
static void notice_cap(NodeId node, PyObject *key, PyObject *value)
{
    if (!PyLong_CheckExact(value) || int_digits(value) != 1 || !PyUnicode_CheckExact(key) ||
        !PyUnicode_IS_COMPACT_ASCII(key))
        return;
    const char *name = PyUnicode_DATA(key), *mangled = strstr(name, "__");
    name = mangled ? mangled + 2 : name + (name[0] == '_');
    if (strcmp(name, "maxsize") == 0 || strcmp(name, "maxlen") == 0 || strcmp(name, "max_workers") == 0)
        add_cap(node, (size_t)Py_MAX(PyLong_AsLong(value), 0));
}

static void reach_attribute(NodeId node, PyObject *key, PyObject *value)
{
    if (!value)
        return;
    bool named = is_known_name(key);
    node_get(node)->entries += !named;
    notice_cap(node, key, value);
    walk_reach(node, edge_str(EDGE_ATTRIBUTE, named ? key : NULL), value);
}

static void read_attribute_dict(NodeId node, PyObject *dict)
{
    if (!dict || !PyDict_CheckExact(dict) || !walk_absorb(node, dict)) {
        walk_reach(node, ATTRIBUTE("__dict__"), dict);
        return;
    }
    PyObject *key, *value;
    for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &key, &value);) {
        walk_reach(node, UNNAMED, key);
        reach_attribute(node, key, value);
    }
}

static PyObject **dict_pointer(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    Py_ssize_t offset = type->tp_dictoffset;
    if (offset < 0) {
        size_t items = PyLong_Check(object) ? int_digits(object) : (size_t)Py_SIZE(object);
        offset += (Py_ssize_t)_PyObject_VAR_SIZE(type, (Py_ssize_t)items);
    }
    return (PyObject **)((char *)object + offset);
}

static void read_attributes(NodeId node, PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    if (!(type->tp_flags & Py_TPFLAGS_MANAGED_DICT)) {
        if (type->tp_dictoffset)
            read_attribute_dict(node, *dict_pointer(object));
        return;
    }
    Attributes attributes = managed_attributes(object);
    if (!attributes.values) {
        read_attribute_dict(node, attributes.dict);
        return;
    }
    PyDictKeysObject *keys = ((PyHeapTypeObject *)type)->ht_cached_keys;
    charge_values(node, attributes.values, keys);
    for (Py_ssize_t i = 0; i < keys->dk_nentries; i++)
        reach_attribute(node, shared_key_entries(keys)[i].me_key, attributes.values->values[i]);
}

static PyObject *member_value(PyObject *object, const PyMemberDef *member)
{
    bool is_reference = (member->type == T_OBJECT || member->type == T_OBJECT_EX) && member->offset > 0;
    return is_reference ? *(PyObject **)((char *)object + member->offset) : NULL;
}

/* The __slots__ of classes written in Python, or the members of C types. */
static void read_members(NodeId node, PyObject *object, PyTypeObject *from, PyTypeObject *until)
{
    for (PyTypeObject *type = from; type != until; type = type->tp_base)
        for (PyMemberDef *member = type->tp_members; member && member->name; member++)
            walk_reach(node, ATTRIBUTE(member->name), member_value(object, member));
}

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
        base->tp_traverse(object, visit, &(Traversal){node, object, base});
}

/* For what a reader may have missed. It counts no link twice, as it skips what was reached. */
static int visit_remaining(PyObject *child, void *argument)
{
    if (child && !bitmap_has(&visited, child))
        walk_reach(((Traversal *)argument)->node, UNNAMED, child);
    return 0;
}

/* A C type does not say which memory it owns, and may hide objects from the collector. */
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

static void read_items(NodeId node, PyObject *dict)
{
    bool is_record = PyDict_GET_SIZE(dict) <= RECORD_KEYS && !node_get(node)->plural;
    node_get(node)->entries += (uint64_t)PyDict_GET_SIZE(dict);
    PyObject *key, *value;
    for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &key, &value);) {
        walk_reach(node, edge_c(EDGE_KEY, NULL), key);
        walk_reach(node, is_record && is_users_name(key) ? edge_str(EDGE_NAMED_ITEM, key) : ITEM, value);
    }
}

static void read_array(NodeId node, PyObject *const *items, Py_ssize_t count)
{
    node_get(node)->entries += (uint64_t)count;
    for (Py_ssize_t i = 0; i < count; i++)
        walk_reach(node, ITEM, items[i]);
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
        read_array(node, block->items + first, Py_MAX(last - first + 1, 0));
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

static void absorb_constants(NodeId node, PyObject *object, int nesting);

static void absorb_code_parts(NodeId node, PyCodeObject *code, int nesting)
{
    PyObject *parts[] = {code->co_consts, code->co_names, code->co_exceptiontable, code->co_localsplusnames,
                         code->co_localspluskinds, code->co_filename, code->co_name, code->co_qualname,
                         code->co_linetable};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(parts); i++)
        absorb_constants(node, parts[i], nesting + 1);
}

/* Code and its constants count as part of their function: no variable in them can grow. */
static void absorb_constants(NodeId node, PyObject *object, int nesting)
{
    if (!object || bitmap_has(&visited, object))
        return;
    if (nesting > INLINE_NESTING || !(PyCode_Check(object) || PyTuple_CheckExact(object))) {
        walk_reach(node, UNNAMED, object);
        return;
    }
    walk_absorb(node, object);
    if (PyCode_Check(object))
        absorb_code_parts(node, (PyCodeObject *)object, nesting);
    else
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(object); i++)
            absorb_constants(node, PyTuple_GET_ITEM(object, i), nesting + 1);
}

static void read_function(NodeId node, PyFunctionObject *function)
{
    PyCodeObject *code = (PyCodeObject *)function->func_code;
    PyObject *names = code->co_localsplusnames, *closure = function->func_closure, *defaults = function->func_defaults;
    absorb_constants(node, (PyObject *)code, 0);
    absorb_constants(node, function->func_annotations, 0);
    walk_absorb(node, closure);
    for (Py_ssize_t i = 0; closure && i < PyTuple_GET_SIZE(closure) && i < code->co_nfreevars; i++) {
        PyObject *cell = PyTuple_GET_ITEM(closure, i);
        walk_absorb(node, cell);
        walk_reach(node, edge_str(EDGE_CLOSURE, PyTuple_GET_ITEM(names, code->co_nlocalsplus - code->co_nfreevars + i)),
                   PyCell_GET(cell));
    }
    walk_absorb(node, defaults);
    for (Py_ssize_t i = 0; defaults && i < PyTuple_GET_SIZE(defaults); i++) {
        Py_ssize_t argument = code->co_argcount - PyTuple_GET_SIZE(defaults) + i;
        walk_reach(node, argument < 0 ? UNNAMED : edge_str(EDGE_LOCAL, PyTuple_GET_ITEM(names, argument)),
                   PyTuple_GET_ITEM(defaults, i));
    }
    PyObject *key, *value;
    if (walk_absorb(node, function->func_kwdefaults))
        for (Py_ssize_t position = 0; PyDict_Next(function->func_kwdefaults, &position, &key, &value);)
            walk_reach(node, is_interned_identifier(key) ? edge_str(EDGE_LOCAL, key) : UNNAMED, value);
    walk_reach(node, ATTRIBUTE("__globals__"), function->func_globals);
}

Edge global_edge(PyObject *key)
{
    bool is_name = is_interned_identifier(key) || is_known_name(key) || text_equals(key, "__warningregistry__");
    return edge_str(EDGE_ATTRIBUTE, is_name ? key : NULL);
}

static void read_class(NodeId node, PyTypeObject *class)
{
    if (!type_owns_its_tables(class))
        return;
    PyObject *key, *value;
    if (walk_absorb(node, class->tp_dict))
        for (Py_ssize_t position = 0; PyDict_Next(class->tp_dict, &position, &key, &value);) {
            walk_reach(node, UNNAMED, key);
            if (Py_TYPE(value)->tp_descr_get && is_interned_identifier(key))
                walk_reach(node, edge_str(EDGE_ATTRIBUTE, key), value);
            else
                reach_attribute(node, key, value);
        }
    walk_absorb(node, class->tp_mro);
    walk_absorb(node, class->tp_bases);
    for (Py_ssize_t i = 0; class->tp_mro && i < PyTuple_GET_SIZE(class->tp_mro); i++)
        walk_reach(node, ATTRIBUTE("__mro__"), PyTuple_GET_ITEM(class->tp_mro, i));
    walk_reach_weakly(node, ATTRIBUTE("__subclasses__()"), (PyObject *)class->tp_subclasses);
    if (class->tp_flags & Py_TPFLAGS_HEAPTYPE) {
        PyHeapTypeObject *heap = (PyHeapTypeObject *)class;
        absorb_constants(node, heap->ht_name, 0);
        absorb_constants(node, heap->ht_qualname, 0);
        absorb_constants(node, heap->ht_slots, 0);
        walk_reach(node, UNNAMED, heap->ht_module);
        if (class->tp_doc)
            paths_charge(node, class->tp_doc, strlen(class->tp_doc) + 1);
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

/* A threading.local keeps a dict of dicts, one per thread. */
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

static void read_exception(NodeId node, PyBaseExceptionObject *error)
{
    walk_reach(node, ATTRIBUTE("__traceback__"), error->traceback);
    walk_reach(node, ATTRIBUTE("__cause__"), error->cause);
    walk_reach(node, ATTRIBUTE("__context__"), error->context);
    walk_reach(node, ATTRIBUTE("args"), error->args);
}

/* The stream's text lives in an over-allocated str or bytes, of which `used` bytes count. */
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
    absorb_stream_buffer(node, stream->writer.buffer, (size_t)stream->writer.pos * (size_t)Py_MAX(stream->writer.kind, 1));
#else
    PyObject *lists[] = {stream->large_parts, stream->small_parts};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(lists); i++)
        if (walk_absorb(node, lists[i]))
            for (Py_ssize_t part = 0; part < PyList_GET_SIZE(lists[i]); part++)
                walk_absorb(node, PyList_GET_ITEM(lists[i], part));
#endif
}

/* Returns true when the reader has covered all that the C type's tp_traverse would visit. */
static bool read_contents(NodeId node, PyObject *object, TypeInfo info)
{
    switch ((Reader)info.reader) {
    case READ_PLAIN:
    case READ_STR:
    case READ_BYTES:
    case READ_NOTHING:
    case READ_BYTEARRAY:
    case READ_ARRAY:
        return true;
    case READ_OPAQUE:
        read_opaque(node, object, info.base);
        return true;
    case READ_DICT:
    case READ_ORDERED_DICT:
        read_items(node, object);
        return info.base == &PyDict_Type;
    case READ_LIST:
        read_array(node, ((PyListObject *)object)->ob_item, Py_SIZE(object));
        return info.base == &PyList_Type;
    case READ_TUPLE:
        read_array(node, ((PyTupleObject *)object)->ob_item, Py_SIZE(object));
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
        absorb_code_parts(node, (PyCodeObject *)object, 0);
        return true;
    case READ_FRAME:
        frames_read_object(node, (PyFrameObject *)object);
        return false;
    case READ_GENERATOR:
        if (generator_frame(object))
            frames_read(node, generator_frame(object));
        return false;
    case READ_TRACEBACK:
        walk_reach(node, ATTRIBUTE("tb_next"), (PyObject *)((PyTracebackObject *)object)->tb_next);
        walk_reach(node, ATTRIBUTE("tb_frame"), (PyObject *)((PyTracebackObject *)object)->tb_frame);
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
    case READ_DESCRIPTOR:
        ownership_note_descriptor(node, ((Descriptor *)object)->descriptor);
        return false;
    case READ_NUMPY_ARRAY:
        walk_reach(node, ATTRIBUTE("base"), ((NumpyArray *)object)->base);
        read_opaque(node, object, info.base);
        return true;
    case READ_TORCH_TENSOR:
        tensor_charge_device(node, object);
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
