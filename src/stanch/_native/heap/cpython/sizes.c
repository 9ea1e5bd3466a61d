#include "heap/cpython/sizes.h"

#define RECYCLED_KEYS_LOG2 3

static size_t str_size(PyObject *object)
{
    size_t text = ((size_t)PyUnicode_GET_LENGTH(object) + 1) * PyUnicode_KIND(object);
    if (!PyUnicode_IS_COMPACT(object))
        return (size_t)Py_TYPE(object)->tp_basicsize;
    return (PyUnicode_IS_ASCII(object) ? sizeof(PyASCIIObject) : sizeof(PyCompactUnicodeObject)) + text;
}

/* Return the number of items in a variable-sized object. Generators, frames and ints do not keep it in ob_size. */
static size_t item_count(PyObject *object, TypeInfo info)
{
    if (info.reader == READ_GENERATOR)
        return generator_frame(object) ? frame_size(frame_code(generator_frame(object))) / sizeof(PyObject *) : 0;
    if (info.reader == READ_FRAME)
        return frame_size(frame_code(((PyFrameObject *)object)->f_frame)) / sizeof(PyObject *);
    if (PyLong_Check(object))
        return int_digits(object);
    size_t count = (size_t)Py_SIZE(object);
    return count >> 40 ? 0 : count;
}

size_t object_size(PyObject *object, TypeInfo info)
{
    PyTypeObject *type = Py_TYPE(object);
    if (info.reader == READ_STR)
        return info.preheader + str_size(object);
    if (info.reader == READ_CLASS && !(((PyTypeObject *)object)->tp_flags & Py_TPFLAGS_HEAPTYPE))
        return 0;
    size_t items = type->tp_itemsize ? item_count(object, info) * (size_t)type->tp_itemsize : 0;
    return info.preheader + (size_t)type->tp_basicsize + items;
}

static void charge_str_buffers(NodeId node, PyObject *object)
{
    if (PyUnicode_IS_COMPACT_ASCII(object))
        return;
    const void *data = NULL;
    if (!PyUnicode_IS_COMPACT(object) && (data = ((PyUnicodeObject *)object)->data.any))
        paths_charge(node, data, ((size_t)PyUnicode_GET_LENGTH(object) + 1) * PyUnicode_KIND(object));
    PyCompactUnicodeObject *string = (PyCompactUnicodeObject *)object;
    if (string->utf8 && string->utf8 != data)
        paths_charge(node, string->utf8, (size_t)string->utf8_length + 1);
}

static void charge_keys(NodeId node, PyDictKeysObject *keys)
{
    size_t entry = keys->dk_kind == DICT_KEYS_GENERAL ? sizeof(PyDictKeyEntry) : sizeof(PyDictUnicodeEntry);
    size_t size = sizeof *keys + ((size_t)1 << keys->dk_log2_index_bytes) +
                  ((size_t)2 << keys->dk_log2_size) / 3 * entry;
    if (keys->dk_log2_size == RECYCLED_KEYS_LOG2)
        paths_charge_recycled(node, keys, size);
    else if (keys->dk_log2_size > RECYCLED_KEYS_LOG2)
        paths_charge(node, keys, size);
}

void charge_values(NodeId node, PyDictValues *values, PyDictKeysObject *keys)
{
    size_t slots = (size_t)(keys->dk_nentries + keys->dk_usable);
    paths_charge(node, values_block(values), slots * (sizeof(PyObject *) + 1) + sizeof(PyObject *));
}

static void charge_dict(NodeId node, PyDictObject *dict)
{
    if (dict->ma_values)
        charge_values(node, dict->ma_values, dict->ma_keys);
    else
        charge_keys(node, dict->ma_keys);
}

static void charge_order(NodeId node, OrderedDict *dict)
{
    paths_charge(node, dict->index, (size_t)dict->index_size * sizeof *dict->index);
    for (OrderedDictNode *link = dict->first; link; link = link->next)
        paths_charge(node, link, sizeof *link);
}

static void charge_deque(NodeId node, Deque *deque)
{
    for (DequeBlock *block = deque->first; block; block = block == deque->last ? NULL : block->right)
        paths_charge(node, block, sizeof *block);
    for (Py_ssize_t i = 0; i < deque->free_count; i++)
        paths_charge(node, deque->free_blocks[i], 0);
}

static void charge_buffers(NodeId node, PyObject *object, TypeInfo info)
{
    switch (info.reader) {
    case READ_STR:
        charge_str_buffers(node, object);
        break;
    case READ_ORDERED_DICT:
        charge_order(node, (OrderedDict *)object);
        charge_dict(node, (PyDictObject *)object);
        break;
    case READ_DICT:
        charge_dict(node, (PyDictObject *)object);
        break;
    case READ_LIST:
        paths_charge(node, ((PyListObject *)object)->ob_item, (size_t)Py_SIZE(object) * sizeof(PyObject *));
        break;
    case READ_SET: {
        PySetObject *set = (PySetObject *)object;
        if (set->table != set->smalltable)
            paths_charge(node, set->table, ((size_t)set->mask + 1) * sizeof(setentry));
        break;
    }
    case READ_DEQUE:
        charge_deque(node, (Deque *)object);
        break;
    case READ_BYTEARRAY:
        paths_charge(node, bytearray_block((PyByteArrayObject *)object), (size_t)Py_SIZE(object));
        break;
    case READ_ARRAY:
        paths_charge(node, ((Array *)object)->items, (size_t)(Py_SIZE(object) * ((Array *)object)->format->item_size));
        break;
    case READ_CLASS:
        if (((PyTypeObject *)object)->tp_flags & Py_TPFLAGS_HEAPTYPE && ((PyHeapTypeObject *)object)->ht_cached_keys)
            charge_keys(node, ((PyHeapTypeObject *)object)->ht_cached_keys);
        break;
    default:
        break;
    }
}

void charge_object(NodeId node, PyObject *object, TypeInfo info)
{
    (has_free_list(object) ? paths_charge_recycled : paths_charge)(node, (char *)object - info.preheader,
                                                                   object_size(object, info));
    charge_buffers(node, object, info);
}

size_t declared_cap(PyObject *object, TypeInfo info)
{
    Py_ssize_t cap = info.reader == READ_DEQUE       ? ((Deque *)object)->maxlen
                     : info.reader == READ_LRU_CACHE ? ((LruCache *)object)->maxsize
                                                     : 0;
    return cap > 0 ? (size_t)cap : 0;
}
