#include "probe/interpreter.h"

#include "target/collector.h"

#include <dlfcn.h>

Target this_python;
PyThreadState *(*current_thread)(void);
int (*is_finalizing)(void);

static bool refuse(const char *reason)
{
    PyErr_SetString(PyExc_RuntimeError, reason);
    return false;
}

/* Find the garbage collector's state, whose offset differs between patch releases. A new object is the
 * last in the youngest generation, so its link points at that generation's head, inside the state. */
static bool find_collector(Target *target)
{
    PyObject *newest = PyList_New(0);
    if (!newest)
        return false;
    Address young = next_link(target, (Address)newest - GC_HEADER_BYTES);
    Py_DecRef(newest);
    Address collector = target->interpreter.collector = young - target->layout.collector.generations;
    Address frozen = generation_at(target, collector, GENERATIONS - 1);
    bool is_plausible = (uint32_t)INT(target, collector, collector.enabled) <= 1 &&
                        may_be_pointer(next_link(target, frozen)) && may_be_pointer(previous_link(target, frozen)) &&
                        may_be_pointer(WORD(target, collector, collector.garbage));
    return is_plausible || refuse("this Python's garbage collector is not laid out as expected");
}

bool interpreter_init(void)
{
    static bool is_done;
    Target *target = &this_python;
    if (is_done)
        return true;
    target->memory = OWN_MEMORY;
#define X(field, name) target->symbols.field = (Address)dlsym(RTLD_DEFAULT, name);
    EACH_SYMBOL(X)
#undef X
    dlerror(); /* an older Python lacks a symbol, and the program must not get that error */
    if (!target->symbols.version || !target_choose_layout(target))
        return refuse("stanch does not know this version of Python");
    bool is_renamed = is_at_least(target, 13);
    current_thread = dlsym(RTLD_DEFAULT, is_renamed ? "PyThreadState_GetUnchecked" : "_PyThreadState_UncheckedGet");
    is_finalizing = dlsym(RTLD_DEFAULT, is_renamed ? "Py_IsFinalizing" : "_Py_IsFinalizing");
    if (!current_thread || !is_finalizing)
        return refuse("this Python does not export the functions that stanch needs");

    Address spec = (Address)PySys_GetObject("__spec__");
    if (!spec || !type_has(target, type_of(target, spec), TYPE_IS_HEAP_TYPE))
        return refuse("sys.__spec__ is not a module spec");
    Interpreter *interpreter = &target->interpreter;
    interpreter->class_traverse = WORD(target, type_of(target, spec), type.traverse);
    interpreter->address = (Address)PyInterpreterState_Get();
    interpreter->modules = (Address)PyImport_GetModuleDict();
    interpreter->layout_matches = WORD(target, interpreter->address, interpreter.modules) == interpreter->modules;
    return is_done = find_collector(target);
}
