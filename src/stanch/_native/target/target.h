/* The target: the Python that is being read. The samplers and the walk see CPython only through this. */
#pragma once

#include "target/layout.h"
#include "target/memory.h"

/* The symbols of CPython that stanch needs, which even a stripped build exports. */
#define EACH_SYMBOL(X)                                                                             \
    X(version, "Py_Version")                                                                       \
    X(runtime, "_PyRuntime")                                                                       \
    X(none, "_Py_NoneStruct")                                                                      \
    X(object, "PyBaseObject_Type")                                                                 \
    X(type, "PyType_Type")                                                                         \
    X(integer, "PyLong_Type")                                                                      \
    X(floating, "PyFloat_Type")                                                                    \
    X(str, "PyUnicode_Type")                                                                       \
    X(bytes, "PyBytes_Type")                                                                       \
    X(bytearray, "PyByteArray_Type")                                                               \
    X(dict, "PyDict_Type")                                                                         \
    X(list, "PyList_Type")                                                                         \
    X(tuple, "PyTuple_Type")                                                                       \
    X(set, "PySet_Type")                                                                           \
    X(frozenset, "PyFrozenSet_Type")                                                               \
    X(function, "PyFunction_Type")                                                                 \
    X(method, "PyMethod_Type")                                                                     \
    X(code, "PyCode_Type")                                                                         \
    X(cell, "PyCell_Type")                                                                         \
    X(frame, "PyFrame_Type")                                                                       \
    X(generator, "PyGen_Type")                                                                     \
    X(coroutine, "PyCoro_Type")                                                                    \
    X(async_generator, "PyAsyncGen_Type")                                                          \
    X(traceback, "PyTraceBack_Type")                                                               \
    X(context, "PyContext_Type")                                                                   \
    X(context_variable, "PyContextVar_Type")                                                       \
    X(weakref, "_PyWeakref_RefType")                                                               \
    X(proxy, "_PyWeakref_ProxyType")                                                               \
    X(callable_proxy, "_PyWeakref_CallableProxyType")                                              \
    X(module, "PyModule_Type")                                                                     \
    X(frozendict, "PyFrozenDict_Type") /* 0 before 3.15 */

typedef struct {
#define X(field, name) Address field;
    EACH_SYMBOL(X)
#undef X
} Symbols;

typedef struct {
    Address address, modules, collector;
    Address thread_list;    /* where the pointer to its newest thread lies */
    Address class_traverse; /* the tp_traverse of every class written in Python */
    bool layout_matches;    /* Layout.interpreter describes this build */
} Interpreter;

typedef struct {
    Memory memory;
    Layout layout;
    Symbols symbols;
    Interpreter interpreter;
} Target;

/* Read the field of the struct at `base` that the layout calls `field`. */
#define WORD(target, base, field) memory_word(&(target)->memory, (base) + (target)->layout.field)
#define INT(target, base, field) memory_int(&(target)->memory, (base) + (target)->layout.field)
#define BYTE(target, base, field) memory_byte(&(target)->memory, (base) + (target)->layout.field)

/* Read a word-sized field of one of the structs in target/private_structs.h. */
#define MEMBER(target, base, Struct, field) memory_word(&(target)->memory, (base) + offsetof(Struct, field))

static inline Address word_at(const Target *target, Address array, size_t index)
{
    return memory_word(&target->memory, array + index * WORD_BYTES);
}

static inline bool is_at_least(const Target *target, uint32_t minor)
{
    return (target->layout.version >> 16 & 0xFF) >= minor;
}

/* Read the target's version through `memory` and `symbols`, and set `layout`. Returns false if no table fits. */
bool target_choose_layout(Target *target);
