#include "heap/cpython/code_readers.h"

#include "heap/cpython/attributes.h"
#include "heap/names.h"
#include "heap/prefetch.h"
#include "heap/walk.h"

#define INLINE_NESTING 12

static void absorb_constants(NodeId node, PyObject *object, int nesting);

static void absorb_each(NodeId node, PyObject *const *items, Py_ssize_t count, int nesting)
{
    for (Py_ssize_t i = 0; i < count; i++) {
        prefetch_items(items, i, count);
        absorb_constants(node, items[i], nesting + 1);
    }
}

static void absorb_code_parts(NodeId node, PyCodeObject *code, int nesting)
{
    PyObject *parts[] = {code->co_consts, code->co_names, code->co_exceptiontable, code->co_localsplusnames,
                         code->co_localspluskinds, code->co_filename, code->co_name, code->co_qualname,
                         code->co_linetable};
    absorb_each(node, parts, Py_ARRAY_LENGTH(parts), nesting);
}

/* Charge code objects and their tuples of constants to `node`, with no nodes of their own, since they cannot
 * grow. */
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
        absorb_each(node, ((PyTupleObject *)object)->ob_item, PyTuple_GET_SIZE(object), nesting);
}

void read_function(NodeId node, PyFunctionObject *function)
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

void read_class(NodeId node, PyTypeObject *class)
{
    if (!type_owns_its_tables(class))
        return;
    prefetch_object(class->tp_mro);
    prefetch_object(class->tp_bases);
    if (walk_absorb(node, class->tp_dict))
        EACH_ENTRY(entry, class->tp_dict) {
            walk_reach(node, UNNAMED, entry.key);
            if (Py_TYPE(entry.value)->tp_descr_get && is_interned_identifier(entry.key))
                walk_reach(node, edge_str(EDGE_ATTRIBUTE, entry.key), entry.value);
            else
                reach_attribute(node, entry.key, entry.value);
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

void read_code(NodeId node, PyCodeObject *code)
{
    absorb_code_parts(node, code, 0);
}
