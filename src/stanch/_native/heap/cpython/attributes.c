#include "heap/cpython/attributes.h"

#include "common/text.h"
#include "heap/cpython/sizes.h"
#include "heap/names.h"
#include "heap/prefetch.h"
#include "heap/walk.h"

#define LARGEST_CAP ((uint64_t)1 << 40)

void add_cap(NodeId node, size_t cap)
{
    if (cap) {
        node_get(node)->cap += Py_MIN(cap, LARGEST_CAP);
        node_get(node)->capped++;
    }
}

/* Record a size limit if this attribute declares one, as in queues, thread pools and cachetools' caches. */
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

void reach_attribute(NodeId node, PyObject *key, PyObject *value)
{
    if (!value)
        return;
    bool named = is_known_name(key);
    node_get(node)->entries += !named;
    notice_cap(node, key, value);
    walk_reach(node, edge_str(EDGE_ATTRIBUTE, named ? key : NULL), value);
}

void read_attribute_dict(NodeId node, PyObject *dict)
{
    if (!dict || !PyDict_CheckExact(dict) || !walk_absorb(node, dict)) {
        walk_reach(node, ATTRIBUTE("__dict__"), dict);
        return;
    }
    EACH_ENTRY(entry, dict) {
        walk_reach(node, UNNAMED, entry.key);
        reach_attribute(node, entry.key, entry.value);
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

void read_attributes(NodeId node, PyObject *object)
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
    for (Py_ssize_t i = 0; i < keys->dk_nentries; i++) {
        prefetch_items(attributes.values->values, i, keys->dk_nentries);
        reach_attribute(node, shared_key_entries(keys)[i].me_key, attributes.values->values[i]);
    }
}

PyObject *member_value(PyObject *object, const PyMemberDef *member)
{
    bool is_reference = (member->type == T_OBJECT || member->type == T_OBJECT_EX) && member->offset > 0;
    return is_reference ? *(PyObject **)((char *)object + member->offset) : NULL;
}

void read_members(NodeId node, PyObject *object, PyTypeObject *from, PyTypeObject *until)
{
    for (PyTypeObject *type = from; type != until; type = type->tp_base)
        for (PyMemberDef *member = type->tp_members; member && member->name; member++)
            walk_reach(node, ATTRIBUTE(member->name), member_value(object, member));
}

Edge global_edge(PyObject *key)
{
    bool is_name = is_interned_identifier(key) || is_known_name(key) || text_equals(key, "__warningregistry__");
    return edge_str(EDGE_ATTRIBUTE, is_name ? key : NULL);
}
