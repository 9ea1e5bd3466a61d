/* An intercepted built-in remains the same object. It is pointed at a copy of its PyMethodDef in which
 * only the C function differs, so its type, name, signature and errors are the original's. */
#include "probe/builtin_hooks.h"

#include "probe/interpreter.h"
#include "target/objects.h"

typedef PyObject *(*FastFunction)(PyObject *, PyObject *const *, Py_ssize_t);
typedef PyObject *(*KeywordFunction)(PyObject *, PyObject *const *, Py_ssize_t, PyObject *);
typedef void (*AnyFunction)(void);

typedef struct {
    PyMethodDef copy, *original;
    PyObject *rewrite;
} Slot;

enum { SLOT_COUNT = 4 };
static Slot slots[SLOT_COUNT];

static PyObject *tuple_of(PyObject *const *items, Py_ssize_t count)
{
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++)
        PyTuple_SetItem(tuple, i, new_reference(items[i]));
    return tuple;
}

/* Call the slot's `rewrite`. Returns a new tuple of `count` arguments, or NULL to keep the given ones.
 * If an exception is set on return, it is the program's own, such as KeyboardInterrupt. */
static PyObject *rewritten(const Slot *slot, PyObject *const *arguments, Py_ssize_t count)
{
    PyObject *rewrite = new_reference(slot->rewrite);
    PyObject *given = rewrite ? tuple_of(arguments, count) : NULL;
    PyObject *answer = given ? PyObject_CallFunctionObjArgs(rewrite, given, NULL) : NULL;
    Py_DecRef(given);
    Py_DecRef(rewrite);
    if (answer && !(PyTuple_CheckExact(answer) && PyTuple_Size(answer) == count)) {
        Py_DecRef(answer);
        answer = NULL;
    }
    if (PyErr_ExceptionMatches(PyExc_RecursionError) || PyErr_ExceptionMatches(PyExc_MemoryError))
        PyErr_Clear();
    return answer;
}

static PyObject *call_with_tuple(const Slot *slot, PyObject *self, PyObject *arguments)
{
    PyObject *const *items = (PyObject **)tuple_items(&this_python, (Address)arguments);
    PyObject *replacements = rewritten(slot, items, PyTuple_Size(arguments));
    PyObject *result = PyErr_Occurred() ? NULL : slot->original->ml_meth(self, replacements ? replacements : arguments);
    Py_DecRef(replacements);
    return result;
}

/* The values of the keywords in `names` follow the `count` positional arguments. */
static PyObject *call_fast(
    const Slot *slot, PyObject *self, PyObject *const *arguments, Py_ssize_t count, PyObject *names)
{
    PyObject *replacements = rewritten(slot, arguments, count);
    if (PyErr_Occurred())
        return NULL;
    Py_ssize_t total = count + (names ? PyTuple_Size(names) : 0);
    PyObject **merged = replacements ? PyMem_New(PyObject *, (size_t)total) : NULL;
    for (Py_ssize_t i = 0; merged && i < total; i++)
        merged[i] = i < count ? PyTuple_GetItem(replacements, i) : arguments[i];
    if (merged)
        arguments = merged;
    AnyFunction function = (AnyFunction)slot->original->ml_meth;
    PyObject *result = slot->original->ml_flags & METH_KEYWORDS
                           ? ((KeywordFunction)function)(self, arguments, count, names)
                           : ((FastFunction)function)(self, arguments, count);
    PyMem_Free(merged);
    Py_DecRef(replacements);
    return result;
}

/* CPython does not tell a C function which built-in was called, so each slot has its own entry points. */
#define DEFINE_ENTRIES(n)                                                                                   \
    static PyObject *with_tuple_##n(PyObject *self, PyObject *arguments)                                    \
    {                                                                                                       \
        return call_with_tuple(&slots[n], self, arguments);                                                 \
    }                                                                                                       \
    static PyObject *fast_##n(PyObject *self, PyObject *const *arguments, Py_ssize_t count)                 \
    {                                                                                                       \
        return call_fast(&slots[n], self, arguments, count, NULL);                                          \
    }                                                                                                       \
    static PyObject *named_##n(PyObject *self, PyObject *const *arguments, Py_ssize_t count, PyObject *names) \
    {                                                                                                       \
        return call_fast(&slots[n], self, arguments, count, names);                                         \
    }
#define ENTRIES(n) {(AnyFunction)with_tuple_##n, (AnyFunction)fast_##n, (AnyFunction)named_##n}

DEFINE_ENTRIES(0)
DEFINE_ENTRIES(1)
DEFINE_ENTRIES(2)
DEFINE_ENTRIES(3)

static AnyFunction entry_point(int slot, int flags)
{
    static const AnyFunction entries[SLOT_COUNT][3] = {ENTRIES(0), ENTRIES(1), ENTRIES(2), ENTRIES(3)};
    switch (flags) {
    case METH_VARARGS:
        return entries[slot][0];
    case METH_FASTCALL:
        return entries[slot][1];
    case METH_FASTCALL | METH_KEYWORDS:
        return entries[slot][2];
    default:
        return NULL;
    }
}

PyObject *builtins_intercept(UNUSED PyObject *module, PyObject *arguments)
{
    PyObject *function, *rewrite;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyCFunction_Type, &function, &rewrite) || !interpreter_init())
        return NULL;
    PyMethodDef **definition = (PyMethodDef **)((Address)function + this_python.layout.builtin.definition);
    PyMethodDef *now = *definition;
    int n = 0;
    while (n < SLOT_COUNT && slots[n].original && slots[n].original != now && &slots[n].copy != now)
        n++;
    AnyFunction entry = n < SLOT_COUNT ? entry_point(n, now->ml_flags) : NULL;
    if (!entry)
        return PyErr_Format(PyExc_ValueError, "no entry point is left that fits %s", now->ml_name);
    Slot *slot = &slots[n];
    if (!slot->original) {
        *slot = (Slot){.copy = *now, .original = now};
        slot->copy.ml_meth = (PyCFunction)entry;
    }
    *definition = rewrite == Py_None ? slot->original : &slot->copy;
    PyObject *previous = slot->rewrite;
    slot->rewrite = rewrite == Py_None ? NULL : new_reference(rewrite);
    Py_DecRef(previous);
    return none_unless_error();
}
