#include "probe/interpreter.h"

#include "heap/cpython/frames.h"

CPythonState cpython;

/* Find the garbage collector's state, whose offset differs between patch releases. A new object is the
 * last in the youngest generation, so its link points at that generation's head, inside the state. */
static Collector *find_collector(void)
{
    PyObject *newest = PyList_New(0);
    if (!newest)
        return NULL;
    PyGC_Head *young = next_tracked((PyGC_Head *)newest - 1);
    Py_DECREF(newest);
    Collector *found = (void *)((char *)young - offsetof(Collector, generations));
    cpython.collects_incrementally = found->generation0 != young;
    if (!cpython.collects_incrementally || may_collect_incrementally())
        return found;
    PyErr_SetString(PyExc_RuntimeError, "this Python's garbage collector is not laid out as expected");
    return NULL;
}

bool interpreter_init(void)
{
    PyObject *spec = PySys_GetObject("__spec__");
    if (!spec || !(Py_TYPE(spec)->tp_flags & Py_TPFLAGS_HEAPTYPE)) {
        PyErr_SetString(PyExc_RuntimeError, "sys.__spec__ is not a module spec");
        return false;
    }
    cpython.class_traverse = Py_TYPE(spec)->tp_traverse;
    cpython.interpreter = PyInterpreterState_Get();
    cpython.modules = PyImport_GetModuleDict();
    cpython.layout_matches = interpreter_modules(cpython.interpreter) == cpython.modules &&
                             PyInterpreterState_GetDict(cpython.interpreter) == cpython.interpreter->dict;
    if (!frames_init()) {
        PyErr_NoMemory();
        return false;
    }
    return (cpython.collector = find_collector());
}
